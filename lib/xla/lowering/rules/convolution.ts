// Convolutions of any rank. A transposed one is the derivative of a plain one by its input, and the other way round.
import { widen } from '../promotion';
import type { Call, Rules } from '../rule';
import { range, without, type Shape } from '../shapes';
import { integer, integers, paddings } from '../syntax';
import type { Value } from '../value';
import { precisionOf } from './products';

interface Arguments
  extends
    Record<'input' | 'weight' | 'gradOutput', Value>,
    Record<'stride' | 'padding' | 'dilation', number[]> {
  bias: Value | null;
  transposed: boolean;
  groups: number;
}

/** PyTorch's options, with a number for each spatial axis. */
interface Geometry extends Pick<Arguments, 'stride' | 'padding' | 'dilation' | 'groups'> {
  precision: Call['precision'];
}

/** StableHLO's options. The padding after each axis is whatever gives the result its shape. */
interface Window {
  /** The parts that the first two axes play in the image, the kernel and the result. */
  roles: [string, string, string];
  strides: Shape;
  before: Shape;
  imageDilation?: Shape;
  kernelDilation: Shape;
  featureGroups?: number;
  batchGroups?: number;
}

function geometryOf({ input, stride, padding, dilation, groups }: Arguments, { precision }: Call): Geometry {
  const each = (sizes: number[]): number[] => range(2, input.rank).map((_, i) => sizes[i] ?? sizes[0]);
  return { stride: each(stride), padding: each(padding), dilation: each(dilation), groups, precision };
}

function convolve(image: Value, kernel: Value, shape: Shape, window: Window, { precision }: Geometry): Value {
  const { strides, before, kernelDilation, imageDilation = strides.map(() => 1) } = window;
  const after = strides.map((stride, i) => {
    const reach = (shape[i + 2] - 1) * stride + (kernel.shape[i + 2] - 1) * kernelDilation[i];
    return reach - (image.shape[i + 2] - 1) * imageDilation[i] - before[i];
  });
  const [left, right, result] = window.roles.map(
    (role) => `[${role}, ${range(0, strides.length).join(', ')}]`,
  );
  return image.builder.emit(
    'convolution',
    [image, image.like(kernel)],
    { dtype: image.dtype, shape },
    {
      dimension_numbers: `#stablehlo.conv<${left}x${right}->${result}>`,
      window_strides: integers(strides),
      padding: paddings(before, after),
      lhs_dilation: integers(imageDilation),
      rhs_dilation: integers(kernelDilation),
      feature_group_count: integer(window.featureGroups ?? 1),
      batch_group_count: integer(window.batchGroups ?? 1),
      ...precisionOf(image, precision),
    },
  );
}

function forward(input: Value, weight: Value, shape: Shape, geometry: Geometry): Value {
  const { stride: strides, padding: before, dilation: kernelDilation, groups: featureGroups } = geometry;
  const window: Window = { roles: ['b, f', 'o, i', 'b, f'], strides, before, kernelDilation, featureGroups };
  return convolve(input, weight, shape, window, geometry);
}

function inputGradient(grad: Value, weight: Value, shape: Shape, geometry: Geometry): Value {
  const { stride, padding, dilation, groups } = geometry;
  const [outputs, inputs, ...sizes] = weight.shape;
  const mirrored = weight
    .reshape([groups, outputs / groups, inputs, ...sizes])
    .transpose(1, 2)
    .reshape([groups * inputs, outputs / groups, ...sizes])
    .reverse(range(2, weight.rank));
  const window: Window = {
    roles: ['b, f', 'o, i', 'b, f'],
    strides: sizes.map(() => 1),
    before: sizes.map((size, i) => (size - 1) * dilation[i] - padding[i]),
    imageDilation: stride,
    kernelDilation: dilation,
    featureGroups: groups,
  };
  return convolve(grad, mirrored, shape, window, geometry);
}

/** The samples are summed over as if they were channels, with the gradient as the kernel. */
function weightGradient(input: Value, grad: Value, shape: Shape, geometry: Geometry): Value {
  const { stride: kernelDilation, padding: before, dilation: strides, groups: batchGroups } = geometry;
  const window: Window = { roles: ['f, b', 'i, o', 'f, b'], strides, before, kernelDilation, batchGroups };
  return convolve(input, grad, shape, window, geometry);
}

export const convolution: Rules<Arguments> = {
  convolution(args, call) {
    call.implied('outputPadding');
    const { input, weight, bias, transposed } = args;
    const { shape } = call.result;
    const output = (transposed ? inputGradient : forward)(input, weight, shape, geometryOf(args, call));
    return bias ? widen(output).add(bias.expand(shape, [1])) : output;
  },
  convolution_backward(args, call) {
    call.implied('outputPadding', 'biasSizes', 'outputMask');
    const { gradOutput: grad, input, weight, transposed } = args;
    const geometry = geometryOf(args, call);
    const [wide, narrow] = transposed ? [grad, input] : [input, grad];
    return [
      (transposed ? forward : inputGradient)(grad, weight, input.shape, geometry),
      weightGradient(wide, narrow, weight.shape, geometry),
      widen(grad).sum(without(grad.axes(), [1])),
    ];
  },
};
