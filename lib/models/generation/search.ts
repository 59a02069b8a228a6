// What a search is, and the plain one, which takes or draws one token for each row.
import { scope } from '../../tensor';
import type { Decoder } from './decoders';
import type { LogitsProcessor, Settings } from './options';
import type { Lengths } from './processors';

/** What a search works with. */
export interface SearchParts {
  decoder: Decoder;
  settings: Settings;
  lengths: Lengths;
  process: LogitsProcessor;
  /** Whether the last token of `row` ends it. */
  ends: (row: readonly number[]) => boolean;
}

/** A way to choose tokens. */
export interface Search {
  readonly isDone: boolean;
  /** Adds a token to each row, and gives those tokens. */
  step(): number[];
  /** The rows of the result, all of one length. */
  result(): number[][];
}

/** Greedy decoding and sampling. */
export class SingleSearch implements Search {
  readonly #rows: number[][];
  readonly #hasEnded: boolean[];
  #last: number[] | undefined;

  constructor(private readonly parts: SearchParts) {
    this.#rows = parts.decoder.rows.map((row) => [...row]);
    this.#hasEnded = this.#rows.map(() => false);
  }

  get isDone(): boolean {
    return !this.#hasEnded.includes(false);
  }

  step(): number[] {
    const { decoder, settings, process, ends } = this.parts;
    const { doSample, generator, padTokenId, eosTokenId } = settings;
    const scores = process(this.#rows, decoder.next(this.#last));
    const chosen = scope(() => {
      const tokens = doSample ? scores.softmax(1).multinomial(1, { generator }) : scores.argmax(1);
      return tokens.flatten().tolist<number[]>();
    });
    this.#last = this.#rows.map((row, index) => {
      row.push(this.#hasEnded[index] ? (padTokenId ?? eosTokenId[0] ?? 0) : chosen[index]);
      this.#hasEnded[index] ||= ends(row);
      return row.at(-1)!;
    });
    return [...this.#last];
  }

  result(): number[][] {
    const { decoder, lengths } = this.parts;
    return this.#rows.map((row, index) => [...decoder.prefixes[index], ...row.slice(lengths.start)]);
  }
}
