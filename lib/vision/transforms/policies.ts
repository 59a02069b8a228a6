// Augmentation policies, which draw from one table of operations.
import { bindArguments, type Arguments } from '../../common/arguments';
import { checkWhole } from '../../common/ranges';
import { linspace, scope, type Tensor } from '../../tensor';
import { checkWarp, warp, type AffineParams, type WarpOptions } from './affine';
import { filter } from './blur';
import { adjustBrightness, adjustContrast, adjustSaturation, blend } from './color';
import { sizeOf, Transform, uniform, upTo } from './transform';
import { floatsOf, rescale, whiteOf } from './values';

/** What a policy's operations do at their strongest. */
interface Limits {
  shear: number;
  translate: (side: number) => number;
  degrees: number;
  bitsLost: number;
  /** The most that a factor of colour differs from 1. */
  color: number;
}

/** Options of the policies. */
export interface PolicyOptions extends Omit<WarpOptions, 'center'> {
  /** The number of steps from the weakest to the strongest. Default 31. */
  numMagnitudeBins?: number;
}

/** What an operation is given. */
interface OperationArgs {
  image: Tensor;
  limits: Limits;
  /** The amount at the chosen magnitude, given those at the lowest and the highest. It carries the drawn sign. */
  between: (weakest: number, strongest: number) => number;
  move: (params: AffineParams, center?: [number, number]) => Tensor;
}

const slant = ({ between, limits }: OperationArgs): number =>
  (Math.atan(between(0, limits.shear)) * 180) / Math.PI;
const shift = ({ image, between, limits }: OperationArgs, dim: number): number =>
  Math.trunc(between(0, limits.translate(image.size(dim))));
const factor = ({ between, limits }: OperationArgs): number => 1 + between(0, limits.color);

function sharpen(image: Tensor, amount: number): Tensor {
  const [height, width] = sizeOf(image);
  if (height < 3 || width < 3) return image;
  const inside = (whole: Tensor): Tensor => whole.narrow(-2, 1, height - 2).narrow(-1, 1, width - 2);
  const smooth = filter(
    image,
    [
      [1, 1, 1],
      [1, 5, 1],
      [1, 1, 1],
    ].map((row) => row.map((weight) => weight / 13)),
  );
  const result = image.clone();
  inside(result).copy_(blend(inside(image), inside(smooth), amount));
  return result;
}

function posterize(image: Tensor, bits: number): Tensor {
  const levels = 2 ** bits;
  if (image.isFloatingPoint())
    return image
      .mul(levels)
      .floor_()
      .clamp_(0, levels - 1)
      .div_(levels);
  return image.bitwiseAnd(256 - 256 / levels);
}

/** Stretches each channel over the whole range. */
function autocontrast(image: Tensor): Tensor {
  const floats = floatsOf(image);
  const lowest = floats.amin([-2, -1], true);
  const step = floats
    .amax([-2, -1], true)
    .sub(lowest)
    .mul_(1 / whiteOf(image));
  return floats.sub(lowest).div_(step).clamp_(0, whiteOf(image)).where(step.gt(0), floats).to(image.dtype);
}

/** Gives each level of a channel an equal share of the pixels, not counting those of its highest level. */
function equalize(image: Tensor): Tensor {
  const levels = rescale(image, 'uint8').flatten(-2).long();
  const counts = levels
    .newZeros([...levels.shape.slice(0, -1), 256])
    .scatterAdd_(-1, levels, levels.newOnes(levels.shape));
  const below = counts.cumsum(-1).sub_(counts);
  const step = below.gather(-1, levels.amax([-1], true)).floorDivide(255);
  const table = below.add(step.floorDivide(2)).floorDivide(step.clampMin(1)).clamp_(0, 255);
  return rescale(
    table.gather(-1, levels).where(step.gt(0), levels).to('uint8').view(image.shape),
    image.dtype,
  );
}

