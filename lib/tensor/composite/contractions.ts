// Sums of products over chosen dimensions, norms and distances.
import { bindArguments, checkChoice, type Arguments } from '../../common/arguments';
import { describe, isArray } from '../../common/values';
import { checkTensor } from '../check-tensor';
import type { DType } from '../dtype';
import * as kernels from '../generated/kernels';
import * as linalg from '../generated/linalg';
import { Tensor } from '../tensor';
import { listOf, type Tensors } from './shapes';

const LETTERS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz';

/** The dimensions of an operand of {@link einsum}, as numbers from 0 to 51. */
export type Subscripts = readonly (number | '...')[];

function spell(subscripts: unknown): string {
  const letters = isArray(subscripts) && subscripts.map((n) => (n === '...' ? n : LETTERS[n as number]));
  if (letters && letters.every(Boolean)) return letters.join('');
  throw new TypeError(
    `torch.einsum: expected an equation first, or after each tensor an array of numbers from 0 to 51 and '...', ` +
      `received ${describe(subscripts)}.`,
  );
}

/** Multiplies `operands` and sums over the dimensions that the right side of `equation` lacks: `'ij,jk->ik'`. */
export function einsum(equation: string, ...operands: Tensors): Tensor;
/** The same, with each operand followed by its subscripts, and last, optionally, those of the result. */
export function einsum(first: Tensor, subscripts: Subscripts, ...rest: (Tensor | Subscripts)[]): Tensor;
export function einsum(...args: unknown[]): Tensor {
  if (typeof args[0] === 'string') return kernels.einsum(args[0], listOf(args.slice(1) as Tensors));
  const output = args.length % 2 === 1 ? `->${spell(args.pop())}` : '';
  const inputs = args.filter((_, i) => i % 2 === 1).map(spell);
  return kernels.einsum(inputs.join() + output, args.filter((_, i) => i % 2 === 0) as Tensor[]);
}

/** Options of {@link tensordot}. */
export interface TensordotOptions {
  /** How many last dimensions of `a` meet the first of `b`, or the two lists of dimensions. Default 2. */
  dims?: number | readonly [readonly number[], readonly number[]] | Tensor;
  out?: Tensor | null;
}

/** Sums the products of `a` and `b` over pairs of their dimensions. */
export function tensordot(
  a: Tensor,
  b: Tensor,
  ...args: Arguments<TensordotOptions, ['dims', 'out']>
): Tensor {
  const call = 'torch.tensordot';
  checkTensor(call, 'a', a);
  checkTensor(call, 'b', b);
  const { dims, out } = bindArguments<TensordotOptions>(call, args, { dims: 2, out: null });
  const given: unknown = dims instanceof Tensor ? (dims.numel() === 1 ? dims.item() : dims.tolist()) : dims;
  const rank = Math.min(a.dim(), b.dim());
  let pairs = given as number[][];
  if (typeof given === 'number' && Number.isInteger(given) && given >= 0 && given <= rank) {
    pairs = [-given, 0].map((first) => Array.from({ length: given }, (_, d) => first + d));
  } else if (!isArray(given) || given.length !== 2) {
    throw new RangeError(
      `${call}: 'dims' must be a count up to ${rank} or two lists, received ${describe(given)}.`,
    );
  }
  return kernels.tensordot(a, b, pairs[0], pairs[1], { out: out ?? undefined });
}

/** @deprecated Use `torch.linalg.multiDot`. */
export function chainMatmul(...matrices: Tensors): Tensor {
  return kernels.chainMatmul(listOf(matrices));
}

/** Options of `Tensor.norm`. */
export interface NormOptions {
  /** The order of a vector norm, or a matrix norm: Frobenius (the default) or nuclear. */
  p?: number | 'fro' | 'nuc' | null;
  /** Default all. */
  dim?: number | readonly number[] | null;
  keepdim?: boolean;
  /** Converts the input first. */
  dtype?: DType | null;
}

/** The norm of `input` over `dim`. `linalg.vectorNorm` and `linalg.matrixNorm` say more plainly which. */
export function norm(
  input: Tensor,
  ...args: Arguments<NormOptions & { out?: Tensor | null }, ['p', 'dim', 'keepdim', 'out', 'dtype']>
): Tensor {
  checkTensor('torch.norm', 'input', input);
  const { p, dim, keepdim, out, dtype } = bindArguments<NormOptions & { out?: Tensor | null }>(
    'torch.norm',
    args,
    { p: 'fro', dim: null, keepdim: false, out: null, dtype: null },
  );
  const dims = typeof dim === 'number' ? [dim] : dim;
  const options = { dtype, out: out ?? undefined };
  if (typeof p !== 'string') return linalg.vectorNorm(input, p ?? 2, dims, keepdim, options);
  if (p === 'fro' && (dims?.length ?? 0) <= 2) return linalg.vectorNorm(input, 2, dims, keepdim, options);
  return linalg.matrixNorm(input, p, dims ?? [...input.shape.keys()], keepdim, options);
}

/** In the order of libtorch's codes for them. */
const COMPUTE_MODES = [
  'use_mm_for_euclid_dist_if_necessary',
  'use_mm_for_euclid_dist',
  'donot_use_mm_for_euclid_dist',
] as const;

/** Options of {@link cdist}. */
export interface CdistOptions {
  /** The order of the norm. Default 2. */
  p?: number;
  /** When Euclidean distances take a matrix product, which is faster and less exact. Default above 25 rows. */
  computeMode?: (typeof COMPUTE_MODES)[number];
}

/** The distance from each row of `[*, P, M]` to each row of `[*, R, M]`, as `[*, P, R]`. */
export function cdist(
  x1: Tensor,
  x2: Tensor,
  ...args: Arguments<CdistOptions, ['p', 'computeMode']>
): Tensor {
  const { p, computeMode } = bindArguments<CdistOptions>('torch.cdist', args, {
    p: 2,
    computeMode: COMPUTE_MODES[0],
  });
  return kernels.cdist(
    x1,
    x2,
    p,
    COMPUTE_MODES.indexOf(checkChoice('torch.cdist', 'computeMode', computeMode, COMPUTE_MODES)),
  );
}
