// Pooling over windows of a fixed size, and adaptive max pooling.
import { product } from '../../../common/shapes';
import { accumulate, along, scatter, select } from '../elements';
import { widen } from '../promotion';
import type { Call, Rule, Rules } from '../rule';
import { range, type Shape } from '../shapes';
import { integers, paddings } from '../syntax';
import type { Value } from '../value';
import { contestOf, findExtreme } from './ordering';

interface Arguments
  extends
    Record<'self' | 'gradOutput' | 'indices', Value>,
    Record<'kernelSize' | 'stride' | 'padding', number[]> {
  dilation?: number[];
  countIncludePad: boolean;
  divisorOverride: number | null;
}

/** Each has a number for every axis of the input, spatial or not. */
type Window = Record<'sizes' | 'strides' | 'dilations' | 'before' | 'after', Shape>;

/** The window that pools the last `rank` axes of the input into `pooled`. */
function windowOf(
  { self, kernelSize, stride, padding, dilation }: Arguments,
  rank: number,
  pooled: Shape,
  call: Call,
): Window {
  call.implied('ceilMode');
  const each = (given: number[], other: number): number[] =>
    range(rank - self.rank, rank).map((i) => (i < 0 ? other : (given[i] ?? given[0])));
  const [sizes, dilations, before] = [each(kernelSize, 1), each(dilation ?? [1], 1), each(padding, 0)];
  const strides = stride.length > 0 ? each(stride, 1) : sizes;
  const after = pooled.map(
    (size, i) => (size - 1) * strides[i] + (sizes[i] - 1) * dilations[i] + 1 - self.shape[i] - before[i],
  );
  return { sizes, strides, dilations, before, after };
}

/** Reduces each window of `operands` by `region`. The padding holds the `initial` values. */
function slide(operands: Value[], initial: Value[], region: string, window: Window, shape: Shape): Value[] {
  const attributes = {
    window_dimensions: integers(window.sizes),
    window_strides: integers(window.strides),
    window_dilations: integers(window.dilations),
    // What is left over at the end is never in a window.
    padding: paddings(
      window.before,
      window.after.map((size) => Math.max(size, 0)),
    ),
  };
  const types = operands.map(({ dtype }) => ({ dtype, shape }));
  return operands[0].builder.emitAll('reduce_window', [...operands, ...initial], types, attributes, region);
}

function sumWindows(x: Value, window: Window, shape: Shape): Value {
  return slide([x], [x.like(0)], x.builder.region([x.dtype, x.dtype], accumulate), window, shape)[0];
}

/** What each window's sum is divided by. Only the padding that was asked for can count. */
function divisorOf(
  { self, countIncludePad, divisorOverride }: Arguments,
  window: Window,
  pooled: Value,
): Value {
  if (divisorOverride !== null) return pooled.like(divisorOverride);
  return pooled.axes().reduce((count, axis) => {
    if (window.sizes[axis] === 1) return count;
    const margin = countIncludePad ? window.before[axis] : 0;
    const start = pooled.positions(axis).mul(window.strides[axis]).sub(window.before[axis]);
    return count.mul(
      start
        .add(window.sizes[axis])
        .min(self.shape[axis] + margin)
        .sub(start.max(-margin)),
    );
  }, pooled.like(1));
}

/** `x` with its last `rank` axes as one. */
const planesOf = (x: Value, rank: number): Value =>
  x.reshape([...x.shape.slice(0, -rank), product(x.shape.slice(-rank))]);

/** Each element's position in its plane, which is how PyTorch tells where a maximum was. */
const placesOf = (x: Value, rank: number): Value => planesOf(x, rank).positions(-1).reshape(x.shape);

function poolingRules(rank: number): Rules<Arguments> {
  const unpool: Rule<Arguments> = ({ gradOutput, self, indices }, call) => {
    call.implied('kernelSize', 'stride', 'padding', 'dilation', 'ceilMode');
    const zeros = call.builder.full(0, widen(planesOf(self, rank)));
    return scatter(
      zeros,
      along(zeros.rank - 1, planesOf(indices, rank)),
      planesOf(gradOutput, rank),
      accumulate,
    );
  };
  return {
    [`max_pool${rank}d_with_indices`](args, call) {
      const { self } = args;
      const { shape } = call.result;
      const { initial, region } = contestOf(self, 'largest');
      return slide([self, placesOf(self, rank)], initial, region, windowOf(args, rank, shape, call), shape);
    },
    [`max_pool${rank}d_with_indices_backward`]: unpool,
    [`adaptive_max_pool${rank}d`]({ self }, call) {
      call.implied('outputSize');
      const spatial = range(self.rank - rank, self.rank);
      // Each axis becomes two: the windows, and their elements. A short window repeats its last.
      const cut = (x: Value): Value =>
        spatial.reduceRight((partial, axis) => {
          const [size, count] = [self.shape[axis], call.result.shape[axis]];
          const windows = x.builder.iota([count, Math.ceil(size / count) + 1], 0);
          const last = windows.add(1).mul(size).sub(1).div(count);
          return select(partial, axis, windows.mul(size).div(count).add(windows.positions(1)).min(last));
        }, x);
      return findExtreme(
        cut(self),
        cut(placesOf(self, rank)),
        spatial.map((axis, i) => axis + i + 1),
        'largest',
      );
    },
    [`adaptive_max_pool${rank}d_backward`]: unpool,
    [`avg_pool${rank}d`](args, call) {
      const window = windowOf(args, rank, call.result.shape, call);
      const sums = sumWindows(widen(args.self), window, call.result.shape);
      return sums.div(divisorOf(args, window, sums));
    },
    [`avg_pool${rank}d_backward`](args, call) {
      const grad = widen(args.gradOutput);
      const window = windowOf(args, rank, grad.shape, call);
      const { sizes, strides, before, after } = window;
      const mirror = (amounts: Shape): number[] => sizes.map((size, i) => size - 1 - amounts[i]);
      const gaps = strides.map((stride) => stride - 1);
      const spread = grad.div(divisorOf(args, window, grad)).pad(mirror(before), mirror(after), 0, gaps);
      const [zeros, ones] = [sizes.map(() => 0), sizes.map(() => 1)];
      return sumWindows(spread, { ...window, strides: ones, before: zeros, after: zeros }, call.result.shape);
    },
  };
}

export const pooling: Rules<Arguments> = { ...poolingRules(2), ...poolingRules(3) };
