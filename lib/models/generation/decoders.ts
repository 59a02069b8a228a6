// Feeds a model one token at a time, over a cache. A search sees only the logits of the next token.
import { withOwnKernels } from '../../capture';
import { markedMode } from '../../nn/compile';
import { scopeIfSealed } from '../../nn/intermediates';
import * as torch from '../../tensor';
import { backendOf, type Device, type Tensor } from '../../tensor';
import { KeyValueCache } from '../blocks/cache';
import type { ModelInputs } from '../inputs';
import type { LanguageModel, Seq2SeqLM } from '../language-models';
import { repeatRows, type Prompts } from './prompts';

/** The state of the model in one call of `generate`. */
export abstract class Decoder {
  /** What the rows of the result start with. */
  abstract readonly prefixes: number[][];
  /** The same as the model reads them, with any padding first. */
  abstract readonly rows: number[][];
  /** How many tokens of padding each of `rows` starts with. */
  abstract readonly padding: number[];

  protected readonly device: Device;
  readonly #cache = new KeyValueCache();
  /** Fulmen's CPU kernels multiply a few rows by a weight several times as fast as libtorch's. */
  readonly #usesOwnKernels: boolean;

  constructor(private readonly model: LanguageModel) {
    this.device = model.device;
    this.#usesOwnKernels = backendOf(this.device).isHost && markedMode(model) !== 'exact';
  }

  /** Says how long the rows can get, so that the cache grows no further. */
  reserve(maxLength: number): void {
    this.#cache.maxLength = maxLength;
  }

  /** The float32 logits `[rows, vocabulary]` after `tokens`, which are one for each row, or at first none. */
  next(tokens?: readonly number[]): Tensor {
    return scopeIfSealed(this.model, () => {
      const inputs = this.inputsFor(tokens?.map((token) => [token]) ?? this.rows, this.#cache.length);
      const forward = (): Tensor =>
        this.model.forward({ ...inputs, cache: this.#cache, logitsToKeep: 1 }).logits;
      const logits = this.#usesOwnKernels ? withOwnKernels(forward) : forward();
      return logits.select(1, -1).float();
    });
  }

  /** Makes each row `i` go on from the row `sources[i]`, which has the same prompt. */
  reorder(sources: readonly number[]): void {
    const moved = [...sources.keys()].filter((row) => sources[row] !== row);
    if (moved.length === 0) return;
    torch.scope(() => this.#cache.copyRows(this.ids(moved.map((row) => sources[row])), this.ids(moved)));
  }

  /** Frees the cache. */
  close(): void {
    this.#cache.reset();
  }

  /** The model's inputs for `rows`, which follow `past` tokens. */
  protected abstract inputsFor(rows: number[][], past: number): ModelInputs;

  protected ids(values: number[] | number[][]): Tensor {
    return torch.tensor(values, { dtype: 'int64', device: this.device });
  }
}

/** Continues the prompts. */
export class CausalDecoder extends Decoder {
  readonly prefixes: number[][];
  readonly rows: number[][];
  readonly padding: number[];
  readonly #mask: number[][] | null;
  readonly #types: number[][] | null;
  /** The mask on the device. */
  #placed: Tensor | undefined;

  constructor(model: LanguageModel, { ids, mask, types }: Prompts, copies: number) {
    super(model);
    // Padding on the right goes to the left, so that each row goes on from its own last token.
    const toLeft = (row: number[], index: number): number[] => {
      const end = mask ? mask[index].lastIndexOf(1) + 1 : row.length;
      return [...row.slice(end), ...row.slice(0, end)];
    };
    this.prefixes = repeatRows(ids, copies);
    this.rows = repeatRows(ids.map(toLeft), copies);
    this.#mask = mask && repeatRows(mask.map(toLeft), copies);
    this.#types = types && repeatRows(types.map(toLeft), copies);
    this.padding = this.rows.map((_, row) => this.#mask?.[row].indexOf(1) ?? 0);
  }

  protected inputsFor(rows: number[][], past: number): ModelInputs {
    // A new token belongs to the segment that its prompt ends in.
    const types = past === 0 ? this.#types : this.#types?.map((row) => row.slice(-1));
    const tokens = { inputIds: this.ids(rows), ...(types && { tokenTypeIds: this.ids(types) }) };
    if (!this.#mask) return tokens;
    const mask = (this.#placed ??= this.ids(this.#mask).keep());
    const attentionMask = torch.constantPadNd(mask, [0, past + rows[0].length - mask.size(1)], 1);
    const positions = attentionMask.cumsum(1).sub_(1).mul_(attentionMask);
    return { ...tokens, attentionMask, positionIds: positions.narrow(1, past, rows[0].length) };
  }
}

/** Encodes the prompts once, and writes from a start token. */
export class Seq2SeqDecoder extends Decoder {
  readonly prefixes: number[][];
  readonly rows: number[][];
  readonly padding: number[];
  readonly #encode: () => ModelInputs;
  #encoded: ModelInputs | undefined;

  constructor(model: Seq2SeqLM, { ids, mask }: Prompts, copies: number, startTokenId: number) {
    super(model);
    this.prefixes = this.rows = repeatRows([[startTokenId]], ids.length * copies);
    this.padding = this.rows.map(() => 0);
    this.#encode = () => {
      const attentionMask = mask ? this.ids(mask) : undefined;
      const encoded = model.encode({ inputIds: this.ids(ids), attentionMask });
      const forEachRow = (tensor: Tensor): Tensor => tensor.repeatInterleave(copies, 0).keep();
      return {
        encoderOutputs: forEachRow(encoded),
        attentionMask: attentionMask && forEachRow(attentionMask),
      };
    };
  }

  protected inputsFor(rows: number[][]): ModelInputs {
    return { ...(this.#encoded ??= this.#encode()), decoderInputIds: this.ids(rows) };
  }
}
