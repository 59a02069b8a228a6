// Randomised low-rank decompositions (Halko, Martinsson and Tropp, 2009), and the older form of LU.
import { bindArguments, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import { checkTensor } from '../check-tensor';
import * as kernels from '../generated/kernels';
import * as linalg from '../generated/linalg';
import { randn } from '../generated/torch';
import { scope } from '../memory';
import type { Tensor } from '../tensor';

/** `A ≈ U · diag(S) · Vᴴ`. */
export type LowRank = [U: Tensor, S: Tensor, V: Tensor];

const DEFAULT_RANK = 6;

function checkMatrices(call: string, A: Tensor): void {
  checkTensor(call, 'A', A);
  if (A.dim() < 2)
    throw new RangeError(`${call}: 'A' must hold matrices, received shape ${describe(A.shape)}.`);
}

function approximate(A: Tensor, rank: number, iterations: number): LowRank {
  if (A.size(-2) < A.size(-1)) return approximate(A.adjoint(), rank, iterations).reverse() as LowRank;
  const orthonormal = (columns: Tensor) => linalg.qr(columns)[0];
  let basis = orthonormal(A.matmul(randn([A.size(-1), rank], { dtype: A.dtype, device: A.device })));
  for (let i = 0; i < iterations; i++) {
    const previous = basis;
    basis = scope(() => orthonormal(A.matmul(orthonormal(A.adjoint().matmul(previous)))));
    previous.dispose();
  }
  const [U, S, Vh] = linalg.svd(basis.adjoint().matmul(A), false);
  return [basis.matmul(U), S, Vh.adjoint()];
}

/** Options of {@link svdLowrank}. */
export interface SvdLowrankOptions {
  /** A little more than the rank wanted. Default 6. */
  q?: number | null;
  /** How often the subspace is refined. Default 2. */
  niter?: number | null;
  /** Subtracted from `A` first, such as its mean. */
  M?: Tensor | null;
}

/** Estimates the `q` largest singular values and vectors of `[*, m, n]`, from a random projection. */
export function svdLowrank(A: Tensor, ...args: Arguments<SvdLowrankOptions, ['q', 'niter', 'M']>): LowRank {
  checkMatrices('torch.svdLowrank', A);
  const { q, niter, M } = bindArguments<SvdLowrankOptions>('torch.svdLowrank', args, {
    q: null,
    niter: null,
    M: null,
  });
  if (M !== null) checkTensor('torch.svdLowrank', 'M', M);
  return scope(() => approximate(M ? A.sub(M.expandAs(A)) : A, q ?? DEFAULT_RANK, niter ?? 2));
}

/** Options of {@link pcaLowrank}. */
export interface PcaLowrankOptions {
  /** The number of components. Default 6, or as many as there are. */
  q?: number | null;
  /** Subtracts the mean of the rows first. Default true. */
  center?: boolean;
  /** How often the subspace is refined. Default 2. */
  niter?: number;
}

/** Principal components of the samples `[*, m, n]`: the columns of `V` are the directions. */
export function pcaLowrank(
  A: Tensor,
  ...args: Arguments<PcaLowrankOptions, ['q', 'center', 'niter']>
): LowRank {
  const call = 'torch.pcaLowrank';
  checkMatrices(call, A);
  const { q, center, niter } = bindArguments<PcaLowrankOptions>(call, args, {
    q: null,
    center: true,
    niter: 2,
  });
  const most = Math.min(A.size(-2), A.size(-1));
  const rank = q ?? Math.min(DEFAULT_RANK, most);
  if (!(rank >= 0 && rank <= most))
    throw new RangeError(`${call}: 'q' must be from 0 to ${most}, received ${describe(q)}.`);
  if (!(niter >= 0))
    throw new RangeError(`${call}: 'niter' must not be negative, received ${describe(niter)}.`);
  return scope(() => approximate(center ? A.sub(A.mean(-2, true)) : A, rank, niter));
}

/** Options of {@link lu}. */
export interface LuOptions {
  /** Default true. */
  pivot?: boolean;
  /** Returns a status for each matrix too, instead of throwing. Default false. */
  getInfos?: boolean;
}

/** @deprecated Use `torch.linalg.luFactor`. */
export function lu(
  A: Tensor,
  ...args: Arguments<LuOptions & { out?: readonly Tensor[] | null }, ['pivot', 'getInfos', 'out']>
): Tensor[] {
  const { pivot, getInfos, out } = bindArguments<LuOptions & { out?: readonly Tensor[] | null }>(
    'torch.lu',
    args,
    { pivot: true, getInfos: false, out: null },
  );
  const count = getInfos ? 3 : 2;
  if (out && out.length !== count)
    throw new TypeError(`torch.lu: 'out' must be ${count} tensors, received ${describe(out)}.`);
  return scope(() => {
    const results = kernels._luWithInfo(A, pivot, !getInfos);
    if (out) return out.map((destination, i) => destination.resizeAs_(results[i]).copy_(results[i]));
    return getInfos ? results : results.slice(0, count);
  });
}
