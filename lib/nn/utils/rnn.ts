// `nn.utils.rnn`: batches of sequences of different lengths, as lists, padded, or packed for recurrent layers.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import * as torch from '../../tensor';
import { backendOf, kernels, scope, Tensor, type Device, type DType } from '../../tensor';

/** The steps of a batch of sequences with no padding between them. {@link packPaddedSequence} makes one. */
export class PackedSequence {
  readonly unsortedIndices: Tensor | null;

  /**
   * @param data The first step of every sequence, longest first, then the second of those that have one, and so on.
   * @param batchSizes How many sequences have each step. It stays on the CPU.
   * @param sortedIndices Where in the batch each packed sequence came from, if they were sorted.
   */
  constructor(
    readonly data: Tensor,
    readonly batchSizes: Tensor,
    readonly sortedIndices: Tensor | null = null,
    unsortedIndices: Tensor | null = null,
  ) {
    if (
      !(data instanceof Tensor) ||
      !(batchSizes instanceof Tensor) ||
      !backendOf(batchSizes.device).isHost
    ) {
      throw new TypeError(
        `PackedSequence: expected data and batch sizes on the CPU, received ${describe([data, batchSizes])}.`,
      );
    }
    this.unsortedIndices = unsortedIndices ?? sortedIndices?.argsort() ?? null;
  }

  /** The same sequences on another device, or in another dtype. */
  to(target: Device | DType): PackedSequence {
    const data = this.data.to(target);
    const [sorted, unsorted] = [this.sortedIndices, this.unsortedIndices].map((index) =>
      index?.to(data.device),
    );
    return new PackedSequence(data, this.batchSizes, sorted, unsorted);
  }
}

type Lengths = Tensor | readonly number[];
type Layout = { batchFirst?: boolean };
type Packing = Layout & { lengths: Lengths; enforceSorted?: boolean };
type Unpacking = Layout & { paddingValue?: number; totalLength?: number | null };
type Unpadding = Layout & { lengths: Lengths };
type Padding = Layout & { paddingValue?: number; paddingSide?: 'left' | 'right' };

function checkLengths(
  call: string,
  padded: Tensor,
  lengths: Lengths,
  batchFirst: boolean,
  least: number,
): number[] {
  if (!(padded instanceof Tensor) || padded.dim() < 2) {
    throw new TypeError(`${call}: expected a tensor with steps and a batch, received ${describe(padded)}.`);
  }
  const [steps, batch] = batchFirst ? [padded.size(1), padded.size(0)] : padded.shape;
  const list: unknown = lengths instanceof Tensor ? lengths.tolist() : lengths;
  const fits = (length: number): boolean => Number.isInteger(length) && length >= least && length <= steps;
  if (Array.isArray(list) && list.length === batch && list.every(fits)) return list as number[];
  throw new RangeError(
    `${call}: expected ${batch} lengths from ${least} to ${steps}, received ${describe(list)}.`,
  );
}

/** Packs `[T, N, …]`, or `[N, T, …]` with `batchFirst`. `lengths` must descend unless `enforceSorted` is `false`. */
export function packPaddedSequence(
  input: Tensor,
  ...args: Arguments<Packing, ['lengths', 'batchFirst', 'enforceSorted']>
): PackedSequence {
  const call = 'packPaddedSequence';
  const defaults = { lengths: required, batchFirst: false, enforceSorted: true };
  const { batchFirst, enforceSorted, ...given } = bindArguments<Packing>(call, args, defaults);
  const lengths = checkLengths(call, input, given.lengths, batchFirst, 1);
  if (enforceSorted && lengths.some((length, i) => length > lengths[i - 1])) {
    throw new RangeError(
      `${call}: lengths ${describe(lengths)} do not descend. Pass { enforceSorted: false }.`,
    );
  }
  const [data, batchSizes, order] = scope(() => {
    const counts = torch.tensor(lengths, { dtype: 'int64' });
    if (enforceSorted) return [...kernels._packPaddedSequence(input, counts, batchFirst)];
    const [sorted, indices] = counts.sort(0, true);
    const order = indices.to(input.device);
    return [
      ...kernels._packPaddedSequence(input.indexSelect(batchFirst ? 0 : 1, order), sorted, batchFirst),
      order,
    ];
  });
  return new PackedSequence(data, batchSizes, order);
}

/** Undoes {@link packPaddedSequence}, in the batch's own order. `totalLength` pads beyond the longest. */
export function padPackedSequence(
  sequence: PackedSequence,
  ...args: Arguments<Unpacking, ['batchFirst', 'paddingValue', 'totalLength']>
): [padded: Tensor, lengths: Tensor] {
  const call = 'padPackedSequence';
  const defaults = { batchFirst: false, paddingValue: 0, totalLength: null };
  const { batchFirst, paddingValue, totalLength } = bindArguments<Unpacking>(call, args, defaults);
  if (!(sequence instanceof PackedSequence)) {
    throw new TypeError(`${call}: expected a PackedSequence, received ${describe(sequence)}.`);
  }
  const { data, batchSizes, unsortedIndices: order } = sequence;
  const longest = batchSizes.size(0);
  if (totalLength !== null && totalLength < longest) {
    throw new RangeError(
      `${call}: totalLength ${totalLength} is less than the longest sequence, of ${longest}.`,
    );
  }
  return scope(() => {
    const [padded, lengths] = kernels._padPackedSequence(
      data,
      batchSizes,
      batchFirst,
      paddingValue,
      totalLength ?? longest,
    );
    if (!order) return [padded, lengths];
    return [padded.indexSelect(batchFirst ? 0 : 1, order), lengths.indexSelect(0, order.to('cpu'))];
  });
}

/** Stacks sequences `[L, …]` into `[T, N, …]`, or `[N, T, …]` with `batchFirst`, padded to the longest. */
export function padSequence(
  sequences: readonly Tensor[],
  ...args: Arguments<Padding, ['batchFirst', 'paddingValue', 'paddingSide']>
): Tensor {
  const defaults = { batchFirst: false, paddingValue: 0, paddingSide: 'right' } as const;
  const { batchFirst, paddingValue, paddingSide } = bindArguments<Padding>('padSequence', args, defaults);
  return kernels.padSequence(sequences, batchFirst, paddingValue, paddingSide);
}

/** Undoes {@link padSequence}. */
export function unpadSequence(
  padded: Tensor,
  ...args: Arguments<Unpadding, ['lengths', 'batchFirst']>
): Tensor[] {
  const { lengths, batchFirst } = bindArguments<Unpadding>('unpadSequence', args, {
    lengths: required,
    batchFirst: false,
  });
  const cut = (length: number, i: number): Tensor =>
    padded
      .select(batchFirst ? 0 : 1, i)
      .narrow(0, 0, length)
      .clone();
  return scope(() => checkLengths('unpadSequence', padded, lengths, batchFirst, 0).map(cut));
}

/** Packs sequences `[L, …]`, which must come longest first unless `enforceSorted` is `false`. */
export function packSequence(
  sequences: readonly Tensor[],
  ...args: Arguments<{ enforceSorted?: boolean }, ['enforceSorted']>
): PackedSequence {
  const { enforceSorted } = bindArguments('packSequence', args, { enforceSorted: true });
  const padded = padSequence(sequences);
  const packed = packPaddedSequence(
    padded,
    sequences.map((sequence) => sequence.size(0)),
    { enforceSorted },
  );
  padded.dispose();
  return packed;
}

/** Undoes {@link packSequence}. */
export function unpackSequence(packed: PackedSequence): Tensor[] {
  return scope(() => unpadSequence(...padPackedSequence(packed)));
}
