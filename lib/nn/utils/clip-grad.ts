// Gradient clipping, with one foreach kernel for all the gradients of a device and dtype.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import * as torch from '../../tensor';
import { checkTensor, gradientOf, kernels, noGrad, scope, Tensor } from '../../tensor';

/** One tensor, or any collection of them, such as `module.parameters()`. */
export type Tensors = Tensor | Iterable<Tensor>;

/** How a norm over several tensors is taken. */
export interface NormOptions {
  /** The order of the norm; `Infinity` or `'inf'` for the largest magnitude. Default 2. */
  normType?: number | 'inf';
  /** Throws if the norm is NaN or infinite. The check waits for the device. */
  errorIfNonfinite?: boolean;
  /** Accepted as in PyTorch. The foreach kernels are always used, and themselves fall back where they must. */
  foreach?: boolean | null;
}

type Foreach = Pick<NormOptions, 'foreach'>;
type KnownNorm = Foreach & { maxNorm: number; totalNorm: Tensor };
type ByValue = Foreach & { clipValue: number };
type NormOrder = ['normType', 'errorIfNonfinite', 'foreach'];

const NORM = { normType: 2, errorIfNonfinite: false, foreach: null };

/** `tensors` as an array. `call` opens the message of an error. */
export function listTensors(call: string, tensors: Tensors): Tensor[] {
  if (tensors instanceof Tensor) return [tensors];
  const list = typeof tensors?.[Symbol.iterator] === 'function' ? [...tensors] : null;
  if (list?.every((item) => item instanceof Tensor)) return list;
  throw new TypeError(
    `${call}: expected tensors, such as module.parameters(), received ${describe(tensors)}.`,
  );
}

function gradientsOf(call: string, parameters: Tensors): Tensor[] {
  return listTensors(call, parameters).flatMap((parameter) => gradientOf(parameter) ?? []);
}

function groupByKind(tensors: readonly Tensor[]): Tensor[][] {
  const groups: Record<string, Tensor[]> = {};
  for (const tensor of tensors) (groups[`${tensor.device} ${tensor.dtype}`] ??= []).push(tensor);
  return Object.values(groups);
}

function totalNormOf(
  call: string,
  groups: Tensor[][],
  { normType, errorIfNonfinite }: Required<NormOptions>,
): Tensor {
  if (groups.length === 0) return torch.zeros([]);
  const order = normType === 'inf' ? Infinity : normType;
  const { device } = groups[0][0];
  const norms = groups.map((group) => torch.stack(kernels._foreachNorm(group, order)).to(device));
  const total = torch.linalg.vectorNorm(norms.length === 1 ? norms[0] : torch.cat(norms), order);
  if (errorIfNonfinite && !total.isfinite().item()) {
    throw new RangeError(
      `${call}: the norm of order ${order} is ${Number(total.item())}, so nothing was clipped.`,
    );
  }
  return total;
}

function scaleDown(groups: Tensor[][], maxNorm: number, totalNorm: Tensor): void {
  const factor = totalNorm.add(1e-6).reciprocal_().mul_(maxNorm).clampMax_(1);
  for (const group of groups) kernels._foreachMul_(group, factor.to(group[0].device));
}

/** The norm of `tensors`, as if they were one vector. */
export function getTotalNorm(tensors: Tensors, ...args: Arguments<NormOptions, NormOrder>): Tensor {
  const call = 'getTotalNorm';
  const options = bindArguments<NormOptions>(call, args, NORM);
  return noGrad(() => scope(() => totalNormOf(call, groupByKind(listTensors(call, tensors)), options)));
}

/** Scales the gradients, whose norm is known to be `totalNorm`, so that it is at most `maxNorm`. */
export function clipGradsWithNorm_(
  parameters: Tensors,
  ...args: Arguments<KnownNorm, ['maxNorm', 'totalNorm', 'foreach']>
): void {
  const call = 'clipGradsWithNorm_';
  const { maxNorm, totalNorm } = bindArguments<KnownNorm>(call, args, {
    maxNorm: required,
    totalNorm: required,
    foreach: null,
  });
  checkTensor(call, 'totalNorm', totalNorm);
  noGrad(() => scope(() => scaleDown(groupByKind(gradientsOf(call, parameters)), maxNorm, totalNorm)));
}

/** Scales the gradients so that their joint norm is at most `maxNorm`, and returns the norm that they had. */
export function clipGradNorm_(
  parameters: Tensors,
  ...args: Arguments<NormOptions & { maxNorm: number }, ['maxNorm', ...NormOrder]>
): Tensor {
  const call = 'clipGradNorm_';
  const options = bindArguments<NormOptions & { maxNorm: number }>(call, args, {
    maxNorm: required,
    ...NORM,
  });
  return noGrad(() =>
    scope(() => {
      const groups = groupByKind(gradientsOf(call, parameters));
      const total = totalNormOf(call, groups, options);
      scaleDown(groups, options.maxNorm, total);
      return total;
    }),
  );
}

/** Clamps every element of the gradients to `[−clipValue, clipValue]`. */
export function clipGradValue_(
  parameters: Tensors,
  ...args: Arguments<ByValue, ['clipValue', 'foreach']>
): void {
  const { clipValue } = bindArguments<ByValue>('clipGradValue_', args, {
    clipValue: required,
    foreach: null,
  });
  noGrad(() =>
    scope(() => {
      for (const group of groupByKind(gradientsOf('clipGradValue_', parameters))) {
        kernels._foreachClampMin_(group, -clipValue);
        kernels._foreachClampMax_(group, clipValue);
      }
    }),
  );
}
