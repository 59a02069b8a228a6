// Operators that tensors of indices steer. XLA would clamp or skip an index that is out of range, so each is checked.
import {
  accumulate,
  along,
  gather,
  replace,
  scatter,
  select,
  type Combine,
  type Selection,
} from '../elements';
import { widen } from '../promotion';
import type { Call, Rule, Rules } from '../rule';
import { broadcastShapes, inverseOf, range, without } from '../shapes';
import type { Check } from '../signature';
import { limitsOf, type Value } from '../value';

interface Arguments
  extends
    Record<'self' | 'index' | 'weight' | 'gradOutput' | 'source' | 'values' | 'value' | 'alpha', Value>,
    Record<'accumulate' | 'scaleGradByFreq' | 'includeSelf', boolean>,
    Record<'dim' | 'paddingIdx', number> {
  /** A tensor for an embedding, and otherwise a list with `null` for each axis that is taken whole. */
  indices: Value & (Value | null)[];
  src?: Value;
  reduce?: string;
}

const COMBINATIONS: Record<string, Combine> = {
  add: accumulate,
  sum: accumulate,
  mean: accumulate,
  multiply: (old, update) => old.mul(update),
  prod: (old, update) => old.mul(update),
  amax: (old, update) => old.max(update),
  amin: (old, update) => old.min(update),
};

/** `index`, after a check that it is from 0 to below `size`. */
export function checked(index: Value, size: number, call: Call, kind: Check['kind'], message: string): Value {
  const wide = index.to('int64');
  call.check(wide.lt(0).or(wide.ge(size)), kind, message, wide);
  return wide;
}

const outOfBounds = (axis: number, size: number): string =>
  `index {} is out of bounds for dimension ${axis} with size ${size}`;

/** The positions that `index` names along `axis` of `x`, where a negative one counts from the end. */
function wrapped(index: Value, x: Value, axis: number, call: Call): Value {
  const [wide, size] = [index.to('int64'), x.shape[axis]];
  call.check(wide.lt(-size).or(wide.ge(size)), 'IndexError', outOfBounds(axis, size), wide);
  return wide.add(size).where(wide.lt(0), wide);
}

/** These operators take a scalar for a vector of one element. */
const atLeast1d = (x: Value): Value => (x.rank === 0 ? x.flatten() : x);

/** The selection of `gather` and `scatter`. */
function elementsOf({ self, dim, index }: Arguments, call: Call): Selection {
  const axis = self.axis(dim);
  const size = self.shape[axis] ?? 1;
  return along(axis, checked(atLeast1d(index), size, call, 'RuntimeError', outOfBounds(axis, size)));
}

/** The part of `src` that `scatter` uses. */
function updatesOf({ index, src, value }: Arguments): Value {
  return src ? index.shape.reduce((part, size, axis) => part.narrow(axis, 0, size), atLeast1d(src)) : value;
}

/** `rule`, unless the index is empty. PyTorch then leaves `self` as it is, and lets the others have any shape. */
function unlessEmpty(rule: Rule<Arguments>): Rule<Arguments> {
  return (args, call) => {
    if (args.index.count > 0) return rule(args, call);
    call.implied('dim', 'src', 'value', 'reduce', 'includeSelf');
    return args.self;
  };
}

function scatterElements(args: Arguments, combine: Combine, call: Call): Value {
  const updates = updatesOf(args);
  return scatter(atLeast1d(widen(args.self)), elementsOf(args, call), updates.to(args.self.dtype), combine);
}

/** Combines `source` with the slices of `self` that `index` names. */
function scatterSlices({ self, dim, index }: Arguments, source: Value, combine: Combine, call: Call): Value {
  const [target, axis] = [atLeast1d(widen(self)), self.axis(dim)];
  const size = target.shape[axis];
  // PyTorch's `index_copy` and `index_add` differ in the class of their error.
  const kind = combine === replace ? 'IndexError' : 'RuntimeError';
  const positions = checked(index.flatten(), size, call, kind, outOfBounds(axis, size));
  const updates = source.rank > 0 ? source.permute([axis, ...without(source.axes(), [axis])]) : source;
  return scatter(target, { axes: [axis], indices: [positions] }, updates, combine);
}

const isMask = (index: Value | null): boolean => index?.dtype === 'bool' || index?.dtype === 'uint8';

/** The selection of `self[indices]`, and the order in which PyTorch has the axes that {@link gather} gives. */
function advancedIndexOf({ self, indices }: Arguments, call: Call): Selection & { order: number[] } {
  if (indices.some(isMask)) call.refuse('with a mask, which selects a number of elements that changes');
  const axes = range(0, indices.length).filter((axis) => indices[axis]);
  if (axes.length === 0) call.refuse('with no index');
  const positions = axes.map((axis) => wrapped(indices[axis]!, self, axis, call));
  const leading = broadcastShapes(...positions.map(({ shape }) => shape)).length;
  // The indices' axes take the place of indexed axes that are neighbours, and otherwise come first.
  const moved = leading + (axes.at(-1)! - axes[0] < axes.length ? axes[0] : 0);
  const order = [
    ...range(leading, moved),
    ...range(0, leading),
    ...range(moved, leading + self.rank - axes.length),
  ];
  return { axes, indices: positions, order };
}

