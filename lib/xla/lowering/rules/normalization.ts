// Batch, layer, group and weight normalization, with their derivatives.
import { widened } from '../promotion';
import { range, without } from '../shapes';
import type { Value } from '../value';

type Tensors = 'input' | 'gradOut' | 'mean' | 'rstd' | 'saveMean' | 'saveInvstd';
type Weights = 'v' | 'g' | 'gradW' | 'savedV' | 'savedG' | 'savedNorms';

interface Arguments
  extends
    Record<Tensors | Weights | 'eps' | 'momentum', Value>,
    Record<'weight' | 'bias' | 'runningMean' | 'runningVar', Value | null>,
    Record<'training' | 'train', boolean> {
  normalizedShape: number[];
  group: number;
}

function momentsOf(x: Value, axes: number[]): { mean: Value; variance: Value } {
  const mean = x.mean(axes);
  return { mean, variance: x.sub(mean).square().mean(axes) };
}

function affine(x: Value, weight: Value | null, bias: Value | null = null): Value {
  const scaled = x.mul(weight ?? 1);
  return bias ? scaled.add(bias) : scaled;
}

/** The gradient of the input of a normalization along `axes`, from that of its `normal` output. */
function denormalize(grad: Value, normal: Value, rstd: Value, axes: number[]): Value {
  return grad
    .sub(grad.mean(axes))
    .sub(normal.mul(grad.mul(normal).mean(axes)))
    .mul(rstd);
}

/** `vector`, which has a number for each channel of `x`, in a shape that broadcasts to that. */
function perChannel<Vector extends Value | null>(vector: Vector, x: Value): Vector {
  return (vector && vector.reshape(x.shape.map((size, axis) => (axis === 1 ? size : 1)))) as Vector;
}

const allBut = (x: Value, axis: number): number[] => without(x.axes(), [axis]);
const lastAxes = (x: Value, { length }: number[]): number[] => range(x.rank - length, x.rank);
const inGroups = (x: Value, groups: number): Value =>
  x.reshape([x.shape[0], groups, x.countAlong(allBut(x, 0)) / groups]);

function moved(running: Value, latest: Value, momentum: Value): Value {
  return latest
    .flatten()
    .mul(momentum)
    .add(running.mul(momentum.rsub(1)));
}

export const normalization = widened<Arguments>({
  native_batch_norm({ input, weight, bias, runningMean, runningVar, training, momentum, eps }, call) {
    const axes = allBut(input, 1);
    const { mean, variance } = training
      ? momentsOf(input, axes)
      : { mean: perChannel(runningMean!, input), variance: perChannel(runningVar!, input) };
    const rstd = variance.add(eps).rsqrt();
    const output = affine(input.sub(mean).mul(rstd), perChannel(weight, input), perChannel(bias, input));
    if (!training) return [output, input.like(0), input.like(0)];
    const count = input.countAlong(axes);
    // The operator's schema does not say that it writes these.
    if (runningMean) call.write('runningMean', moved(runningMean, mean, momentum));
    if (runningVar) call.write('runningVar', moved(runningVar, variance.mul(count / (count - 1)), momentum));
    return [output, mean, rstd];
  },
  native_batch_norm_backward(args, call) {
    call.implied('outputMask');
    const { gradOut, input, weight, runningMean, runningVar, saveMean, saveInvstd, train, eps } = args;
    const axes = allBut(input, 1);
    const rstd = perChannel(train ? saveInvstd : runningVar!.add(eps).rsqrt(), input);
    const normal = input.sub(perChannel(train ? saveMean : runningMean!, input)).mul(rstd);
    const gradInput = train ? denormalize(gradOut, normal, rstd, axes) : gradOut.mul(rstd);
    return [affine(gradInput, perChannel(weight, input)), gradOut.mul(normal).sum(axes), gradOut.sum(axes)];
  },
  native_layer_norm({ input, normalizedShape, weight, bias, eps }) {
    const { mean, variance } = momentsOf(input, lastAxes(input, normalizedShape));
    const rstd = variance.add(eps).rsqrt();
    return [affine(input.sub(mean).mul(rstd), weight, bias), mean, rstd];
  },
  native_layer_norm_backward({ gradOut, input, normalizedShape, mean, rstd, weight }, call) {
    call.implied('bias', 'outputMask');
    const normal = input.sub(mean).mul(rstd);
    return [
      denormalize(affine(gradOut, weight), normal, rstd, lastAxes(input, normalizedShape)),
      gradOut.mul(normal).sumTo(normalizedShape),
      gradOut.sumTo(normalizedShape),
    ];
  },
  native_group_norm({ input, weight, bias, group, eps }, call) {
    call.implied('N', 'C', 'HxW');
    const grouped = inGroups(input, group);
    const { mean, variance } = momentsOf(grouped, [2]);
    const rstd = variance.add(eps).rsqrt();
    const normal = grouped.sub(mean).mul(rstd).reshape(input.shape);
    return [affine(normal, perChannel(weight, input), perChannel(bias, input)), mean, rstd];
  },
  native_group_norm_backward({ gradOut, input, mean, rstd, weight, group }, call) {
    call.implied('N', 'C', 'HxW', 'outputMask');
    const scale = inGroups(rstd, group);
    const normal = inGroups(input, group).sub(inGroups(mean, group)).mul(scale);
    const grad = inGroups(affine(gradOut, perChannel(weight, input)), group);
    const axes = allBut(input, 1);
    return [
      denormalize(grad, normal, scale, [2]),
      gradOut.mul(normal.reshape(input.shape)).sum(axes),
      gradOut.sum(axes),
    ];
  },
  _weight_norm_interface({ v, g }, call) {
    call.implied('dim');
    const norms = v.square().sumTo(g.shape).sqrt();
    return [v.mul(g.div(norms)), norms];
  },
  _weight_norm_interface_backward({ gradW, savedV, savedG, savedNorms }, call) {
    call.implied('dim');
    const direction = savedV.div(savedNorms);
    const gradG = gradW.mul(direction).sumTo(savedG.shape);
    return [gradW.sub(direction.mul(gradG)).mul(savedG.div(savedNorms)), gradG];
  },
});
