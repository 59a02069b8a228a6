// Transforms that turn, move, scale and shear an image.
import { bindArguments, checkChoice, required, type Arguments } from '../../common/arguments';
import { checkRange } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import * as F from '../../nn/functional';
import { scope, type Tensor } from '../../tensor';
import { around, checkBounds, perChannel, sizeOf, Transform, uniform, type Bounds } from './transform';
import { floatsOf, roundedLike } from './values';

type Point = readonly [x: number, y: number];

/** How a warped image is sampled. */
export interface WarpOptions {
  /** Default `'nearest'`. */
  interpolation?: 'nearest' | 'bilinear';
  /** The value, or one for each channel, of the area that the image has left. Default: black. */
  fill?: number | readonly number[] | null;
  /** The pixel that stays in place. Default: the middle. */
  center?: Point | null;
}

/** A shear, then a clockwise turn and a scaling about a centre, then a shift. Angles are in degrees. */
export interface AffineParams {
  angle?: number;
  translate?: Point;
  scale?: number;
  shear?: Point;
}

/** The rows of the matrix that leads from a place in the result to one in `image`, both from their middles. */
function inverseOf(image: Tensor, params: AffineParams, center: Point | null): number[][] {
  const { angle = 0, translate = [0, 0], scale = 1, shear = [0, 0] } = params;
  const [turn, shearX, shearY] = [angle, ...shear].map((degrees) => (degrees * Math.PI) / 180);
  const [a, c] = [Math.cos(turn - shearY), Math.sin(turn - shearY)].map((value) => value / Math.cos(shearY));
  const [b, d] = [-a * Math.tan(shearX) - Math.sin(turn), -c * Math.tan(shearX) + Math.cos(turn)];
  const pivot = center ? [center[0] - image.size(-1) / 2, center[1] - image.size(-2) / 2] : [0, 0];
  // The shear and the turn keep areas, so their inverse is their adjugate.
  return [
    [d, -b],
    [-c, a],
  ].map((row, i) => {
    const [x, y] = row.map((value) => value / scale);
    return [x, y, pivot[i] - x * (pivot[0] + translate[0]) - y * (pivot[1] + translate[1])];
  });
}

/** The height and width that hold all corners of `image` under `matrix`. */
function expandedSize(image: Tensor, matrix: number[][]): number[] {
  const [height, width] = sizeOf(image);
  const tidy = (value: number): number => Math.trunc(value * 1e4) / 1e4;
  const sides = matrix.map(([x, y, shift], i) => {
    const reach = (Math.abs(x) * width + Math.abs(y) * height) / 2;
    const middle = shift + (i === 0 ? width : height) / 2;
    return Math.ceil(tidy(middle + reach)) - Math.floor(tidy(middle - reach));
  });
  return sides.reverse();
}

/** `image`, warped by `params`. With `expand`, the result grows to hold all of it. */
export function warp(
  call: string,
  image: Tensor,
  params: AffineParams,
  options: Required<WarpOptions>,
  expand = false,
): Tensor {
  const matrix = inverseOf(image, params, options.center);
  const [height, width] = expand ? expandedSize(image, matrix) : sizeOf(image);
  const theta = matrix.map(([x, y, shift], i) =>
    [x * width, y * height, 2 * shift].map((value) => value / image.size(-1 - i)),
  );
  return scope(() => {
    const batch = floatsOf(image).reshape(-1, ...image.shape.slice(-3));
    const grid = F.affineGrid(batch.newTensor([theta]), [1, 1, height, width], false).expand([
      batch.size(0),
      -1,
      -1,
      -1,
    ]);
    const sample = (input: Tensor): Tensor =>
      F.gridSample(input, grid, options.interpolation, 'zeros', false);
    const result = sample(batch);
    if (options.fill !== null) {
      const fill = perChannel(call, 'fill', options.fill, batch);
      result
        .sub_(fill)
        .mul_(sample(batch.newOnes([batch.size(0), 1, ...sizeOf(image)])))
        .add_(fill);
    }
    return roundedLike(result, image).reshape([...image.shape.slice(0, -2), height, width]);
  });
}

