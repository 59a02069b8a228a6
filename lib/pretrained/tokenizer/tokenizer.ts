// A pretrained tokenizer, with the methods and settings that `transformers` gives one.
import { bindArguments, checkChoice, nameArguments, type Arguments } from '../../common/arguments';
import { checkWhole } from '../../common/ranges';
import { describe, isArray, isPlainObject } from '../../common/values';
import type { PathLike } from '../../serialization';
import { checkPath } from '../../serialization/input-file';
import type { Tensor } from '../../tensor';
import { buildFrom, openSource, splitSourceOptions, type SourceOptions } from '../source';
import type { Config, Definition } from './definition';
import { contentOf, Encoder, listOf, pad, PAD_DEFAULTS, Pipeline, readTokenizer } from './parts';
import { renderChat, ROLES, withTokens, withTokensOf, writeTokenizer } from './parts';
import type { BatchEncoding, BatchOptions, ChatMessage, ChatTemplateOptions, DecodeOptions } from './types';
import type { EncodeOptions, EncodePlusOptions, Encoding, PadOptions, Side, SpecialTokens } from './types';
import type { TextInput, TokenFields, TokenTensors } from './types';

/** Options of {@link loadTokenizer}. Each setting takes the place of the one in the tokenizer's files. */
export interface TokenizerOptions extends SourceOptions, SpecialTokens {
  /** The end at which rows are padded. */
  paddingSide?: Side;
  /** The end that truncation cuts off. */
  truncationSide?: Side;
  /** The length that `truncation: true` cuts to. */
  modelMaxLength?: number;
  /** The Jinja source of `applyChatTemplate`. */
  chatTemplate?: string;
  /** Treats the first word like any other, which GPT-2 and RoBERTa need for `isSplitIntoWords`. */
  addPrefixSpace?: boolean;
}

const ENCODE_DEFAULTS: Required<EncodeOptions> = {
  textPair: null,
  addSpecialTokens: true,
  truncation: null,
  maxLength: null,
  isSplitIntoWords: false,
};

const ENCODE_PLUS_DEFAULTS: Required<EncodePlusOptions> = {
  ...ENCODE_DEFAULTS,
  returnTokenTypeIds: null,
  returnAttentionMask: null,
  returnSpecialTokensMask: false,
  returnOffsetsMapping: false,
};

const SIDES = ['left', 'right'] as const;

/** A copy, or a tokenizer that has travelled, builds its own pipeline at its first use. */
const pipelines = new WeakMap<Tokenizer, Pipeline>();

/** Turns text into a model's token ids and back. Made by {@link loadTokenizer} or `AutoTokenizer.fromPretrained`. */
export class Tokenizer {
  /** The token that opens a text. */
  bosToken: string | null = null;
  /** The token that ends a text. */
  eosToken: string | null = null;
  /** The token for what the vocabulary lacks. */
  unkToken: string | null = null;
  /** The token between the texts of a pair. */
  sepToken: string | null = null;
  /** The token that fills a batch's shorter rows. For a model that has none, set it to {@link eosToken}. */
  padToken: string | null = null;
  /** The token whose output stands for the whole text. */
  clsToken: string | null = null;
  /** The token that hides a word from a masked language model. */
  maskToken: string | null = null;
  /** The end at which rows are padded. A causal model generates from rows that are padded on the left. */
  paddingSide: Side;
  /** The end that truncation cuts off. */
  truncationSide: Side;
  /** The length that `truncation: true` cuts to. It is `Infinity` where the files give none. */
  modelMaxLength: number;
  /** The inputs that the model takes, as Python spells them. */
  modelInputNames: string[];
  /** The Jinja source of {@link applyChatTemplate}, or several by name. */
  chatTemplate: string | Record<string, string> | null;

  /** The `tokenizer.json` as text, which is quick to send. */
  private definition: string;
  private readonly config: Config;

