// Sums, norms and other statistics along axes, and their running forms.
import { widen } from '../promotion';
import type { Call, Rules } from '../rule';
import { integers, paddings } from '../syntax';
import type { Axes, Value } from '../value';
import { logSumExp } from './activations';

interface Arguments {
  self: Value;
  other: Value;
  dim?: Axes;
  correction: Value | null;
  ord: Value;
  p?: Value | null;
}

/** `x` in the dtype in which the result is accumulated. */
function accumulated(x: Value, { result }: Call): Value {
  return widen(x.to(result.dtype));
}

function variance({ self, dim, correction }: Arguments): Value {
  const x = widen(self);
  const freedom = x
    .like(correction ?? 1)
    .rsub(x.countAlong(dim))
    .max(0);
  return x.sub(x.mean(dim)).square().sum(dim).div(freedom);
}

function norm(x: Value, order: number, dims?: Axes): Value {
  if (order === 2) return x.square().sum(dims).sqrt();
  if (order === 1) return x.abs().sum(dims);
  if (order === 0) return x.like(x.ne(0)).sum(dims);
  if (Math.abs(order) === Infinity) return order > 0 ? x.abs().amax(dims) : x.abs().amin(dims);
  return x
    .abs()
    .pow(order)
    .sum(dims)
    .pow(1 / order);
}

/** Combines each element with all those before it along `dim`. */
function scan(x: Value, dim: number, initial: number, combine: (a: Value, b: Value) => Value): Value {
  if (x.count <= 1) return x;
  const window = x.shape.map((size, axis) => (axis === x.axis(dim) ? size : 1));
  const padding = paddings(
    window.map((size) => size - 1),
    window.map(() => 0),
  );
  const region = x.builder.region([x.dtype, x.dtype], combine);
  return x.builder.emit(
    'reduce_window',
    [x, x.like(initial)],
    x,
    { window_dimensions: integers(window), padding },
    region,
  );
}

/** For `any` and `all`, an empty list names no axis. */
const namesNone = (dims?: Axes): boolean => Array.isArray(dims) && dims.length === 0;

export const reductions: Rules<Arguments> = {
  sum: ({ self, dim }, call) => accumulated(self, call).sum(dim),
  nansum: ({ self, dim }, call) => accumulated(self.fill(self.isNaN(), 0), call).sum(dim),
  mean: ({ self, dim }, call) => accumulated(self, call).mean(dim),
  prod: ({ self, dim }, call) => accumulated(self, call).reduce(dim, 1, (a, b) => a.mul(b)),
  amax: ({ self, dim }) => self.amax(dim),
  amin: ({ self, dim }) => self.amin(dim),
  aminmax: ({ self, dim }) => [self.amin(dim), self.amax(dim)],
  any: ({ self, dim }) => (namesNone(dim) ? self.to('bool') : self.to('bool').amax(dim)),
  all: ({ self, dim }) => (namesNone(dim) ? self.to('bool') : self.to('bool').amin(dim)),
  _is_any_true: ({ self }) => self.amax(),
  _is_all_true: ({ self }) => self.amin(),
  count_nonzero: ({ self, dim }) => self.ne(0).to('int64').sum(dim),
  var: variance,
  std: (args) => variance(args).sqrt(),
  var_mean: (args) => [variance(args), widen(args.self).mean(args.dim)],
  std_mean: (args) => [variance(args).sqrt(), widen(args.self).mean(args.dim)],
  logsumexp: ({ self, dim }, call) => logSumExp(accumulated(self, call), dim!),
  linalg_vector_norm: ({ self, ord, dim }, call) => norm(accumulated(self, call), call.fixed(ord), dim),
  norm: ({ self, p, dim }, call) => norm(accumulated(self, call), p ? call.fixed(p) : 2, dim),
  dist: ({ self, other, p }, call) => norm(accumulated(self, call).sub(other), call.fixed(p!)),
  cumsum: ({ self, dim }, call) => scan(accumulated(self, call), dim as number, 0, (a, b) => a.add(b)),
  cumprod: ({ self, dim }, call) => scan(accumulated(self, call), dim as number, 1, (a, b) => a.mul(b)),
  trace: ({ self }, call) =>
    accumulated(self, call)
      .where(self.positions(0).eq(self.positions(1)))
      .sum(),
};
