// Activation functions and softmax, with their derivatives.
import { promoted, widen, widened } from '../promotion';
import type { Rules } from '../rule';
import type { Axes, Value } from '../value';

type Tensors = 'self' | 'gradOut' | 'gradOutput' | 'output' | 'selfOrResult' | 'weight';
type Scalars =
  | 'threshold'
  | 'lambd'
  | 'value'
  | 'negativeSlope'
  | 'minVal'
  | 'maxVal'
  | 'beta'
  | 'alpha'
  | 'scale'
  | 'inputScale';

interface Arguments extends Record<Tensors | Scalars, Value> {
  approximate: 'none' | 'tanh';
  isResult: boolean;
  dim: number;
  eps: Value | null;
}

const GELU_SCALE = Math.sqrt(2 / Math.PI);
const GELU_CUBIC = 0.044715;

/** The share of `x` that GELU lets through. */
function geluGate(x: Value, approximate: Arguments['approximate']): Value {
  if (approximate === 'none') return x.mul(Math.SQRT1_2).map('chlo.erf').add(1).mul(0.5);
  return x.square().mul(x).mul(GELU_CUBIC).add(x).mul(GELU_SCALE).tanh().add(1).mul(0.5);
}

function geluGateSlope(x: Value, approximate: Arguments['approximate']): Value {
  if (approximate === 'none')
    return x
      .square()
      .mul(-0.5)
      .exp()
      .mul(GELU_SCALE / 2);
  const gate = geluGate(x, approximate);
  const inner = x
    .square()
    .mul(3 * GELU_CUBIC)
    .add(1);
  return gate
    .mul(gate.rsub(1))
    .mul(2 * GELU_SCALE)
    .mul(inner);
}

const hardGate = (x: Value): Value => x.add(3).clamp(0, 6).div(6);
const isBetween = (x: Value, low: Value | number, high: Value | number): Value =>
  x.le(low).or(x.ge(high)).not();

/** `log(1 + exp(x))`. */
export function softplus(x: Value): Value {
  return x.max(0).add(x.abs().neg().exp().log1p());
}

/** `log(sum(exp(x)))` along `dims`. */
export function logSumExp(x: Value, dims: Axes): Value {
  const largest = x.amax(dims);
  const shift = largest.fill(largest.abs().eq(Infinity), 0);
  return x.sub(shift).exp().sum(dims).log().add(shift);
}

function softmax(x: Value, dim: number): Value {
  const weights = x.sub(x.amax(dim)).exp();
  return weights.div(weights.sum(dim));
}

function halves(x: Value, dim: number): [Value, Value] {
  const size = x.shape[x.axis(dim)] / 2;
  return [x.narrow(dim, 0, size), x.narrow(dim, size, size)];
}

