// `clipGradients`, which works on true gradients whatever the precision, and on all ranks' parts of them.
import { bindArguments } from '../common/arguments';
import { checkRange } from '../common/ranges';
import type { Optimizer } from '../optim';
import { NativeAMPPlugin } from '../plugins';
import type { Tensor } from '../tensor';
import type { Placements } from './placements';

/** Options of `clipGradients`. Give either `clipVal` or `maxNorm`. */
export interface ClipGradientsOptions {
  /** Clamps every element to `[−clipVal, clipVal]`. */
  clipVal?: number | null;
  /** Scales the gradients so that their joint norm is at most this. */
  maxNorm?: number | null;
  /** The order of that norm. Default: 2. */
  normType?: number | 'inf';
  /** Throws if the norm is NaN or infinite. Default: true, except under a gradient scaler, which skips that step. */
  errorIfNonfinite?: boolean;
}

/** Clips the gradients of an optimizer's parameters. By norm, it gives the norm that they had. */
export function clipGradients(
  placements: Placements,
  optimizer: Optimizer,
  args: readonly unknown[],
): Tensor | undefined {
  const call = 'Fabric.clipGradients';
  const precision = placements.strategy.precisionPlugin;
  const { clipVal, maxNorm, ...norm } = bindArguments<ClipGradientsOptions>(call, args, {
    clipVal: null,
    maxNorm: null,
    normType: 2,
    errorIfNonfinite: !(precision instanceof NativeAMPPlugin && precision.scaler),
  });
  if ((clipVal === null) === (maxNorm === null))
    throw new TypeError(`${call}: give one of clipVal and maxNorm, as in { maxNorm: 1 }.`);
  const limit = checkRange(call, clipVal === null ? 'maxNorm' : 'clipVal', clipVal ?? maxNorm);
  if (norm.normType !== 'inf') checkRange(call, 'normType', norm.normType, Number.EPSILON);

  const placement = placements.of(optimizer);
  placement.unscaleGradients(optimizer, precision);
  if (clipVal === null) return placement.clipGradientNorm(optimizer, limit, norm);
  placement.clipGradients(optimizer, limit, 'value');
}
