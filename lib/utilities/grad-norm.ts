// The norms of a module's gradients, for logging.
import { bindArguments, required, type Arguments } from '../common/arguments';
import { checkRange } from '../common/ranges';
import type { Metrics } from '../core';
import type { Module } from '../nn';
import { checkModule } from '../nn/members';
import { shardedPlacementOf } from '../strategies/sharding';
import { gradientOf, linalg, noGrad, scope, stack, type Tensor } from '../tensor';

/** The arguments of {@link gradNorm}. */
export interface GradNormOptions {
  /** The order of the norms: above 0, or `'inf'` for the largest magnitude. */
  normType: number | 'inf';
  /** What stands before each parameter's name, where loggers start a group. Default: `'/'`. */
  groupSeparator?: string;
}

/** They are read together, so that the host waits for a device once. */
function wholeNorms(parameters: readonly Tensor[], order: number): Map<Tensor, number> {
  const norms = parameters.flatMap((parameter) => {
    const gradient = gradientOf(parameter);
    const dense = gradient?.isSparse ? gradient.toDense() : gradient;
    return dense ? [{ parameter, norm: linalg.vectorNorm(dense, order).double() }] : [];
  });
  if (norms.length === 0) return new Map();
  const values = stack(norms.map(({ norm }) => norm.to(norms[0].norm.device))).tolist<number[]>();
  return new Map(norms.map(({ parameter }, i) => [parameter, values[i]]));
}

/**
 * The norm of each gradient under `grad_2.0_norm/<name>`, and of all together under `grad_2.0_norm_total`.
 * Under a sharded strategy every rank must call it.
 *
 * @example
 * onBeforeOptimizerStep() { this.logDict(gradNorm(this, 2)); }
 */
export function gradNorm(
  module: Module,
  ...args: Arguments<GradNormOptions, ['normType', 'groupSeparator']>
): Metrics {
  const call = 'gradNorm';
  const { normType, groupSeparator } = bindArguments<GradNormOptions>(call, args, {
    normType: required,
    groupSeparator: '/',
  });
  checkModule(call, module);
  const order = normType === 'inf' ? Infinity : checkRange(call, 'normType', normType, Number.EPSILON);
  const parameters = module.parameters();
  const norms =
    shardedPlacementOf(module)?.gradientNorms(parameters, order) ??
    noGrad(() => scope(() => wholeNorms(parameters, order)));
  if (norms.size === 0) return {};

  const prefix = `grad_${order === Infinity ? 'inf' : Number.isInteger(order) ? order.toFixed(1) : order}_norm`;
  const values = [...norms.values()];
  const total =
    order === Infinity
      ? values.reduce((a, b) => Math.max(a, b))
      : values.reduce((sum, norm) => sum + norm ** order, 0) ** (1 / order);
  const entries = module
    .namedParameters()
    .flatMap(([name, parameter]) =>
      norms.has(parameter) ? [[prefix + groupSeparator + name, norms.get(parameter)!] as const] : [],
    );
  return { ...Object.fromEntries(entries), [`${prefix}_total`]: total };
}