/** In torchvision's order, which decides what a seed draws. */
const OPERATIONS: { takes?: 'strength' | 'direction'; apply: (args: OperationArgs) => Tensor }[] = [
  { apply: ({ image }) => image },
  { takes: 'direction', apply: (args) => args.move({ shear: [slant(args), 0] }, [0, 0]) },
  { takes: 'direction', apply: (args) => args.move({ shear: [0, slant(args)] }, [0, 0]) },
  { takes: 'direction', apply: (args) => args.move({ translate: [shift(args, -1), 0] }) },
  { takes: 'direction', apply: (args) => args.move({ translate: [0, shift(args, -2)] }) },
  { takes: 'direction', apply: (args) => args.move({ angle: -args.between(0, args.limits.degrees) }) },
  { takes: 'direction', apply: (args) => adjustBrightness(args.image, factor(args)) },
  { takes: 'direction', apply: (args) => adjustSaturation(args.image, factor(args)) },
  { takes: 'direction', apply: (args) => adjustContrast(args.image, factor(args)) },
  { takes: 'direction', apply: (args) => sharpen(args.image, factor(args)) },
  {
    takes: 'strength',
    apply: ({ image, between, limits }) => posterize(image, Math.round(between(8, 8 - limits.bitsLost))),
  },
  {
    takes: 'strength',
    apply: ({ image, between }) =>
      image.where(image.lt(whiteOf(image) * between(1, 0)), image.neg().add_(whiteOf(image))),
  },
  { apply: ({ image }) => autocontrast(image) },
  { apply: ({ image }) => equalize(image) },
];

const MAX_BINS = 2 ** 16;

/** The base of the policies. */
abstract class Policy extends Transform {
  /** @internal */
  protected readonly bins: number;
  private readonly options: Required<WarpOptions>;

  constructor({ numMagnitudeBins, interpolation, fill }: Required<PolicyOptions>) {
    super();
    this.bins = checkWhole(new.target.name, 'numMagnitudeBins', numMagnitudeBins, 2, MAX_BINS);
    this.options = checkWarp(new.target.name, { interpolation, fill, center: null });
  }

  /** @internal Draws an operation, and applies it at the step that `magnitude` gives. */
  protected applyOne(image: Tensor, limits: Limits, magnitude: () => number): Tensor {
    const { takes, apply } = OPERATIONS[upTo(OPERATIONS.length - 1)];
    const step = takes ? magnitude() : 0;
    const sign = takes === 'direction' && uniform([0, 1]) <= 0.5 ? -1 : 1;
    // The steps are rounded as torchvision's are, which decides the side of a threshold that a pixel falls on.
    const between: OperationArgs['between'] = (weakest, strongest) =>
      sign * linspace(weakest, strongest, this.bins, { dtype: 'float32' }).get(step).item();
    const move: OperationArgs['move'] = (params, center) =>
      warp(this.constructor.name, image, params, { ...this.options, center: center ?? null });
    return scope(() => apply({ image, limits, between, move }));
  }
}

const POLICY_DEFAULTS = { numMagnitudeBins: 31, interpolation: 'nearest', fill: null } as const;
const MODERATE: Limits = {
  shear: 0.3,
  translate: (side) => (150 / 331) * side,
  degrees: 30,
  bitsLost: 4,
  color: 0.9,
};
const WIDE: Limits = { shear: 0.99, translate: () => 32, degrees: 135, bitsLost: 6, color: 0.99 };

/** Arguments of {@link RandAugment}. */
export interface RandAugmentOptions extends PolicyOptions {
  /** The operations for each image. Default 2. */
  numOps?: number;
  /** Their step, under `numMagnitudeBins`. Default 9. */
  magnitude?: number;
}

/** Applies a few random operations of one strength (Cubuk et al., 2020). */
export class RandAugment extends Policy {
  private readonly numOps: number;
  private readonly magnitude: number;

  constructor(
    ...args: Arguments<
      RandAugmentOptions,
      ['numOps', 'magnitude', 'numMagnitudeBins', 'interpolation', 'fill']
    >
  ) {
    const call = 'RandAugment';
    const options = bindArguments<RandAugmentOptions>(call, args, {
      numOps: 2,
      magnitude: 9,
      ...POLICY_DEFAULTS,
    });
    super(options);
    this.numOps = checkWhole(call, 'numOps', options.numOps);
    this.magnitude = checkWhole(call, 'magnitude', options.magnitude, 0, this.bins - 1);
  }

  protected transform(image: Tensor): Tensor {
    return scope(() => {
      let result = image;
      for (let i = 0; i < this.numOps; i++) result = this.applyOne(result, MODERATE, () => this.magnitude);
      return result;
    });
  }
}

/** Applies one random operation of a random strength (Müller and Hutter, 2021). */
export class TrivialAugmentWide extends Policy {
  constructor(...args: Arguments<PolicyOptions, ['numMagnitudeBins', 'interpolation', 'fill']>) {
    super(bindArguments<PolicyOptions>('TrivialAugmentWide', args, POLICY_DEFAULTS));
  }

  protected transform(image: Tensor): Tensor {
    return this.applyOne(image, WIDE, () => upTo(this.bins - 1));
  }
}