const elementwise = promoted<Arguments>({
  relu: ({ self }) => self.max(0),
  threshold: ({ self, threshold, value }) => self.fill(self.le(threshold), value),
  threshold_backward: ({ gradOutput, self, threshold }) => gradOutput.fill(self.le(threshold), 0),
  leaky_relu: ({ self, negativeSlope }) => self.where(self.gt(0), self.mul(negativeSlope)),
  leaky_relu_backward({ gradOutput, self, negativeSlope }, call) {
    call.implied('selfIsResult');
    return gradOutput.where(self.gt(0), gradOutput.mul(negativeSlope));
  },
  _prelu_kernel: ({ self, weight }) => self.where(self.gt(0), self.mul(weight)),
  _prelu_kernel_backward: ({ gradOutput, self, weight }) => [
    gradOutput.where(self.gt(0), gradOutput.mul(weight)),
    gradOutput.mul(self).fill(self.gt(0), 0),
  ],
  hardtanh: ({ self, minVal, maxVal }) => self.clamp(minVal, maxVal),
  hardtanh_backward: ({ gradOutput, self, minVal, maxVal }) =>
    gradOutput.where(isBetween(self, minVal, maxVal)),
  hardsigmoid: ({ self }) => hardGate(self),
  // PyTorch's slope is a `float32` in any dtype.
  hardsigmoid_backward: ({ gradOutput, self }) =>
    gradOutput.mul(Math.fround(1 / 6)).where(isBetween(self, -3, 3)),
  hardswish: ({ self }) => self.mul(hardGate(self)),
  hardswish_backward: ({ gradOutput, self }) =>
    gradOutput.mul(self.div(3).add(0.5).fill(self.ge(3), 1)).fill(self.le(-3), 0),
  elu: ({ self, alpha, scale, inputScale }) =>
    self.where(self.gt(0), self.mul(inputScale).expm1().mul(alpha)).mul(scale),
  celu: ({ self, alpha }) => self.where(self.gt(0), self.div(alpha).expm1().mul(alpha)),
  elu_backward({ gradOutput, alpha, scale, inputScale, isResult, selfOrResult: x }) {
    const depth = alpha.mul(scale);
    const height = isResult ? x.add(depth) : x.mul(inputScale).exp().mul(depth);
    return gradOutput.mul(scale.where(x.gt(0), height.mul(inputScale)));
  },
  hardshrink: ({ self, lambd }) => self.fill(self.abs().le(lambd), 0),
  hardshrink_backward: ({ gradOut, self, lambd }) => gradOut.fill(self.abs().le(lambd), 0),
  softshrink: ({ self, lambd }) => self.sub(self.clamp(lambd.neg(), lambd)),
  softshrink_backward: ({ gradOutput, self, lambd }) => gradOutput.fill(self.abs().le(lambd), 0),
  sigmoid: ({ self }) => self.sigmoid(),
  sigmoid_backward: ({ gradOutput, output }) => gradOutput.mul(output.rsub(1)).mul(output),
  logit({ self, eps }) {
    const x = eps ? self.clamp(eps, eps.rsub(1)) : self;
    return x.div(x.rsub(1)).log();
  },
  logit_backward({ gradOutput, self, eps }) {
    const margin = eps ?? self.like(0);
    return gradOutput
      .div(self.mul(self.rsub(1)))
      .fill(self.lt(margin).or(self.gt(margin.rsub(1))), eps ? 0 : NaN);
  },
  tanh: ({ self }) => self.tanh(),
  tanh_backward: ({ gradOutput, output }) => gradOutput.mul(output.square().rsub(1)),
  silu: ({ self }) => self.mul(self.sigmoid()),
  silu_backward({ gradOutput, self }) {
    const gate = self.sigmoid();
    return gradOutput.mul(gate).mul(self.mul(gate.rsub(1)).add(1));
  },
  gelu: ({ self, approximate }) => self.mul(geluGate(self, approximate)),
  gelu_backward: ({ gradOutput, self, approximate }) =>
    gradOutput.mul(geluGate(self, approximate).add(self.mul(geluGateSlope(self, approximate)))),
  softplus: ({ self, beta, threshold }) =>
    self.where(self.mul(beta).gt(threshold), softplus(self.mul(beta)).div(beta)),
  softplus_backward: ({ gradOutput, self, beta, threshold }) =>
    gradOutput.where(self.mul(beta).gt(threshold), gradOutput.mul(self.mul(beta).sigmoid())),
  mish: ({ self }) => self.mul(softplus(self).tanh()),
  mish_backward({ gradOutput, self }) {
    const gate = softplus(self).tanh();
    return gradOutput.mul(gate.add(self.mul(self.sigmoid()).mul(gate.square().rsub(1))));
  },
  log_sigmoid_forward: ({ self }) => [softplus(self.neg()).neg(), self.abs().neg().exp()],
  log_sigmoid_backward({ gradOutput, self }, call) {
    call.implied('buffer');
    return gradOutput.mul(self.neg().sigmoid());
  },
  glu({ self, dim }) {
    const [signal, gate] = halves(self, dim);
    return signal.mul(gate.sigmoid());
  },
  glu_backward({ gradOutput, self, dim }) {
    const [signal, logit] = halves(self, dim);
    const passed = gradOutput.mul(logit.sigmoid());
    return passed.concat(dim, passed.mul(signal).mul(logit.sigmoid().rsub(1)));
  },
});

const softmaxes = widened<Arguments>({
  _softmax({ self, dim }, call) {
    call.implied('halfToFloat');
    return softmax(self, dim);
  },
  _safe_softmax({ self, dim }, call) {
    const scores = widen(self.to(call.result.dtype));
    return softmax(scores, dim).fill(scores.amax(dim).eq(-Infinity), 0);
  },
  _softmax_backward_data({ gradOutput, output, dim }, call) {
    call.implied('inputDtype');
    return output.mul(gradOutput.sub(gradOutput.mul(output).sum(dim)));
  },
  _log_softmax({ self, dim }, call) {
    call.implied('halfToFloat');
    const shifted = self.sub(self.amax(dim));
    return shifted.sub(shifted.exp().sum(dim).log());
  },
  _log_softmax_backward_data({ gradOutput, output, dim }, call) {
    call.implied('inputDtype');
    return gradOutput.sub(output.exp().mul(gradOutput.sum(dim)));
  },
});

export const activations: Rules<Arguments> = { ...elementwise, ...softmaxes };
