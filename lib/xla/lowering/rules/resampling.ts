// Adaptive average pooling and upsampling. Each is linear along every axis apart, so it is a product with one matrix
// for each axis, and its derivative is the product with the transposes.
import { widen } from '../promotion';
import type { Call, Rules } from '../rule';
import { range } from '../shapes';
import type { Value } from '../value';
import { matmul } from './products';

interface Arguments extends Partial<Record<'scales' | 'scalesD' | 'scalesH' | 'scalesW', Value | null>> {
  self: Value;
  gradOutput: Value;
  alignCorners?: boolean;
}

/** One axis of a resampling. */
interface Axis {
  inputs: number;
  outputs: number;
  /** How far apart the outputs are, in inputs. */
  spacing: number;
  alignCorners: boolean;
}

/** The inputs that `output` is made of, each with its weight. One that is outside the axis stands for its end. */
type Filter = (output: number, axis: Axis) => [input: number, weight: number][];

const average: Filter = (output, { inputs, outputs }) => {
  const window = range(Math.floor((output * inputs) / outputs), Math.ceil(((output + 1) * inputs) / outputs));
  return window.map((input) => [input, 1 / window.length]);
};

const nearest: Filter = (output, { spacing }) => [
  [Math.floor(Math.fround(output * Math.fround(spacing))), 1],
];

/** Where `nearest` keeps or doubles a size, only some of libtorch's kernels heed the scale, by rank and layout. */
function isAmbiguous(axis: Axis): boolean {
  const ratio = axis.outputs / axis.inputs;
  if (ratio !== 1 && ratio !== 2) return false;
  return range(0, axis.outputs).some((output) => nearest(output, axis)[0][0] !== Math.floor(output / ratio));
}

const nearestExact: Filter = (output, { spacing }) => [
  [Math.floor(Math.fround((output + 0.5) * Math.fround(spacing))), 1],
];

function centreOf(output: number, { inputs, outputs, spacing, alignCorners }: Axis): number {
  return alignCorners ? (output * (inputs - 1)) / Math.max(outputs - 1, 1) : (output + 0.5) * spacing - 0.5;
}

const linear: Filter = (output, axis) => {
  const centre = axis.inputs === axis.outputs ? output : centreOf(output, axis);
  return [Math.floor(centre), Math.floor(centre) + 1].map((input) => [input, 1 - Math.abs(input - centre)]);
};

/** Keys's cubic convolution, with the slope that PyTorch gives it. */
const cubic: Filter = (output, axis) => {
  const slope = -0.75;
  const weigh = (x: number): number =>
    x <= 1 ? ((slope + 2) * x - (slope + 3)) * x * x + 1 : slope * (((x - 5) * x + 8) * x - 4);
  const centre = centreOf(output, axis);
  return range(Math.floor(centre) - 1, Math.floor(centre) + 3).map((input) => [
    input,
    weigh(Math.abs(input - centre)),
  ]);
};

/** The weight of each input, in rows, for each output. */
function matrixOf(filter: Filter, axis: Axis, { builder, dtype }: Value): Value {
  const { inputs, outputs } = axis;
  const weights = new Array<number>(inputs * outputs).fill(0);
  for (const output of range(0, outputs)) {
    for (const [input, weight] of filter(output, axis))
      weights[Math.min(Math.max(input, 0), inputs - 1) * outputs + output] += weight;
  }
  return builder.constant(weights, { dtype, shape: [inputs, outputs] });
}

function resample(
  x: Value,
  filter: Filter,
  rank: number,
  isBackward: boolean,
  args: Arguments,
  call: Call,
): Value {
  call.implied('self', 'inputSize', 'outputSize');
  const scales = [args.scalesD, args.scalesH, args.scalesW ?? args.scales];
  const alignCorners = args.alignCorners ?? false;
  return range(-rank, 0).reduce(
    (partial, dim) => {
      const sizes = [x.shape.at(dim)!, call.result.shape.at(dim)!];
      const [inputs, outputs] = isBackward ? sizes.toReversed() : sizes;
      const scale = scales.at(dim);
      const spacing = scale ? 1 / call.fixed(scale) : inputs / outputs;
      const axis = { inputs, outputs, spacing, alignCorners };
      if (filter === nearest && isAmbiguous(axis))
        call.refuse(
          `with a fractional scale that takes a size of ${inputs} to ${outputs}. Give the size itself`,
        );
      const matrix = matrixOf(filter, axis, partial);
      const last = partial.transpose(dim, -1);
      const rows = last.reshape([last.count / sizes[0], sizes[0]]);
      const product = matmul(rows, isBackward ? matrix.transpose() : matrix, 'highest');
      return product.reshape(last.shape.with(-1, sizes[1])).transpose(dim, -1);
    },
    x.isFloat ? widen(x) : call.refuse(`with the dtype ${x.dtype}`),
  );
}

/** The filter of each operator, and how many axes it resamples. */
const OPERATORS: Record<string, [Filter, number]> = {
  _adaptive_avg_pool2d: [average, 2],
  _adaptive_avg_pool3d: [average, 3],
  upsample_nearest1d: [nearest, 1],
  upsample_nearest2d: [nearest, 2],
  upsample_nearest3d: [nearest, 3],
  _upsample_nearest_exact1d: [nearestExact, 1],
  _upsample_nearest_exact2d: [nearestExact, 2],
  _upsample_nearest_exact3d: [nearestExact, 3],
  upsample_linear1d: [linear, 1],
  upsample_bilinear2d: [linear, 2],
  upsample_trilinear3d: [linear, 3],
  upsample_bicubic2d: [cubic, 2],
};

export const resampling: Rules<Arguments> = {};
for (const [name, [filter, rank]] of Object.entries(OPERATORS)) {
  resampling[name] = (args, call) => resample(args.self, filter, rank, false, args, call);
  resampling[`${name}_backward`] = (args, call) => resample(args.gradOutput, filter, rank, true, args, call);
}