  /** Takes the contents of a `tokenizer.json` and of its `tokenizer_config.json`. */
  constructor(definition: object, config: object = {}) {
    const call = 'Tokenizer';
    const file = { added_tokens: [], ...definition } as unknown as Definition;
    if (!file.model?.vocab) {
      throw new TypeError(
        `${call}: expected the contents of a tokenizer.json, received ${describe(definition, 1)}.`,
      );
    }
    const settings: Config = { pad_token: file.padding?.pad_token, ...config };
    const { chat_template: template = null, padding_side, truncation_side = 'right' } = settings;
    for (const role of ROLES) {
      const entry = settings[`${role}_token`];
      this[`${role}Token`] = entry ? contentOf(entry) : null;
    }
    const side = padding_side ?? file.padding?.direction?.toLowerCase() ?? 'right';
    this.paddingSide = checkChoice(call, 'paddingSide', side, SIDES);
    this.truncationSide = checkChoice(call, 'truncationSide', truncation_side, SIDES);
    // Python writes 1e30 for no limit.
    const limit = settings.model_max_length ?? settings.max_len ?? Infinity;
    this.modelMaxLength =
      limit > Number.MAX_SAFE_INTEGER ? Infinity : checkWhole(call, 'modelMaxLength', limit, 1);
    this.modelInputNames = [...(settings.model_input_names ?? ['input_ids', 'attention_mask'])];
    this.chatTemplate = Array.isArray(template)
      ? Object.fromEntries(template.map(({ name, template }) => [name, template]))
      : template;
    this.config = settings;
    const whole = withTokensOf(file, settings);
    this.definition = JSON.stringify(whole);
    pipelines.set(this, new Pipeline(whole));
  }

  /** The id of {@link bosToken}. */
  get bosTokenId(): number | null {
    return this.idOf(this.bosToken);
  }

  /** The id of {@link eosToken}. */
  get eosTokenId(): number | null {
    return this.idOf(this.eosToken);
  }

  /** The id of {@link unkToken}. */
  get unkTokenId(): number | null {
    return this.idOf(this.unkToken);
  }

  /** The id of {@link sepToken}. */
  get sepTokenId(): number | null {
    return this.idOf(this.sepToken);
  }

  /** The id of {@link clsToken}. */
  get clsTokenId(): number | null {
    return this.idOf(this.clsToken);
  }

  /** The id of {@link maskToken}. */
  get maskTokenId(): number | null {
    return this.idOf(this.maskToken);
  }

  /** The id of {@link padToken}. Setting it sets that. */
  get padTokenId(): number | null {
    return this.idOf(this.padToken);
  }

  set padTokenId(id: number | null) {
    this.padToken = id === null ? null : this.convertIdsToTokens([id])[0];
  }

  /** The ids of the tokens that `skipSpecialTokens` leaves out. */
  get allSpecialIds(): number[] {
    const named = ROLES.flatMap((role) => this.idOf(this[`${role}Token`]) ?? []);
    return [...new Set([...named, ...this.pipeline.specialIds])];
  }

  /** The size of the vocabulary that the tokenizer was trained with. */
  get vocabSize(): number {
    return this.pipeline.vocabSize;
  }

  /** The number of ids with the added tokens, which is the number of embeddings that a model needs. */
  get length(): number {
    return this.pipeline.length;
  }

  /** The ids of a text, or of a pair. */
  encode(text: TextInput, ...args: Arguments<EncodeOptions, ['textPair']>): number[] {
    const call = 'Tokenizer.encode';
    const options = { ...ENCODE_PLUS_DEFAULTS, ...bindArguments(call, args, ENCODE_DEFAULTS) };
    return new Encoder(call, this.pipeline, this, options).sample(text, options.textPair).inputIds;
  }

  /** The ids of a text or a pair with their masks, as plain arrays: a dataset's sample, which a collator pads. */
  encodePlus(text: TextInput, ...args: Arguments<EncodePlusOptions, ['textPair']>): Encoding {
    const call = 'Tokenizer.encodePlus';
    const options = bindArguments(call, args, ENCODE_PLUS_DEFAULTS);
    return new Encoder(call, this.pipeline, this, options).sample(text, options.textPair);
  }

  /**
   * A model's inputs for `texts`, as int64 tensors with a row for each.
   *
   * @example
   * const { logits } = model.forward(tokenizer.batch(texts, { padding: true, truncation: true }));
   */
  batch(texts: string | readonly TextInput[], ...args: Arguments<BatchOptions, ['textPair']>): BatchEncoding {
    const call = 'Tokenizer.batch';
    const more = { padding: false, returnOverflowingTokens: false, stride: 0 };
    const options = bindArguments<BatchOptions>(call, args, {
      ...ENCODE_PLUS_DEFAULTS,
      ...PAD_DEFAULTS,
      ...more,
    });
    return new Encoder(call, this.pipeline, this, options).batch(texts, options);
  }

