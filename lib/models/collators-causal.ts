// The collator for instruction tuning: a causal model learns its answers, and not the prompts.
import { bindArguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { describe, isArray } from '../common/values';
import { warnOnce } from '../common/warn';
import { pad, PAD_DEFAULTS, stackRows } from '../pretrained/tokenizer/padding';
import type { Tokenizer } from '../pretrained/tokenizer/tokenizer';
import type { ChatMessage } from '../pretrained/tokenizer/types';
import { DataCollator, otherFields, type LabelledBatch } from './collators';
import { IGNORED_LABEL } from './losses';

/** A conversation, of which the assistant's turns are learnt, or a prompt and the completion that is learnt. */
export type CausalSample =
  | { messages: readonly ChatMessage[]; tools?: readonly object[] }
  | { prompt: readonly ChatMessage[]; completion: readonly ChatMessage[]; tools?: readonly object[] }
  | { prompt: string; completion: string };

/** Options of {@link DataCollatorForCausalLM}. */
export interface DataCollatorForCausalLMOptions {
  /** The most tokens of a sample, which loses its end beyond that. Default: the tokenizer's `modelMaxLength`. */
  maxLength?: number | null;
  /** Rounds the padded length up. */
  padToMultipleOf?: number | null;
}

/** A sample's text, and the ranges of it that are learnt. */
interface LabelledText {
  text: string;
  answers: [start: number, end: number][];
  /** Whether the text lacks the model's own tokens, which a chat template writes itself. */
  isPlain: boolean;
}

type Fields = Partial<Record<'messages' | 'prompt' | 'completion', unknown>> & { tools?: readonly object[] };

/**
 * Tokenizes and pads conversations, or prompts with their completions, and labels only what the model is to say.
 * Conversations go through the tokenizer's chat template, and a completion in plain text is given the end token.
 *
 * @example
 * new DataLoader([{ prompt: '2 + 2 =', completion: ' 4' }], { collateFn: new DataCollatorForCausalLM(tokenizer) });
 */
export class DataCollatorForCausalLM extends DataCollator<CausalSample, LabelledBatch> {
  private readonly options: Required<DataCollatorForCausalLMOptions>;

  constructor(tokenizer: Tokenizer, options: DataCollatorForCausalLMOptions = {}) {
    super(tokenizer);
    const call = new.target.name;
    const defaults = { maxLength: null, padToMultipleOf: null };
    this.options = bindArguments<DataCollatorForCausalLMOptions>(call, [options], defaults);
    checkWhole(call, 'maxLength', this.options.maxLength ?? 2, 2);
  }

  collate(samples: readonly CausalSample[]): LabelledBatch {
    const call = this.constructor.name;
    const { tokenizer } = this;
    const rows = samples.map((sample) => this.encode(this.labelledTextOf(sample)));
    // The first token is never predicted.
    const isUnlabelled = rows.map(({ labels }) =>
      labels.every((label, i) => i === 0 || label === IGNORED_LABEL),
    );
    const problem = 'maxLength cuts off all that there is to learn in';
    if (isUnlabelled.includes(true) && !isUnlabelled.includes(false))
      throw new RangeError(`${call}: ${problem} a whole batch. Raise it.`);
    if (isUnlabelled.includes(true)) warnOnce(`${call}: ${problem} some samples.`);

    // Padding is masked, so any token serves. On the right it leaves the positions of the text as they are.
    const source = {
      padTokenId: tokenizer.padTokenId ?? tokenizer.eosTokenId,
      paddingSide: 'right',
      modelMaxLength: Infinity,
    } as const;
    const { padToMultipleOf } = this.options;
    const { tensors, padding } = pad(call, source, rows, { ...PAD_DEFAULTS, padToMultipleOf });
    return {
      ...tensors,
      ...otherFields(call, samples, ['messages', 'prompt', 'completion', 'tools']),
      labels: stackRows(
        rows.map(({ labels }) => labels),
        IGNORED_LABEL,
        padding,
      ),
    };
  }

  /** The text is encoded whole, as the model will meet it, and a token is learnt if any of it lies in an answer. */
  private encode({ text, answers, isPlain }: LabelledText): { inputIds: number[]; labels: number[] } {
    const { tokenizer } = this;
    const options = { addSpecialTokens: isPlain, returnOffsetsMapping: true };
    const { inputIds, offsetMapping } = tokenizer.encodePlus(text, options);
    const labels = offsetMapping!.map(([start, end], i) =>
      answers.some(([from, to]) => end > from && start < to) ? inputIds[i] : IGNORED_LABEL,
    );
    const { eosTokenId } = tokenizer;
    if (isPlain && eosTokenId !== null) {
      const last = inputIds.at(-1) === eosTokenId ? inputIds.length - 1 : inputIds.length;
      inputIds[last] = labels[last] = eosTokenId;
    }
    const length = this.options.maxLength ?? tokenizer.modelMaxLength;
    return { inputIds: inputIds.slice(0, length), labels: labels.slice(0, length) };
  }

  private labelledTextOf(sample: CausalSample): LabelledText {
    const { messages, prompt, completion, tools } = Object(sample) as Fields;
    if (typeof prompt === 'string' && typeof completion === 'string') {
      return { text: prompt + completion, answers: [[prompt.length, Infinity]], isPlain: true };
    }
    if (isArray(messages)) return this.conversation(messages as ChatMessage[], 0, tools);
    if (isArray(prompt) && isArray(completion)) {
      return this.conversation([...prompt, ...completion] as ChatMessage[], prompt.length, tools);
    }
    throw new TypeError(
      `${this.constructor.name}: a sample is { messages }, or { prompt, completion } as two strings or two arrays of messages; received ${describe(sample)}.`,
    );
  }

  /** An answer is what the template adds for it after the generation prompt. Those before `first` are not learnt. */
  private conversation(messages: ChatMessage[], first: number, tools?: readonly object[]): LabelledText {
    const call = this.constructor.name;
    const render = (count: number, addGenerationPrompt: boolean): string =>
      this.tokenizer.applyChatTemplate(messages.slice(0, count), { addGenerationPrompt, tools });
    const text = render(messages.length, false);
    const answers = messages.flatMap(({ role }, i): LabelledText['answers'] => {
      if (role !== 'assistant' || i < Math.max(first, 1)) return [];
      const [before, through] = [render(i, true), render(i + 1, false)];
      if (through.startsWith(before) && text.startsWith(through)) return [[before.length, through.length]];
      throw new Error(
        `${call}: the chat template rewrites what comes before message ${i} once it is there or once more follow, so its tokens cannot be told. Give each answer as a sample of its own, or as plain text.`,
      );
    });
    if (answers.length > 0) return { text, answers, isPlain: false };
    throw new TypeError(
      `${call}: no message with the role 'assistant' answers another in ${describe(messages)}.`,
    );
  }
}
