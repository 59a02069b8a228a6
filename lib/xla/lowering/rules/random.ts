// Random draws. They follow PyTorch's distributions, but come from XLA's generator and so are other numbers.
import type { DType } from '../../../tensor';
import { wideOf, widen } from '../promotion';
import type { Call, Rule, Rules } from '../rule';
import type { Shape } from '../shapes';
import type { Operand, Value } from '../value';
import { findExtreme, sort } from './ordering';

interface Arguments extends Partial<Record<'from' | 'to' | 'mean' | 'std' | 'p', Value>> {
  self: Value;
  input: Value;
  lambd: Value;
  gradOutput: Value;
  mask: Value;
  scale: Value;
  train: boolean | null;
  replacement: boolean;
  low?: number;
  high: number | Value;
}

/** How many bits of a number from 0 to 1 each dtype holds. */
const DIGITS: Partial<Record<DType, number>> = { bfloat16: 8, float16: 11, float32: 24, float64: 53 };

/** Numbers from 0 to below 1, which stay so when they are rounded to `dtype`. */
function uniform(call: Call, dtype: DType, shape: Shape = call.result.shape): Value {
  const digits = DIGITS[dtype]!;
  const [source, width] = digits > 32 ? (['uint64', 64] as const) : (['uint32', 32] as const);
  return call
    .randomBits(source, shape)
    .map('shift_right_logical', width - digits)
    .to(wideOf(dtype))
    .mul(2 ** -digits);
}

/** Draws with a mean of 1, none of which is infinite. */
function exponential(call: Call, shape?: Shape): Value {
  return uniform(call, call.result.dtype === 'float64' ? 'float64' : 'float32', shape)
    .neg()
    .log1p()
    .neg();
}

const bernoulli = (call: Call, p: Operand): Value => uniform(call, 'float32').lt(p);

/** A rule whose result takes its shape from a list of sizes, or from a tensor whose elements do not matter. */
function drawing(draw: (args: Arguments, call: Call) => Value): Rule<Arguments> {
  return (args, call) => {
    call.implied('self', 'size');
    return draw(args, call);
  };
}

const uniformRule = drawing(({ from, to }, call) => {
  const unit = uniform(call, call.result.dtype);
  return from && to ? unit.mul(to.sub(from)).add(from) : unit;
});

/** Box and Muller's method. */
const normalRule = drawing(({ mean, std }, call) => {
  const radius = exponential(call).mul(2).sqrt();
  const angle = uniform(call, radius.dtype).mul(2 * Math.PI);
  return radius
    .mul(angle.map('cosine'))
    .mul(std ?? 1)
    .add(mean ?? 0);
});

function integerFrom(low: number, high: number, call: Call): Value {
  return call
    .randomBits('uint64', call.result.shape)
    .map('remainder', high - low)
    .to('int64')
    .add(low);
}

const integerRule = drawing(({ low = 0, high }, call) =>
  typeof high === 'number' ? integerFrom(low, high, call) : call.refuse('with a tensor for its bound'),
);

export const random: Rules<Arguments> = {
  rand: uniformRule,
  rand_like: uniformRule,
  uniform: uniformRule,
  randn: normalRule,
  randn_like: normalRule,
  normal: normalRule,
  randint: integerRule,
  randint_like: integerRule,
  random: drawing(({ from = 0, to }, call) =>
    typeof to === 'number' ? integerFrom(from as number, to, call) : call.refuse('with no upper bound'),
  ),
  exponential: drawing(({ lambd }, call) => exponential(call).div(lambd)),
  bernoulli: drawing((args, call) => bernoulli(call, args.p ?? args.self)),
  randperm(_, call) {
    call.implied('n');
    return sort(call.randomBits('uint64', call.result.shape), 0, false)[1];
  },
  native_dropout({ input, p, train }, call) {
    if (train === false) return [input, input.like(1)];
    const kept = p!.rsub(1);
    const mask = bernoulli(call, kept);
    return [
      widen(input)
        .mul(kept.reciprocal().where(kept.ne(0)))
        .mul(mask),
      mask,
    ];
  },
  native_dropout_backward: ({ gradOutput, mask, scale }) => widen(gradOutput).mul(mask).mul(scale),
  // Each class waits for a time whose rate is its weight, and the classes are drawn in the order of their arrival.
  multinomial({ self, replacement }, call) {
    call.implied('numSamples');
    const { shape } = call.result;
    const isWrong = self.ge(0).and(self.lt(Infinity)).not().amax(-1).or(self.amax(-1).eq(0));
    call.check(
      isWrong,
      'RuntimeError',
      'invalid multinomial distribution: it has `inf`, `nan`, an element < 0, or only zeros',
    );
    const weights = widen(replacement ? self.reshape(self.shape.toSpliced(-1, 0, 1)) : self);
    const times = exponential(call, replacement ? [...shape, self.shape.at(-1)!] : self.shape)
      .div(weights)
      .fill(weights.eq(0), Infinity);
    if (replacement) return findExtreme(times, times.positions(-1), times.axes(-1), 'smallest')[1];
    return sort(times, -1, false)[1].narrow(-1, 0, shape.at(-1)!);
  },
};