/** `self[mask] = values`, where `values` is the same for each element that the mask selects. */
function putByMask({ self, indices, values, accumulate: adds }: Arguments, call: Call): Value {
  const first = indices.findIndex((index) => index !== null);
  const mask = indices[first]!;
  const rest = self.rank - first - mask.rank;
  const varies = values.shape.slice(0, Math.max(values.rank - rest, 0)).some((size) => size !== 1);
  if (varies || indices.slice(first + 1).some((index) => index !== null))
    call.refuse('with a mask, unless that is the only index and every element gets the same value');
  const filler = values.reshape(rest > 0 ? values.shape.slice(-rest) : []);
  return self.fill(
    mask.expand(self.shape, range(first, first + mask.rank)),
    adds ? self.add(filler) : filler,
  );
}

function indexPut(args: Arguments, call: Call): Value {
  call.implied('unsafe');
  if (args.indices.some(isMask)) return putByMask(args, call);
  const { self, values, accumulate: adds } = args;
  const { order, ...selection } = advancedIndexOf(args, call);
  const shape = range(-order.length, 0).map((dim) => values.shape.at(dim) ?? 1);
  return scatter(
    widen(self),
    selection,
    values.reshape(shape).permute(inverseOf(order)),
    adds ? accumulate : replace,
  );
}

export const indexing: Rules<Arguments> = {
  embedding({ weight, indices }, call) {
    // These concern only the gradient.
    call.implied('paddingIdx', 'scaleGradByFreq');
    return select(
      weight,
      0,
      checked(indices, weight.shape[0], call, 'IndexError', 'index out of range in self'),
    );
  },
  embedding_dense_backward({ gradOutput, indices, paddingIdx, scaleGradByFreq }, call) {
    call.implied('numWeights');
    const grad = widen(gradOutput);
    const zeros = call.builder.full(0, { dtype: grad.dtype, shape: call.result.shape });
    const rows = { axes: [0], indices: [indices] };
    const sums = scatter(zeros, rows, grad, accumulate);
    const counts = scatter(zeros.narrow(1, 0, 1), rows, grad.like(1), accumulate);
    const scaled = scaleGradByFreq ? sums.div(counts.max(1)) : sums;
    return paddingIdx < 0 ? scaled : scaled.fill(zeros.positions(0).eq(paddingIdx), 0);
  },
  one_hot({ self }, call) {
    call.implied('numClasses');
    const { shape } = call.result;
    const message = 'Class values must be non-negative and smaller than num_classes, but one is {}.';
    const classes = checked(self, shape.at(-1)!, call, 'RuntimeError', message);
    return classes.reshape([...self.shape, 1]).eq(call.builder.iota(shape, self.rank));
  },
  index(args, call) {
    const { order, ...selection } = advancedIndexOf(args, call);
    return gather(args.self, selection).permute(order);
  },
  index_put: indexPut,
  _index_put_impl: indexPut,
  index_select({ self, dim, index }, call) {
    const [source, axis] = [atLeast1d(self), self.axis(dim)];
    return select(
      source,
      axis,
      checked(index, source.shape[axis], call, 'IndexError', 'index out of range in self'),
    );
  },
  index_add: (args, call) => scatterSlices(args, widen(args.source).mul(args.alpha), accumulate, call),
  index_copy: (args, call) => scatterSlices(args, args.source, replace, call),
  index_fill({ self, dim, index, value }, call) {
    const [target, axis] = [atLeast1d(self), self.axis(dim)];
    return scatter(target, { axes: [axis], indices: [wrapped(index, target, axis, call)] }, value, replace);
  },
  take: ({ self, index }, call) => select(self.flatten(), 0, wrapped(index, self.flatten(), 0, call)),
  put({ self, index, source, accumulate: adds }, call) {
    const flat = widen(self).flatten();
    const selection = { axes: [0], indices: [wrapped(index.flatten(), flat, 0, call)] };
    return scatter(flat, selection, source.flatten(), adds ? accumulate : replace);
  },
  gather: (args, call) => gather(atLeast1d(args.self), elementsOf(args, call)),
  scatter: unlessEmpty((args, call) =>
    scatterElements(args, args.reduce ? COMBINATIONS[args.reduce] : replace, call),
  ),
  scatter_add: unlessEmpty((args, call) => scatterElements(args, accumulate, call)),
  scatter_reduce: unlessEmpty((args, call) => {
    const { self, reduce, includeSelf } = args;
    const [target, selection] = [atLeast1d(widen(self)), elementsOf(args, call)];
    const hits = scatter(
      call.builder.full(0, { dtype: 'int64', shape: target.shape }),
      selection,
      call.builder.scalar(1, 'int64'),
      accumulate,
    );
    const [lowest, highest] = limitsOf(target.dtype);
    const neutral = { prod: 1, amax: lowest, amin: highest }[reduce!] ?? 0;
    const start = includeSelf ? target : target.fill(hits.gt(0), neutral);
    const combined = scatter(start, selection, updatesOf(args), COMBINATIONS[reduce!]);
    if (reduce !== 'mean') return combined;
    return self.isFloat
      ? combined.div(hits.add(includeSelf).max(1))
      : call.refuse('with the mean of integers');
  }),
};