  /** Pads samples from {@link encodePlus} to one length, and stacks their token fields. */
  pad(samples: readonly TokenFields[], options: PadOptions = {}): TokenTensors {
    const call = 'Tokenizer.pad';
    return pad(call, this, samples, bindArguments(call, [options], PAD_DEFAULTS)).tensors;
  }

  /** The tokens of a text as the vocabulary spells them, with none of the model's own. */
  tokenize(text: string): string[] {
    return this.convertIdsToTokens(this.encode(text, { addSpecialTokens: false }));
  }

  /** The text of one sequence of ids. An id beyond the vocabulary, which a padded embedding can give, is skipped. */
  decode(ids: readonly number[] | Tensor, ...args: Arguments<DecodeOptions, ['skipSpecialTokens']>): string {
    const call = 'Tokenizer.decode';
    const defaults = { skipSpecialTokens: false, cleanUpTokenizationSpaces: null };
    const options = bindArguments<DecodeOptions>(call, args, defaults);
    const { pipeline } = this;
    const skipped = new Set(options.skipSpecialTokens ? this.allSpecialIds : []);
    const kept = checkIds(call, ids).filter((id) => !skipped.has(id) && pipeline.tokenOf(id) !== undefined);
    const byDefault = this.config.clean_up_tokenization_spaces === true && !pipeline.keepsSpaces;
    return pipeline.decode(kept, options.cleanUpTokenizationSpaces ?? byDefault);
  }

  /** The text of each row of ids, such as those that `generate` gives. */
  batchDecode(
    sequences: readonly (readonly number[] | Tensor)[] | Tensor,
    ...args: Arguments<DecodeOptions, ['skipSpecialTokens']>
  ): string[] {
    const rows = listOf(sequences);
    if (rows) return rows.map((row) => this.decode(row as number[], ...args));
    throw new TypeError(`Tokenizer.batchDecode: expected rows of ids, received ${describe(sequences)}.`);
  }

  /** The id of one token of the vocabulary, such as `'[PAD]'`. */
  tokenToId(token: string): number | undefined {
    return this.pipeline.idOf(token);
  }

  /** The id of each token, or that of {@link unkToken} for one that the vocabulary lacks. */
  convertTokensToIds(tokens: string): number;
  convertTokensToIds(tokens: readonly string[]): number[];
  convertTokensToIds(tokens: string | readonly string[]): number | number[] {
    if (isArray(tokens)) return tokens.map((token) => this.convertTokensToIds(token));
    const id = this.tokenToId(tokens) ?? this.unkTokenId;
    if (id !== null) return id;
    throw new RangeError(`Tokenizer.convertTokensToIds: ${describe(tokens)} is not in the vocabulary.`);
  }

  /** The token of each id. */
  convertIdsToTokens(ids: readonly number[] | Tensor): string[] {
    const call = 'Tokenizer.convertIdsToTokens';
    return checkIds(call, ids).map((id) => {
      const token = this.pipeline.tokenOf(id);
      if (token !== undefined) return token;
      throw new RangeError(`${call}: ${id} is not an id of the vocabulary.`);
    });
  }

  /** Makes each of `tokens` one id, and gives how many ids are new. The model needs an embedding for each of those. */
  addTokens(
    tokens: string | readonly string[],
    ...args: Arguments<{ specialTokens?: boolean }, ['specialTokens']>
  ): number {
    const call = 'Tokenizer.addTokens';
    const { specialTokens: special } = bindArguments(call, args, { specialTokens: false });
    const contents: unknown[] = [tokens].flat();
    if (!contents.every((content): content is string => typeof content === 'string' && content !== '')) {
      throw new TypeError(
        `${call}: expected tokens as strings that are not empty, received ${describe(tokens)}.`,
      );
    }
    const before = this.length;
    const added = contents.map((content) => ({ content, special }));
    this.definition = JSON.stringify(withTokens(JSON.parse(this.definition) as Definition, added));
    pipelines.delete(this);
    return this.length - before;
  }

