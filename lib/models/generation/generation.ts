// One call of `generate` or `stream`: its parts, and the loops that drive a search.
import { setImmediate } from 'node:timers/promises';
import { checkFunction } from '../../common/arguments';
import * as torch from '../../tensor';
import type { Tensor } from '../../tensor';
import { captureAutocast } from '../../tensor/modes';
import type { LanguageModel } from '../language-models';
import { BeamSearch } from './beam-search';
import type { Decoder } from './decoders';
import { resolveSettings, type GenerateOptions, type Settings } from './options';
import { processorOf, type Lengths } from './processors';
import { readPrompts } from './prompts';
import { SingleSearch, type Search } from './search';
import { checkDetokenizer, IncrementalDecoder } from './text';

/** Items that are computed as they are asked for, once. `for await` gives the event loop a turn before each. */
export type TokenStream<Item> = Iterable<Item> & AsyncIterable<Item>;

const DEFAULT_NEW_TOKENS = 20;

function streamOf<Item>(items: Generator<Item>): TokenStream<Item> {
  return {
    [Symbol.iterator]: () => items,
    async *[Symbol.asyncIterator]() {
      for (const item of items) {
        yield item;
        await setImmediate();
      }
    },
  };
}

function lengthsOf(call: string, settings: Settings, start: number, positions: unknown): Lengths {
  const { maxNewTokens, maxLength, minNewTokens, minLength } = settings;
  const byDefault = Math.min(
    start + DEFAULT_NEW_TOKENS,
    typeof positions === 'number' ? positions : Infinity,
  );
  const max = maxNewTokens === null ? (maxLength ?? byDefault) : start + maxNewTokens;
  if (max > start) return { start, min: minNewTokens === null ? minLength : start + minNewTokens, max };
  throw new RangeError(
    `${call}: the prompt has ${start} tokens, and a row may have ${max}. Shorten it, or pass maxNewTokens.`,
  );
}

/** Whether a row ends with its last token. */
function stopCondition(
  call: string,
  settings: Settings,
  { start, max }: Lengths,
): (row: readonly number[]) => boolean {
  const { eosTokenId, stopStrings } = settings;
  const isOver = (row: readonly number[]): boolean => row.length >= max || eosTokenId.includes(row.at(-1)!);
  if (stopStrings.length === 0) return isOver;
  const tokenizer = checkDetokenizer(call, settings.tokenizer);
  // A stop string spans at most one token for each of its bytes. The token before those decides a leading space.
  const reach = Math.max(...stopStrings.map((text) => Buffer.byteLength(text))) + 1;
  return (row) => {
    if (isOver(row)) return true;
    const tail = tokenizer.decode(row.slice(Math.max(start, row.length - reach)), {
      skipSpecialTokens: false,
    });
    return stopStrings.some((text) => tail.includes(text));
  };
}

/** Checks its arguments when it is made, and computes nothing until it is run. */
export class Generation {
  readonly #call: string;
  readonly #settings: Settings;
  readonly #decoder: Decoder;
  readonly #search: Search;
  /** Tokens are computed after the call has returned, so an `autocast` around it is kept for them. */
  readonly #inAutocast =
    torch.isAutocastEnabled('cpu') || torch.isAutocastEnabled('cuda') ? captureAutocast() : undefined;

  constructor(
    private readonly model: LanguageModel,
    method: string,
    inputs: unknown,
    options: GenerateOptions,
  ) {
    const call = (this.#call = `${model.constructor.name}.${method}`);
    const settings = (this.#settings = resolveSettings(
      call,
      model.generationConfig,
      options,
      method === 'generate',
    ));
    const { numBeams, numReturnSequences, decoderStartTokenId } = settings;
    const prompts = readPrompts(call, inputs, model.getInputEmbeddings().numEmbeddings, settings);
    const copies = Math.max(numBeams, numReturnSequences);
    const decoder = (this.#decoder = model.openDecoder(call, prompts, copies, decoderStartTokenId));
    const lengths = lengthsOf(call, settings, decoder.rows[0].length, model.config.max_position_embeddings);
    decoder.reserve(lengths.max);
    const process = processorOf(call, settings, lengths, decoder.padding);
    const parts = { decoder, settings, lengths, process, ends: stopCondition(call, settings, lengths) };
    this.#search = numBeams > 1 ? new BeamSearch(parts) : new SingleSearch(parts);
  }

  /** Runs to the end, and gives the rows. */
  async run(): Promise<Tensor> {
    const { streamer } = this.#settings;
    const ids = (values: number[] | number[][]): Tensor => torch.tensor(values, { dtype: 'int64' });
    if (streamer) {
      this.#refuseBeams();
      for (const method of ['put', 'end'] as const)
        checkFunction(this.#call, `streamer.${method}`, Reflect.get(streamer, method));
    }
    try {
      if (streamer) await streamer.put(ids(this.#decoder.prefixes));
      for await (const tokens of streamOf(this.#steps())) if (streamer) await streamer.put(ids(tokens));
    } finally {
      await streamer?.end();
    }
    return ids(this.#search.result()).to(this.model.device);
  }

  /** The tokens of each step. */
  tokens(): TokenStream<number[]> {
    this.#refuseBeams();
    return streamOf(this.#steps());
  }

  /** The text of the one row. */
  text(): TokenStream<string> {
    this.#refuseBeams();
    const { rows } = this.#decoder;
    if (rows.length > 1)
      throw new RangeError(`${this.#call}: it follows one row, and was given ${rows.length}.`);
    const decoder = new IncrementalDecoder(checkDetokenizer(this.#call, this.#settings.tokenizer), true);
    decoder.follow(rows[0]);
    return streamOf(this.#pieces(decoder));
  }

  *#pieces(decoder: IncrementalDecoder): Generator<string> {
    for (const tokens of this.#steps()) {
      const text = decoder.push(tokens);
      if (text !== '') yield text;
    }
    const rest = decoder.flush();
    if (rest !== '') yield rest;
  }

  *#steps(): Generator<number[]> {
    const step = (): number[] => this.#search.step();
    try {
      while (!this.#search.isDone) {
        this.#settings.signal?.throwIfAborted();
        const tokens = torch.inferenceMode(() => this.#inAutocast?.(step) ?? step());
        torch.endStep();
        yield tokens;
      }
    } finally {
      this.#decoder.close();
    }
  }

  #refuseBeams(): void {
    if (this.#settings.numBeams === 1) return;
    throw new RangeError(
      `${this.#call}: a beam search cannot stream, as no token is sure before its end. Pass numBeams: 1.`,
    );
  }
}
