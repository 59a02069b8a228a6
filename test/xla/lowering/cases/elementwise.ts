// Cases for the rules of arithmetic, logic and activations.
import { F, torch, type DType, type Tensor } from 'fulmen';
import type { Case, Cases } from '../fixtures/compare';
import type { Draw } from '../fixtures/draw';

const { aten } = torch.ops;
const SPECIAL = [NaN, Infinity, -Infinity, 0, 1, -1.5];
const INTEGERS: DType[] = ['uint8', 'int8', 'int16', 'int32', 'int64'];

/** A case for each of the operators `names`. */
export function each(names: string, make: (op: (typeof aten)[string], name: string) => Case): Cases {
  return Object.fromEntries(names.split(' ').map((name) => [name, make(aten[name], name)]));
}

function pair(d: Draw, low?: number, high?: number): [Tensor, Tensor] {
  const shape = d.shape(0);
  return [d.floats(d.within(shape), low, high), d.floats(d.within(shape), low, high)];
}

/** A tensor of any kind, which may have no axes. */
function anyOperand(d: Draw, shape: number[]): Tensor {
  return d.integers(d.pick(shape, []), 1, 5, d.pick(...INTEGERS, 'bool', 'float32', 'float64', 'bfloat16'));
}

const divisors = (d: Draw, shape: number[], dtype: DType): Tensor =>
  d.among([-4, -3, -1, 2, 3, 5], shape, dtype);

export const arithmetic: Cases = {
  ...each('abs neg sign sin cos sinh cosh atan asinh exp exp2 expm1 erf erfc', (op) => (d) => op(d.floats())),
  sgn: (d) => d.data().sgn(),
  roundToDecimals: (d) => d.among([-126, 0.26, 1.74, 37], [6]).round({ decimals: d.pick(-1, 1) }),
  ...each('ceil floor round trunc frac', (op) => (d) => op(d.among([-2.5, -1.25, -0.5, 0, 0.5, 1.5, 2.75]))),
  digammaOfPoles: (d) => d.among([0, -0, -1, 1], [12]).digamma(),
  ...each('asin acos atanh erfinv tan', (op) => (d) => op(d.floats(d.shape(), -0.9, 0.9))),
  ...each(
    'sqrt rsqrt reciprocal log log2 log10 log1p acosh lgamma',
    (op) => (d) => op(d.floats(d.shape(), 1.2, 4)),
  ),
  ...each('mul maximum minimum atan2 logaddexp', (op) => (d) => op(...pair(d))),
  ...each('div xlogy pow', (op) => (d) => op(...pair(d, 0.5, 2))),
  ...each('add sub rsub', (op) => (d) => op(...pair(d), { alpha: d.pick(1, d.real()) })),
  ...each('addcmul addcdiv', (op) => (d) => op(d.floats([]), ...pair(d, 0.5, 2), { value: d.real() })),
  ...each('fmod remainder floor_divide', (op) => (d) => {
    const [shape, dtype] = [d.shape(), d.pick(d.dtype, 'int64', 'int32')];
    return op(d.integers(shape, -9, 9, dtype), d.pick<Tensor | number>(divisors(d, shape, dtype), -3));
  }),
  roundedDivision: (d) =>
    [d.dtype, 'int64' as const].flatMap((dtype) => {
      const [a, b] = [d.integers([3, 4], -9, 9, dtype), divisors(d, [4], dtype)];
      return [a.div(b, { roundingMode: 'trunc' }), a.div(b, { roundingMode: 'floor' })];
    }),
  floorDivisionOfFloats: (d) => d.among([1, -1, 0.5], [8]).floorDivide(d.among([0.1, 0, -0.25], [8])),
  powerOfNumber: (d) => [-2, -1, -0.5, 0, 0.5, 1, 2, 3, 1.7].map((power) => d.floats([3], 0.5, 2).pow(power)),
  numberToPower: (d) => aten.pow(d.real(0.5, 3), d.floats()),
  integerPower: (d) => d.integers([5], -3, 3).pow(d.integers([5], 0, 4)),
  lerp: (d) => [aten.lerp(...pair(d), d.real(0, 1)), aten.lerp(...pair(d), d.floats([], 0, 1))],
  clamp: (d) => [
    d.floats().clamp(-0.5, 1),
    d.floats().clamp(null, 0.5),
    d.floats([4]).clamp(d.floats([4]), d.floats([])),
  ],
  ...each('clamp_min clamp_max', (op) => (d) => op(d.floats(), d.pick(-0.5, 0.25))),
  integersAsFloats: (d) => [
    d.integers().div(4),
    d.integers().exp(),
    d.integers().mul(0.5),
    d.integers().clamp(0.5, 2.5),
  ],
  promotion: (d) =>
    ['add', 'mul', 'maximum', 'add', 'mul'].map((name) =>
      aten[name](anyOperand(d, [3]), anyOperand(d, [2, 3])),
    ),
  inPlace: (d) =>
    d
      .data([2, 3])
      .mul_(d.real())
      .add_(d.data([3], -2, 2, 'float64'))
      .abs_()
      .sqrt_(),
  intoOut: (d) => aten.add.out(d.data([3]), d.data([3]), { out: d.data([3]) }),
  notFinite: (d) =>
    ['maximum', 'minimum', 'fmax', 'fmin', 'logaddexp', 'xlogy'].map((name) =>
      aten[name](d.among(SPECIAL, [6, 1]), d.among(SPECIAL, [6])),
    ),
};