  /** {@link addTokens} for special tokens, which also gives them their roles: `{ padToken: '[PAD]' }`. */
  addSpecialTokens(tokens: SpecialTokens & { additionalSpecialTokens?: readonly string[] }): number {
    const names = [...ROLES.map((role) => `${role}Token` as const), 'additionalSpecialTokens' as const];
    const given = nameArguments<typeof tokens>('Tokenizer.addSpecialTokens', [tokens], names);
    const { additionalSpecialTokens = [], ...roles } = given;
    const count = this.addTokens([...(Object.values(roles) as string[]), ...additionalSpecialTokens], true);
    Object.assign(this, roles);
    return count;
  }

  /**
   * A conversation as the text that the model was tuned on. That text has the model's own tokens already, so
   * encode it with `addSpecialTokens: false`, or pass `tokenize: true`.
   */
  applyChatTemplate(
    messages: readonly ChatMessage[],
    options: ChatTemplateOptions & { tokenize: true },
  ): BatchEncoding;
  applyChatTemplate(
    messages: readonly ChatMessage[],
    options?: ChatTemplateOptions & { tokenize?: false },
  ): string;
  applyChatTemplate(
    messages: readonly ChatMessage[],
    options: ChatTemplateOptions = {},
  ): string | BatchEncoding {
    const tokens = Object.entries(this.specialTokens()).filter(
      (entry): entry is [string, string] => entry[1] !== null,
    );
    const text = renderChat(this.chatTemplate, Object.fromEntries(tokens), messages, options);
    return options.tokenize ? this.batch(text, { addSpecialTokens: false }) : text;
  }

  /** Writes the tokenizer with its present settings into `folder`, for {@link loadTokenizer} or Python's `AutoTokenizer`. */
  async save(folder: PathLike): Promise<void> {
    const call = 'Tokenizer.save';
    const { chatTemplate } = this;
    await writeTokenizer(call, checkPath(call, folder), JSON.parse(this.definition) as Definition, {
      ...this.config,
      ...this.specialTokens(),
      padding_side: this.paddingSide,
      truncation_side: this.truncationSide,
      max_len: undefined,
      model_max_length: this.modelMaxLength === Infinity ? undefined : this.modelMaxLength,
      model_input_names: this.modelInputNames,
      chat_template: isPlainObject(chatTemplate)
        ? Object.entries(chatTemplate).map(([name, template]) => ({ name, template }))
        : chatTemplate,
    });
  }

  /** The same as {@link save}. */
  savePretrained(folder: PathLike): Promise<void> {
    return this.save(folder);
  }

  private get pipeline(): Pipeline {
    if (!pipelines.has(this)) pipelines.set(this, new Pipeline(JSON.parse(this.definition) as Definition));
    return pipelines.get(this)!;
  }

  private idOf(token: string | null): number | null {
    return token === null ? null : (this.tokenToId(token) ?? null);
  }

  /** The tokens of all roles, as Python's files and templates name them. */
  private specialTokens(): Record<string, string | null> {
    return Object.fromEntries(ROLES.map((role) => [`${role}_token`, this[`${role}Token`]]));
  }
}

function checkIds(call: string, given: unknown): number[] {
  const ids = listOf(given)?.map((id) => (typeof id === 'bigint' ? Number(id) : id));
  const wrong = ids?.findIndex((id) => !Number.isInteger(id) || (id as number) < 0);
  if (ids && wrong === -1) return ids as number[];
  const advice = isArray(ids?.[0]) ? ' Use batchDecode for several rows.' : '';
  throw new TypeError(
    `${call}: expected a list of ids, which are whole numbers from 0, received ${describe(ids ? ids[wrong!] : given)}.${advice}`,
  );
}

/** {@link loadTokenizer}, for a caller that has its own name in errors. */
export async function openTokenizer(
  call: string,
  source: PathLike,
  options: TokenizerOptions,
): Promise<Tokenizer> {
  const settings = ['paddingSide', 'truncationSide', 'modelMaxLength', 'chatTemplate', 'addPrefixSpace'];
  const [overrides, where] = splitSourceOptions(call, options, [
    ...settings,
    ...ROLES.map((role) => `${role}Token`),
  ]);
  const files = await openSource(call, source, where);
  const contents = await readTokenizer(files, overrides);
  return buildFrom(files, 'the tokenizer', () => new Tokenizer(...contents));
}

/** The tokenizer of a folder or a Hugging Face name. */
export function loadTokenizer(source: PathLike, options: TokenizerOptions = {}): Promise<Tokenizer> {
  return openTokenizer('loadTokenizer', source, options);
}
