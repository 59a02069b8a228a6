// Operators that move elements to places that the shapes decide: joining, padding, repeating, and views' derivatives.
import { product } from '../../../common/shapes';
import { accumulate, scatter, select } from '../elements';
import { widen } from '../promotion';
import type { Call, Rule, Rules } from '../rule';
import { range, type Shape } from '../shapes';
import type { Value } from '../value';
import { readView, writeView, type View } from '../views';

interface Arguments
  extends
    Record<'self' | 'gradOutput' | 'gradIn' | 'value', Value>,
    Record<'dim' | 'dim1' | 'dim2' | 'offset' | 'index' | 'start' | 'step' | 'size' | 'diagonal', number>,
    Record<'dims' | 'shifts' | 'repeats' | 'pad' | 'padding', number[]> {
  tensors: Value[];
}

/** Where an index that has left an axis of `size` finds its element. */
type Fold = (index: Value, size: number) => Value;

const reflect: Fold = (index, size) =>
  index
    .abs()
    .rsub(size - 1)
    .abs()
    .rsub(size - 1);
const replicate: Fold = (index, size) => index.clamp(0, size - 1);

/** The amounts before (0) or after (1) each axis of `x`. PyTorch lists them in pairs from the last axis on. */
function amountsOf(x: Value, pairs: readonly number[], side: 0 | 1): number[] {
  return x.axes().map((axis) => pairs[2 * (x.rank - 1 - axis) + side] ?? 0);
}

/** For each padded axis of `x`, where each position of the padded tensor reads from. */
function sourcesOf(x: Value, padding: readonly number[], fold: Fold): [number, Value][] {
  const [before, after] = [amountsOf(x, padding, 0), amountsOf(x, padding, 1)];
  return range(x.rank - padding.length / 2, x.rank).map((axis) => {
    const size = x.shape[axis];
    return [axis, fold(x.builder.iota([before[axis] + size + after[axis]], 0).sub(before[axis]), size)];
  });
}

/** The derivative of {@link select}: sums the slices of `parts` along `axis` into `size` of them. */
function unselect(parts: Value, axis: number, index: Value, size: number): Value {
  const zeros = parts.builder.full(0, { dtype: parts.dtype, shape: parts.shape.with(axis, size) });
  const updates = parts.permute([axis, ...parts.axes().filter((other) => other !== axis)]);
  return scatter(zeros, { axes: [axis], indices: [index] }, updates, accumulate);
}

function paddingRules(name: string, fold: Fold): Rules<Arguments> {
  const forward: Rule<Arguments> = ({ self, padding }) =>
    sourcesOf(self, padding, fold).reduce((x, [axis, index]) => select(x, axis, index), self);
  const backward: Rule<Arguments> = ({ gradOutput, self, padding }) =>
    sourcesOf(self, padding, fold).reduce(
      (grad, [axis, index]) => unselect(grad, axis, index, self.shape[axis]),
      widen(gradOutput),
    );
  const rules: Rules<Arguments> = {};
  for (const rank of [1, 2, 3]) {
    rules[`${name}_pad${rank}d`] = forward;
    rules[`${name}_pad${rank}d_backward`] = backward;
  }
  return rules;
}

function denseView(shape: Shape): View {
  return { shape, strides: shape.map((_, axis) => product(shape.slice(axis + 1))), offset: 0 };
}

/** Zeros of the result's type, with `content` in the view that `locate` makes of them. */
function embed(
  content: Value,
  call: Call,
  locate: (whole: View, axis: (dim: number) => number) => Omit<View, 'shape'>,
): Value {
  call.implied('inputSizes');
  const zeros = call.builder.full(0, call.result);
  const view = { shape: content.shape, ...locate(denseView(zeros.shape), (dim) => zeros.axis(dim)) };
  return writeView(zeros.flatten(), view, content.to(zeros.dtype));
}

/** The diagonal that `torch.diagonal` takes of a contiguous tensor. */
function diagonalOf({ strides }: View, offset: number, first: number, second: number): Omit<View, 'shape'> {
  const others = strides.filter((_, axis) => axis !== first && axis !== second);
  return {
    strides: [...others, strides[first] + strides[second]],
    offset: offset >= 0 ? offset * strides[second] : -offset * strides[first],
  };
}