export const logic: Cases = {
  ...each('eq ne lt le gt ge', (op) => (d) => [
    op(d.among(SPECIAL, [5, 1]), d.among(SPECIAL, [5])),
    op(anyOperand(d, [6]), d.pick<Tensor | number>(anyOperand(d, [6]), 2.5, 3)),
    op(d.among([0.1, 0.2], [4]), 0.1),
  ]),
  ...each('bitwise_and bitwise_or bitwise_xor', (op) => (d) => [
    op(d.integers([4]), d.int(-9, 9)),
    op(d.mask([4]), d.mask([2, 1])),
  ]),
  ...each(
    'bitwise_left_shift bitwise_right_shift __lshift__ __irshift__',
    (op) => (d) => op(d.integers([6], -9, 9, d.pick(...INTEGERS)), d.integers([6], 0, 3, 'uint8')),
  ),
  ...each(
    'logical_and logical_or logical_xor',
    (op) => (d) => op(d.among([0, 0.5, NaN], [6]), d.integers([6], 0, 1)),
  ),
  ...each('logical_not isnan isinf isposinf isneginf isfinite', (op) => (d) => [
    op(d.among(SPECIAL, [9])),
    op(d.among([0, 255], [4], 'uint8')),
  ]),
  booleans: (d) =>
    ['eq', 'ne', 'lt', 'le', 'gt', 'ge'].flatMap((name) =>
      [true, false].map((other) => aten[name](d.mask([6]), other)),
    ),
  bitwise_not: (d) => [d.integers().bitwiseNot(), d.mask().bitwiseNot()],
  isinOfNumber: (d) => [aten.isin(d.integers(), d.int(0, 2)), aten.isin(d.int(0, 2), d.integers([8]))],
  isin: (d) => aten.isin(d.integers(), d.integers([8]), { invert: d.flag() }),
  nan_to_num: (d) => [d.among(SPECIAL, [9]).nanToNum(), d.among(SPECIAL, [9]).nanToNum(1, 2, 3)],
  where: (d) => [
    torch.where(d.mask([3]), d.floats([2, 3]), d.floats([])),
    torch.where(d.mask([3]), anyOperand(d, [3]), 0.5),
  ],
  masked_fill: (d) => d.floats([2, 3]).maskedFill(d.mask(d.within([2, 3])), d.pick(-Infinity, d.real())),
  assertion: (d) => (aten._assert_async.msg(d.integers([], 1, 5), 'never'), null),
};

export const activations: Cases = {
  ...each('relu sigmoid tanh silu mish selu log_sigmoid', (op) => (d) => op(d.floats(d.shape(), -6, 6))),
  ...each(
    'hardsigmoid hardswish relu6',
    (op) => (d) => op(d.leaf(d.among([-4, -3, -1, 0, 1.5, 3, 4, 6, 7], [12]))),
  ),
  ...each('leaky_relu elu celu hardshrink softshrink', (op) => (d) => op(d.floats(), d.real(0.1, 2))),
  ...each('relu_ leaky_relu_ elu_ silu_ hardtanh_', (op) => (d) => op(d.floats().clone())),
  gelu: (d) => [F.gelu(d.floats()), F.gelu(d.floats(), { approximate: 'tanh' })],
  threshold: (d) => aten.threshold(d.floats(), 0.5, d.real()),
  hardtanh: (d) => aten.hardtanh(d.floats(), -0.5, 1.25),
  softplus: (d) => F.softplus(d.floats(), d.pick(1, 2), d.pick(1.5, 20)),
  logit: (d) => [d.floats([5], 0.1, 0.9).logit(), d.floats([9], 0, 1).logit(0.25)],
  prelu: (d) => F.prelu(d.floats([2, 3, 2]), d.floats([d.pick(1, 3)])),
  glu: (d) => aten.glu(d.floats([2, 4, 6]), d.int(-3, 2)),
  ...each('softmax log_softmax', (op) => (d) => {
    const x = d.floats(d.shape(0), -9, 9);
    return op(x, d.dim(x));
  }),
  safeSoftmaxOfIntegers: (d) => aten._safe_softmax(d.integers([4, 3]), -1, d.dtype),
  _safe_softmax: (d) => aten._safe_softmax(d.floats([4, 3]).maskedFill(d.mask([4, 1]), -Infinity), -1),
};
