// Operators that order elements: extremes with their positions, sorting and searching.
import type { Rules } from '../rule';
import { without } from '../shapes';
import { integer, integers } from '../syntax';
import { limitsOf, type Value } from '../value';

interface Arguments
  extends
    Record<'self' | 'boundaries' | 'sortedSequence', Value>,
    Record<'descending' | 'largest' | 'right', boolean> {
  dim?: number | null;
  k: number;
  side: 'left' | 'right' | null;
}

export type Extreme = 'largest' | 'smallest';

/** Whether `a` sorts after `b`. NaN sorts after every number. */
const isAfter = (a: Value, b: Value): Value => a.gt(b).or(a.isNaN().and(b.isNaN().not()));

/** The initial values and the region of a reduction of `x` and its positions that finds the first `extreme`, or NaN. */
export function contestOf(x: Value, extreme: Extreme): { initial: Value[]; region: string } {
  const { builder, dtype } = x;
  const beats = (a: Value, b: Value): Value =>
    (extreme === 'largest' ? a.gt(b) : a.lt(b)).or(a.isNaN().and(b.isNaN().not()));
  const region = builder.region([dtype, 'int64', dtype, 'int64'], (a, i, b, j) => {
    const wins = beats(a, b).or(beats(b, a).not().and(i.lt(j)));
    return [a.where(wins, b), i.where(wins, j)];
  });
  const loser = limitsOf(dtype)[extreme === 'largest' ? 0 : 1];
  return { initial: [x.like(loser), builder.scalar(limitsOf('int64')[1], 'int64')], region };
}

/** The first `extreme` of `x` along `axes`, which go, and what `positions` has in its place. */
export function findExtreme(x: Value, positions: Value, axes: number[], extreme: Extreme): Value[] {
  if (axes.length === 0) return [x, positions];
  const { initial, region } = contestOf(x, extreme);
  const types = initial.map(({ dtype }) => ({ dtype, shape: without(x.shape, axes) }));
  return x.builder.emitAll(
    'reduce',
    [x, positions, ...initial],
    types,
    { dimensions: integers(axes) },
    region,
  );
}

function extremeAlong({ self, dim }: Arguments, extreme: Extreme): Value[] {
  const x = dim == null ? self.flatten() : self;
  return findExtreme(x, x.positions(dim ?? 0), x.axes(dim), extreme);
}

/** `x` in order along `dim`, and where each element was. Equal elements keep their order. */
export function sort(x: Value, dim: number, descending: boolean): Value[] {
  const operands = [x, x.positions(dim)];
  if (x.rank === 0) return operands;
  const region = x.builder.region([x.dtype, x.dtype, 'int64', 'int64'], (a, b) =>
    descending ? isAfter(a, b) : isAfter(b, a),
  );
  return x.builder.emitAll(
    'sort',
    operands,
    operands,
    { dimension: integer(x.axis(dim)), is_stable: 'true' },
    region,
  );
}

/** The element that would have `position` if `x` were sorted along `dim`, and where it is. */
function nth(x: Value, dim: number, position: number): Value[] {
  return sort(x, dim, false).map((sorted) => (x.rank > 0 ? sorted.narrow(dim, position, 1) : sorted));
}

/** How many elements along the last axis of `sorted` come before each of `x`. */
function rankIn(sorted: Value, x: Value, isRight: boolean): Value {
  const bounds = sorted.rank > 1 ? sorted.reshape(sorted.shape.toSpliced(-1, 0, 1)) : sorted;
  const probes = x.reshape([...x.shape, 1]);
  return (isRight ? probes.lt(bounds) : probes.le(bounds)).not().to('int64').sum(-1);
}

export const ordering: Rules<Arguments> = {
  max: (args) => (args.dim === undefined ? args.self.amax() : extremeAlong(args, 'largest')),
  min: (args) => (args.dim === undefined ? args.self.amin() : extremeAlong(args, 'smallest')),
  argmax: (args) => extremeAlong(args, 'largest')[1],
  argmin: (args) => extremeAlong(args, 'smallest')[1],
  sort({ self, dim, descending }, call) {
    call.implied('stable');
    return sort(self, dim!, descending);
  },
  topk({ self, k, dim, largest }, call) {
    call.implied('sorted');
    return sort(self, dim!, largest).map((sorted) => (self.rank > 0 ? sorted.narrow(dim!, 0, k) : sorted));
  },
  kthvalue: ({ self, k, dim }) => nth(self, dim!, k - 1),
  median({ self, dim }) {
    const x = dim == null ? self.flatten() : self;
    const nans = x.isNaN().amax(dim);
    const middle = nth(x, dim ?? 0, (x.countAlong(dim) - 1) >> 1);
    const firstNaN = findExtreme(x, x.positions(dim ?? 0), x.axes(dim), 'largest');
    return middle.map((part, i) => part.fill(nans, firstNaN[i].reshape(part.shape)));
  },
  bucketize({ self, boundaries, right }, call) {
    call.implied('outInt32');
    return rankIn(boundaries, self.to(call.commonDtype()), right);
  },
  searchsorted({ self, sortedSequence, right, side }, call) {
    call.implied('outInt32');
    return rankIn(sortedSequence, self.to(call.commonDtype()), side === 'right' || right);
  },
};