function roll(x: Value, dim: number, shift: number): Value {
  const size = x.shape[x.axis(dim)];
  const tail = size === 0 ? 0 : ((shift % size) + size) % size;
  return x.narrow(dim, size - tail, tail).concat(dim, x.narrow(dim, 0, size - tail));
}

function join(parts: Value[], dim: number, { builder, result }: Call): Value {
  const [first, ...rest] = parts.filter(({ count }) => count > 0);
  return first ? first.to(result.dtype).concat(dim, ...rest) : builder.full(0, result);
}

const interleave = (a: Shape, b: Shape): number[] => a.flatMap((size, i) => [size, b[i]]);
const heightOf = (x: Value): Value => x.positions(-1).sub(x.positions(-2));

export const movement: Rules<Arguments> = {
  cat: ({ tensors, dim }, call) => join(tensors, dim, call),
  stack: ({ tensors, dim }, call) =>
    join(
      tensors.map((tensor) => tensor.reshape(call.result.shape.with(dim, 1))),
      dim,
      call,
    ),
  flip: ({ self, dims }) => (dims.length > 0 ? self.reverse(self.axes(dims)) : self),
  roll({ self, shifts, dims }) {
    // PyTorch does not look at the dimensions of an empty tensor.
    if (self.count === 0) return self;
    const start = dims.length > 0 ? self : self.flatten();
    return shifts.reduce((x, shift, i) => roll(x, dims[i] ?? 0, shift), start);
  },
  repeat({ self, repeats }) {
    const shape = repeats.map((_, i) => self.shape.at(i - repeats.length) ?? 1);
    return self
      .reshape(
        interleave(
          shape.map(() => 1),
          shape,
        ),
      )
      .expand(interleave(repeats, shape));
  },
  tril: ({ self, diagonal }) => self.where(heightOf(self).le(diagonal)),
  triu: ({ self, diagonal }) => self.where(heightOf(self).ge(diagonal)),
  constant_pad_nd: ({ self, pad, value }) =>
    self.pad(amountsOf(self, pad, 0), amountsOf(self, pad, 1), value),
  ...paddingRules('reflection', reflect),
  ...paddingRules('replication', replicate),
  select_backward: ({ gradOutput, dim, index }, call) =>
    embed(gradOutput, call, ({ shape, strides }, axis) => ({
      strides: strides.toSpliced(axis(dim), 1),
      offset: (index < 0 ? index + shape[axis(dim)] : index) * strides[axis(dim)],
    })),
  slice_backward({ gradOutput, dim, start, step }, call) {
    call.implied('end');
    return embed(gradOutput, call, ({ shape, strides }, axis) => ({
      strides: strides.with(dim, strides[axis(dim)] * step),
      offset: (start < 0 ? Math.max(start + shape[axis(dim)], 0) : start) * strides[axis(dim)],
    }));
  },
  diagonal_backward: ({ gradOutput, offset, dim1, dim2 }, call) =>
    embed(gradOutput, call, (whole, axis) => diagonalOf(whole, offset, axis(dim1), axis(dim2))),
  diagonal_copy: ({ self, offset, dim1, dim2 }, { result: { shape } }) =>
    readView(self.flatten(), {
      shape,
      ...diagonalOf(denseView(self.shape), offset, self.axis(dim1), self.axis(dim2)),
    }),
  diag_embed: ({ self, offset, dim1, dim2 }, call) =>
    embed(self, call, (whole, axis) => diagonalOf(whole, offset, axis(dim1), axis(dim2))),
  unfold_backward({ gradIn, dim, size, step }, call) {
    call.implied('inputSizes');
    const { shape } = call.result;
    const axis = dim < 0 ? dim + shape.length : dim;
    const windows = gradIn.builder.iota([gradIn.shape[axis], size], 0);
    const index = windows.mul(step).add(windows.positions(1)).flatten();
    const parts = widen(gradIn).permute(range(0, shape.length).toSpliced(axis + 1, 0, shape.length));
    return unselect(parts.reshape(shape.with(axis, index.count)), axis, index, shape[axis]);
  },
};