/** Returns `options` if they can be warped with. */
export function checkWarp(call: string, options: Required<WarpOptions>): Required<WarpOptions> {
  const { interpolation, center } = options;
  checkChoice(call, 'interpolation', interpolation, ['nearest', 'bilinear']);
  if (center === null || (isArray(center) && center.length === 2 && center.every(Number.isFinite)))
    return options;
  throw new TypeError(`${call}: center must be [x, y], received ${describe(center)}.`);
}

/** Arguments of {@link RandomRotation}. */
export interface RandomRotationOptions extends WarpOptions {
  /** The angles, counter-clockwise. One number is the most in either direction. */
  degrees: number | Bounds;
  /** Makes the result large enough for all of the image. */
  expand?: boolean;
}

/** Turns an image by a random angle. */
export class RandomRotation extends Transform {
  private readonly degrees: Bounds;
  private readonly expand: boolean;
  private readonly options: Required<WarpOptions>;

  constructor(
    ...args: Arguments<RandomRotationOptions, ['degrees', 'interpolation', 'expand', 'center', 'fill']>
  ) {
    super();
    const call = 'RandomRotation';
    const defaults = {
      degrees: required,
      interpolation: 'nearest',
      expand: false,
      center: null,
      fill: 0,
    } as const;
    const { degrees, expand, ...options } = bindArguments<RandomRotationOptions>(call, args, defaults);
    this.degrees = around(call, 'degrees', degrees);
    this.expand = expand;
    this.options = checkWarp(call, options);
  }

  protected transform(image: Tensor): Tensor {
    const angle = uniform(this.degrees);
    // Quarter turns are exact, where sampling would fall between pixels.
    if (this.expand && !this.options.center && angle % 90 === 0) return image.rot90(angle / 90, [-2, -1]);
    return warp('RandomRotation', image, { angle: -angle }, this.options, this.expand);
  }
}

/** Arguments of {@link RandomAffine}. */
export interface RandomAffineOptions extends WarpOptions {
  /** The angles, clockwise. One number is the most in either direction. */
  degrees: number | Bounds;
  /** The most that the image moves, as shares of its width and its height. */
  translate?: Point | null;
  /** The factors of its size. */
  scale?: Bounds | null;
  /** The angles of a shear along x, as `degrees` takes them, or four numbers for both axes. */
  shear?: number | readonly number[] | null;
}

/** Turns, moves, scales and shears an image at random. */
export class RandomAffine extends Transform {
  private readonly degrees: Bounds;
  private readonly translate: number[];
  private readonly scale: Bounds | null;
  private readonly shear: Bounds[];
  private readonly options: Required<WarpOptions>;

  constructor(
    ...args: Arguments<
      RandomAffineOptions,
      ['degrees', 'translate', 'scale', 'shear', 'interpolation', 'fill', 'center']
    >
  ) {
    super();
    const call = 'RandomAffine';
    const { degrees, translate, scale, shear, ...options } = bindArguments<RandomAffineOptions>(call, args, {
      degrees: required,
      translate: null,
      scale: null,
      shear: null,
      interpolation: 'nearest',
      fill: 0,
      center: null,
    });
    const shears = isArray(shear) && shear.length === 4 ? [shear.slice(0, 2), shear.slice(2)] : [shear];
    this.degrees = around(call, 'degrees', degrees);
    this.translate =
      translate === null ? [] : [0, 1].map((axis) => checkRange(call, 'translate', translate[axis], 0, 1));
    this.scale = scale === null ? null : checkBounds(call, 'scale', scale, Number.EPSILON);
    this.shear = shear === null ? [] : shears.map((angles) => around(call, 'shear', angles));
    this.options = checkWarp(call, options);
  }

  protected transform(image: Tensor): Tensor {
    const angle = uniform(this.degrees);
    const reach = this.translate.map((share, axis) => share * image.size(-1 - axis));
    const [x = 0, y = 0] = reach.map((most) => Math.round(uniform([-most, most])));
    const scale = this.scale ? uniform(this.scale) : 1;
    const [shearX = 0, shearY = 0] = this.shear.map(uniform);
    return warp(
      'RandomAffine',
      image,
      { angle, translate: [x, y], scale, shear: [shearX, shearY] },
      this.options,
    );
  }
}
