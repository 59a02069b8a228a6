// Resizing the spatial dimensions of signals, images and volumes.
import { bindArguments, checkChoice, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import * as torch from '../../tensor';
import { kernels, type Tensor } from '../../tensor';
import { checkRank, perDimension, type Size } from './checks';

type Sizes = readonly number[] | null;
type Resize = (input: Tensor, size: Sizes, scales: Sizes) => Tensor;
type Blend = (input: Tensor, size: Sizes, alignCorners: boolean, scales: Sizes) => Tensor;

/** The modes that copy or average whole pixels, with a kernel for 1, 2 and 3 spatial dimensions. */
const resizers = {
  nearest: [kernels.upsampleNearest1d, kernels.upsampleNearest2d, kernels.upsampleNearest3d],
  'nearest-exact': [
    kernels._upsampleNearestExact1d,
    kernels._upsampleNearestExact2d,
    kernels._upsampleNearestExact3d,
  ],
  area: [torch.adaptiveAvgPool1d, kernels.adaptiveAvgPool2d, kernels.adaptiveAvgPool3d].map(
    (pool): Resize =>
      (input, size) =>
        pool(input, size ?? []),
  ),
} satisfies Record<string, Resize[]>;

interface Blender {
  dimensions: number;
  plain?: Blend;
  antialiased?: Blend;
}

/** The modes that blend neighbouring pixels. */
const blenders = {
  linear: { dimensions: 1, plain: kernels.upsampleLinear1d },
  bilinear: { dimensions: 2, plain: kernels.upsampleBilinear2d, antialiased: kernels._upsampleBilinear2dAa },
  bicubic: { dimensions: 2, plain: kernels.upsampleBicubic2d, antialiased: kernels._upsampleBicubic2dAa },
  lanczos: { dimensions: 2, antialiased: kernels._upsampleLanczos2dAa },
  trilinear: { dimensions: 3, plain: kernels.upsampleTrilinear3d },
} satisfies Record<string, Blender>;

/** How {@link interpolate} computes a new pixel. */
export type InterpolationMode = keyof typeof resizers | keyof typeof blenders;

const MODES = Object.keys({ ...resizers, ...blenders }) as InterpolationMode[];

/** The size to resize to: give one of the two. */
export interface ResizeOptions {
  /** The spatial size of the result. */
  size?: Size | null;
  /** What the spatial size is multiplied by. */
  scaleFactor?: Size | null;
}

/** Options of {@link upsample}. */
export interface UpsampleOptions extends ResizeOptions {
  /** Default 'nearest'. */
  mode?: InterpolationMode;
  /** Aligns the centres of the corner pixels rather than their edges, in modes that blend. Default false. */
  alignCorners?: boolean | null;
}

/** Options of {@link interpolate}. */
export interface InterpolateOptions extends UpsampleOptions {
  /** Samples by the ratio of the rounded sizes rather than by `scaleFactor`. Default false. */
  recomputeScaleFactor?: boolean | null;
  /** Filters while shrinking, as Pillow does: for 'bilinear', 'bicubic' and 'lanczos'. Default false. */
  antialias?: boolean;
}

const defaults: Required<InterpolateOptions> = {
  size: null,
  scaleFactor: null,
  mode: 'nearest',
  alignCorners: null,
  recomputeScaleFactor: null,
  antialias: false,
};

function resolveTarget(
  call: string,
  input: Tensor,
  options: Required<InterpolateOptions>,
): [size: Sizes, scales: Sizes] {
  const { size, scaleFactor, recomputeScaleFactor } = options;
  const dimensions = input.dim() - 2;
  if (size !== null && scaleFactor === null) {
    if (recomputeScaleFactor)
      throw new TypeError(`${call}: 'recomputeScaleFactor' needs 'scaleFactor', not 'size'.`);
    return [perDimension(call, 'size', size, dimensions), null];
  }
  if (size !== null || scaleFactor === null)
    throw new TypeError(`${call}: give exactly one of 'size' and 'scaleFactor'.`);
  const scales = perDimension(call, 'scaleFactor', scaleFactor, dimensions);
  if (!recomputeScaleFactor && options.mode !== 'area') return [null, scales];
  return [scales.map((scale, d) => Math.trunc(input.size(d + 2) * scale)), null];
}

function resize(call: string, input: Tensor, options: Required<InterpolateOptions>): Tensor {
  checkRank(call, 'input', input, [3, 4, 5]);
  const { alignCorners, antialias } = options;
  const mode = checkChoice(call, 'mode', options.mode, MODES);
  const [size, scales] = resolveTarget(call, input, options);
  const refuse = (what: string) => new TypeError(`${call}: the mode '${mode}' ${what}.`);

  if (mode === 'nearest' || mode === 'nearest-exact' || mode === 'area') {
    if (alignCorners !== null) throw refuse("does not take 'alignCorners'");
    if (antialias) throw refuse("does not take 'antialias'");
    const kernel: Resize = resizers[mode][input.dim() - 3];
    return kernel(input, size, scales);
  }
  const { dimensions, plain, antialiased }: Blender = blenders[mode];
  if (input.dim() !== dimensions + 2) {
    throw refuse(`needs an input of ${dimensions + 2} dimensions, received shape ${describe(input.shape)}`);
  }
  if (mode === 'lanczos' && alignCorners) throw refuse("does not take 'alignCorners'");
  const kernel = antialias ? antialiased : plain;
  if (!kernel) throw refuse(antialias ? "does not take 'antialias'" : "needs 'antialias: true'");
  return kernel(input, size, alignCorners ?? false, scales);
}

/** Resizes `[N, C, L]`, `[N, C, H, W]` or `[N, C, D, H, W]` to `size`, or by `scaleFactor`. */
export function interpolate(
  input: Tensor,
  ...args: Arguments<
    InterpolateOptions,
    ['size', 'scaleFactor', 'mode', 'alignCorners', 'recomputeScaleFactor', 'antialias']
  >
): Tensor {
  return resize('F.interpolate', input, bindArguments<InterpolateOptions>('F.interpolate', args, defaults));
}

/** @deprecated Use {@link interpolate}. */
export function upsample(
  input: Tensor,
  ...args: Arguments<UpsampleOptions, ['size', 'scaleFactor', 'mode', 'alignCorners']>
): Tensor {
  return resize('F.upsample', input, bindArguments<InterpolateOptions>('F.upsample', args, defaults));
}

type ResizeArguments = Arguments<ResizeOptions, ['size', 'scaleFactor']>;

function bindResize(call: string, args: ResizeArguments): Required<InterpolateOptions> {
  return { ...defaults, ...bindArguments<ResizeOptions>(call, args, { size: null, scaleFactor: null }) };
}

/** @deprecated Use {@link interpolate}. */
export function upsampleNearest(input: Tensor, ...args: ResizeArguments): Tensor {
  return resize('F.upsampleNearest', input, bindResize('F.upsampleNearest', args));
}

/** @deprecated Use {@link interpolate} with `{ mode: 'bilinear', alignCorners: true }`. */
export function upsampleBilinear(input: Tensor, ...args: ResizeArguments): Tensor {
  const call = 'F.upsampleBilinear';
  return resize(call, input, { ...bindResize(call, args), mode: 'bilinear', alignCorners: true });
}
