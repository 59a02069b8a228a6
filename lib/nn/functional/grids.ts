// Sampling an image at arbitrary places, and the grids of places that affine maps give.
import { bindArguments, checkChoice, required, type Arguments } from '../../common/arguments';
import { describe, isArray } from '../../common/values';
import * as torch from '../../tensor';
import type { Tensor } from '../../tensor';
import { checkRank, checkShape } from './checks';

// Both are in the order of libtorch's codes for them.
const MODES = ['bilinear', 'nearest', 'bicubic'] as const;
const PADDING_MODES = ['zeros', 'border', 'reflection'] as const;

/** Options of {@link gridSample}. */
export interface GridSampleOptions {
  /** Places from -1 to 1: `[N, H, W, 2]` as (x, y), or `[N, D, H, W, 3]` as (x, y, z). */
  grid: Tensor;
  /** Default 'bilinear'. */
  mode?: (typeof MODES)[number];
  /** What lies outside the input. Default 'zeros'. */
  paddingMode?: (typeof PADDING_MODES)[number];
  /** Whether -1 and 1 are the centres of the corner pixels rather than their edges. Default false. */
  alignCorners?: boolean | null;
}

/** The values of `[N, C, H, W]` or `[N, C, D, H, W]` at the places of `grid`. */
export function gridSample(
  input: Tensor,
  ...args: Arguments<GridSampleOptions, ['grid', 'mode', 'paddingMode', 'alignCorners']>
): Tensor {
  const call = 'F.gridSample';
  const { grid, mode, paddingMode, alignCorners } = bindArguments<GridSampleOptions>(call, args, {
    grid: required,
    mode: 'bilinear',
    paddingMode: 'zeros',
    alignCorners: null,
  });
  checkRank(call, 'input', input, [4, 5]);
  return torch.gridSampler(
    input,
    grid,
    MODES.indexOf(checkChoice(call, 'mode', mode, MODES)),
    PADDING_MODES.indexOf(checkChoice(call, 'paddingMode', paddingMode, PADDING_MODES)),
    alignCorners ?? false,
  );
}

/** Options of {@link affineGrid}. */
export interface AffineGridOptions {
  /** The shape of the image to produce: `[N, C, H, W]` or `[N, C, D, H, W]`. */
  size: readonly number[];
  /** Give {@link gridSample} the same. Default false. */
  alignCorners?: boolean | null;
}

/** The grid for {@link gridSample} that applies the affine matrices `theta`, `[N, 2, 3]` or `[N, 3, 4]`. */
export function affineGrid(
  theta: Tensor,
  ...args: Arguments<AffineGridOptions, ['size', 'alignCorners']>
): Tensor {
  const call = 'F.affineGrid';
  const { size, alignCorners } = bindArguments<AffineGridOptions>(call, args, {
    size: required,
    alignCorners: null,
  });
  if (!isArray(size) || (size.length !== 4 && size.length !== 5) || size.some((length) => length <= 0)) {
    throw new RangeError(`${call}: 'size' must be 4 or 5 positive numbers, received ${describe(size)}.`);
  }
  checkShape(call, 'theta', theta, [size[0], size.length - 2, size.length - 1]);
  if (!theta.isFloatingPoint())
    throw new TypeError(`${call}: 'theta' must be floating point, received ${theta.dtype}.`);
  return torch.affineGridGenerator(theta, size, alignCorners ?? false);
}
