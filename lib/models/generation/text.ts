// Tokens as text, while they are being written.
import { bindArguments, checkFunction } from '../../common/arguments';
import { describe } from '../../common/values';
import type { Tensor } from '../../tensor';

/** What generation needs of a tokenizer. */
export interface Detokenizer {
  decode(ids: readonly number[], options: { skipSpecialTokens: boolean }): string;
}

/** Follows a call of `generate`, which waits for any promise that it returns. */
export interface Streamer {
  /** Is given the prompts, `[rows, length]`, and then the tokens of each step, `[rows]`. */
  put(ids: Tensor): unknown;
  /** Is called last, also after a failure. */
  end(): unknown;
}

/** The most tokens that are held back, which bounds the work for each new one. */
const MAX_PENDING = 64;

/** Throws unless `tokenizer` can decode. */
export function checkDetokenizer(call: string, tokenizer: unknown): Detokenizer {
  if (typeof (tokenizer as Partial<Detokenizer> | null)?.decode === 'function')
    return tokenizer as Detokenizer;
  throw new TypeError(`${call}: expected a tokenizer, received ${describe(tokenizer)}.`);
}

/**
 * Gives the text that each new token adds. A token is decoded after those that last gave text, which decide its
 * leading space, and is held back while it ends inside a character.
 */
export class IncrementalDecoder {
  #context: number[] = [];
  #pending: number[] = [];

  constructor(
    private readonly tokenizer: Detokenizer,
    private readonly skipSpecialTokens: boolean,
  ) {}

  /** Starts after `prompt`, whose own text is not given. */
  follow(prompt: readonly number[]): void {
    this.#context = prompt.slice(-MAX_PENDING);
  }

  /** The text that `ids` complete, which may be none. */
  push(ids: readonly number[]): string {
    this.#pending = this.#pending.concat(ids);
    const text = this.#pendingText();
    if (text.endsWith('\uFFFD') && this.#pending.length < MAX_PENDING) return '';
    if (text !== '') this.#context = this.#pending;
    if (text !== '' || this.#pending.length >= MAX_PENDING) this.#pending = [];
    return text;
  }

  /** The text that was held back. The next token starts a new text. */
  flush(): string {
    const text = this.#pendingText();
    [this.#context, this.#pending] = [[], []];
    return text;
  }

  #pendingText(): string {
    const decode = (ids: number[]): string =>
      this.tokenizer.decode(ids, { skipSpecialTokens: this.skipSpecialTokens });
    return decode([...this.#context, ...this.#pending]).slice(decode(this.#context).length);
  }
}

/** Options of {@link TextStreamer}. */
export interface TextStreamerOptions {
  /** Leaves the prompt out. */
  skipPrompt?: boolean;
  /** Leaves out the model's own tokens, such as the one that ends a text. */
  skipSpecialTokens?: boolean;
  /** Is given each piece of text. By default it is written to the standard output. */
  onText?: (text: string) => unknown;
}

/** A {@link Streamer} for one prompt, which passes on text as soon as its characters are whole. */
export class TextStreamer implements Streamer {
  readonly #options: Required<TextStreamerOptions>;
  readonly #decoder: IncrementalDecoder;

  constructor(tokenizer: Detokenizer, options: TextStreamerOptions = {}) {
    const call = 'new TextStreamer';
    const onText = (text: string): unknown => process.stdout.write(text);
    this.#options = bindArguments<TextStreamerOptions>(call, [options], {
      skipPrompt: false,
      skipSpecialTokens: false,
      onText,
    });
    checkFunction(call, 'onText', this.#options.onText);
    this.#decoder = new IncrementalDecoder(
      checkDetokenizer(call, tokenizer),
      this.#options.skipSpecialTokens,
    );
  }

  put(ids: Tensor): unknown {
    if (ids.size(0) !== 1)
      throw new RangeError(`TextStreamer: it follows one row, and was given ${ids.size(0)}.`);
    const tokens = ids.tolist<number[] | number[][]>().flat();
    if (ids.dim() === 1 || !this.#options.skipPrompt) return this.#emit(this.#decoder.push(tokens));
    this.#decoder.follow(tokens);
  }

  end(): unknown {
    return this.#emit(this.#decoder.flush());
  }

  #emit(text: string): unknown {
    return text === '' ? undefined : this.#options.onText(text);
  }
}
