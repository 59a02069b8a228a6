// Elementwise arithmetic, and the functions of one number.
import { promoted, wideOf } from '../promotion';
import type { Call, Rules } from '../rule';
import type { Value } from '../value';

interface Arguments extends Record<
  'self' | 'other' | 'tensor1' | 'tensor2' | 'value' | 'end' | 'weight',
  Value
> {
  exponent: Value;
  decimals?: number;
  alpha?: Value;
  min?: Value | null;
  max?: Value | null;
  roundingMode?: 'trunc' | 'floor' | null;
}

/** The operators that are one operation of StableHLO, or of its companion CHLO. */
const FUNCTIONS = {
  acos: 'chlo.acos',
  acosh: 'chlo.acosh',
  asin: 'chlo.asin',
  asinh: 'chlo.asinh',
  atan: 'chlo.atan',
  atanh: 'chlo.atanh',
  cos: 'cosine',
  cosh: 'chlo.cosh',
  erf: 'chlo.erf',
  erfc: 'chlo.erfc',
  erfinv: 'chlo.erf_inv',
  exp: 'exponential',
  expm1: 'exponential_minus_one',
  lgamma: 'chlo.lgamma',
  log: 'log',
  log1p: 'log_plus_one',
  neg: 'negate',
  rsqrt: 'rsqrt',
  sin: 'sine',
  sinh: 'chlo.sinh',
  sqrt: 'sqrt',
  tan: 'tan',
};

/** The exponents for which PyTorch's kernel avoids the general power, which is slower and rounds otherwise. */
const POWERS = new Map<number | undefined, (base: Value) => Value>([
  [-2, (base) => base.square().reciprocal()],
  [-1, (base) => base.reciprocal()],
  [-0.5, (base) => base.rsqrt()],
  [0.5, (base) => base.sqrt()],
  [1, (base) => base],
  [2, (base) => base.square()],
  [3, (base) => base.square().mul(base)],
]);

const rounded = (x: Value, op: string): Value => (x.isFloat ? x.map(op) : x);
const truncate = (x: Value): Value => rounded(x, 'ceil').where(x.lt(0), rounded(x, 'floor'));

/** The remainder with the sign of `dividend`, and where that differs from the one with the sign of `divisor`. */
function modulo(dividend: Value, divisor: Value, call: Call): { rest: Value; wraps: Value } {
  if (!divisor.isFloat && !divisor.known) call.check(divisor.eq(0), 'RuntimeError', 'ZeroDivisionError');
  const rest = dividend.map('remainder', divisor);
  return { rest, wraps: rest.ne(0).and(rest.lt(0).ne(divisor.lt(0))) };
}

function divide(dividend: Value, divisor: Value, mode: Arguments['roundingMode'], call: Call): Value {
  const quotient = dividend.div(divisor);
  if (!mode) return quotient;
  const { rest, wraps } = modulo(dividend, divisor, call);
  if (mode === 'trunc') return truncate(quotient);
  // The rounded quotient of two floats may be a whole number that the exact one falls short of.
  const whole = rounded(dividend.sub(rest).div(divisor), 'round_nearest_even').sub(wraps);
  return whole.where(divisor.ne(0), quotient);
}

function clamp({ self, min, max }: Arguments): Value {
  const raised = min ? self.max(min) : self;
  return max ? raised.min(max) : raised;
}

/** `start + weight·(end − start)`, counted from the nearer end so that both are met exactly. */
export function lerp(start: Value, end: Value, weight: Value): Value {
  const distance = end.sub(start);
  return start.add(distance.mul(weight)).where(weight.abs().lt(0.5), end.sub(distance.mul(weight.rsub(1))));
}

/** `x·log(y)`, which is 0 where `x` is. */
export function xlogy(x: Value, y: Value): Value {
  return x.mul(y.log()).fill(x.eq(0).and(y.isNaN().not()), 0);
}

const functions: Rules<Arguments> = {};
for (const [name, op] of Object.entries(FUNCTIONS)) functions[name] = ({ self }) => self.map(op);

export const arithmetic: Rules<Arguments> = {
  ...promoted<Arguments>({
    ...functions,
    // At zero XLA gives NaN, and PyTorch an infinity.
    digamma: ({ self }) => self.map('chlo.digamma').where(self.ne(0), self.reciprocal().neg()),
    add: ({ self, other, alpha }) => self.add(other.mul(alpha ?? 1)),
    sub: ({ self, other, alpha }) => self.sub(other.mul(alpha ?? 1)),
    rsub: ({ self, other, alpha }) => other.sub(self.mul(alpha ?? 1)),
    mul: ({ self, other }) => self.mul(other),
    div: ({ self, other, roundingMode }, call) => divide(self, other, roundingMode, call),
    floor_divide: ({ self, other }, call) => divide(self, other, 'floor', call),
    fmod: ({ self, other }, call) => modulo(self, other, call).rest,
    remainder({ self, other }, call) {
      const { rest, wraps } = modulo(self, other, call);
      return rest.add(other).where(wraps, rest);
    },
    addcmul: ({ self, tensor1, tensor2, value }) => self.add(tensor1.mul(value).mul(tensor2)),
    addcdiv: ({ self, tensor1, tensor2, value }) => self.add(tensor1.mul(value).div(tensor2)),
    lerp: ({ self, end, weight }) => lerp(self, end, weight),
    maximum: ({ self, other }) => self.max(other),
    minimum: ({ self, other }) => self.min(other),
    fmax: ({ self, other }) => other.where(self.isNaN().or(other.gt(self)), self),
    fmin: ({ self, other }) => other.where(self.isNaN().or(other.lt(self)), self),
    clamp,
    clamp_max: clamp,
    clamp_min: clamp,
    abs: ({ self }) => self.abs(),
    sign: ({ self }) => self.sign(),
    sgn: ({ self }) => self.sign(),
    reciprocal: ({ self }) => self.reciprocal(),
    ceil: ({ self }) => rounded(self, 'ceil'),
    floor: ({ self }) => rounded(self, 'floor'),
    round({ self, decimals = 0 }) {
      const nearest = (x: Value): Value => rounded(x, 'round_nearest_even');
      const scale = 10 ** Math.abs(decimals);
      return decimals < 0 ? nearest(self.div(scale)).mul(scale) : nearest(self.mul(scale)).div(scale);
    },
    trunc: ({ self }) => truncate(self),
    frac: ({ self }) => self.sub(truncate(self)),
    exp2: ({ self }) => self.like(2).pow(self),
    log2: ({ self }) => self.log().mul(Math.LOG2E),
    log10: ({ self }) => self.log().mul(Math.LOG10E),
    atan2: ({ self, other }) => self.map('atan2', other),
    xlogy: ({ self, other }) => xlogy(self, other),
    logaddexp({ self, other }) {
      const gap = self.sub(other).abs().fill(self.eq(other), 0);
      return self.max(other).add(gap.neg().exp().log1p());
    },
  }),
  pow({ self, exponent }, call) {
    const base = self.to(wideOf(call.result.dtype));
    return POWERS.has(call.recorded(exponent)) ? POWERS.get(call.fixed(exponent))!(base) : base.pow(exponent);
  },
};
