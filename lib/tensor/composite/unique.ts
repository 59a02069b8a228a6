// The distinct values of a tensor, and the places of those that are not zero.
import { bindArguments, type Arguments } from '../../common/arguments';
import * as kernels from '../generated/kernels';
import { scope } from '../memory';
import type { Tensor } from '../tensor';

/** Options of {@link uniqueConsecutive}. */
export interface UniqueConsecutiveOptions {
  /** Also returns, for each element of the input, its position among the values. */
  returnInverse?: boolean;
  /** Also returns, last, how often each value occurs. */
  returnCounts?: boolean;
  /** Compares whole slices along this dimension, rather than elements. */
  dim?: number | null;
}

/** Options of {@link unique}. */
export interface UniqueOptions extends UniqueConsecutiveOptions {
  /** Default true. */
  sorted?: boolean;
}

/** The options with which the values come alone, not in an array. */
export type ValuesOnly<Options> = Options & { returnInverse?: false; returnCounts?: false };
/** The parameters of {@link uniqueConsecutive}. */
export type ConsecutiveOrder = ['returnInverse', 'returnCounts', 'dim'];
/** The parameters of {@link unique}. */
export type UniqueOrder = ['sorted', ...ConsecutiveOrder];

const defaults = { returnInverse: false, returnCounts: false, dim: null };

function requested(
  options: UniqueConsecutiveOptions,
  [values, inverse, counts]: Tensor[],
): Tensor | Tensor[] {
  const extras = [...(options.returnInverse ? [inverse] : []), ...(options.returnCounts ? [counts] : [])];
  return extras.length > 0 ? [values, ...extras] : values;
}

/** The distinct values of `input`, or `[values, inverse, counts]` as far as asked for. */
export function unique(input: Tensor, ...args: Arguments<ValuesOnly<UniqueOptions>, UniqueOrder>): Tensor;
export function unique(input: Tensor, ...args: Arguments<UniqueOptions, UniqueOrder>): Tensor[];
export function unique(input: Tensor, ...args: unknown[]): Tensor | Tensor[] {
  const options = bindArguments<UniqueOptions>('torch.unique', args, { sorted: true, ...defaults });
  const flags = [options.sorted, options.returnInverse, options.returnCounts] as const;
  const { dim } = options;
  return scope(() =>
    requested(
      options,
      dim === null ? kernels._unique2(input, ...flags) : kernels.uniqueDim(input, dim, ...flags),
    ),
  );
}

/** The first of each run of equal values, or `[values, inverse, counts]` as far as asked for. */
export function uniqueConsecutive(
  input: Tensor,
  ...args: Arguments<ValuesOnly<UniqueConsecutiveOptions>, ConsecutiveOrder>
): Tensor;
export function uniqueConsecutive(
  input: Tensor,
  ...args: Arguments<UniqueConsecutiveOptions, ConsecutiveOrder>
): Tensor[];
export function uniqueConsecutive(input: Tensor, ...args: unknown[]): Tensor | Tensor[] {
  const options = bindArguments<UniqueConsecutiveOptions>('torch.uniqueConsecutive', args, defaults);
  return scope(() =>
    requested(
      options,
      kernels.uniqueConsecutive(input, options.returnInverse, options.returnCounts, options.dim),
    ),
  );
}

/** The coordinates of the elements that are not zero, a row for each. */
export function nonzero(input: Tensor, options?: { asTuple?: false; out?: Tensor }): Tensor;
/** The same coordinates as one tensor for each dimension, ready for indexing. */
export function nonzero(input: Tensor, options: { asTuple: true }): Tensor[];
export function nonzero(input: Tensor, options: object = {}): Tensor | Tensor[] {
  const { asTuple, out } = bindArguments<{ asTuple?: boolean; out?: Tensor | null }>(
    'torch.nonzero',
    [options],
    { asTuple: false, out: null },
  );
  if (asTuple && out) throw new TypeError("torch.nonzero: 'asTuple' cannot be combined with 'out'.");
  return asTuple ? kernels.nonzeroNumpy(input) : kernels.nonzero(input, { out: out ?? undefined });
}
