// Reads and writes a strided view of a flat array.
//
// Nearly every view nests: along each axis, from the longest stride down, the steps do not overlap. Such a view is
// reached by cutting the array into rows of one stride, axis by axis, which costs XLA nothing where the view is
// dense. Only one that overlaps itself, as `unfold` makes, needs indices.
import { product } from '../../common/shapes';
import { gather, replace, scatter, type Selection } from './elements';
import { inverseOf, type Shape } from './shapes';
import type { Value } from './value';

/** Where a tensor's elements lie in a flat array. */
export interface View {
  shape: Shape;
  strides: Shape;
  offset: number;
}

/** An axis along which a view moves through memory. */
interface Step {
  axis: number;
  size: number;
  stride: number;
}

function stepsOf({ shape, strides }: View): Step[] {
  const steps = shape.map((size, axis) => ({ axis, size, stride: strides[axis] }));
  return steps.filter(({ size, stride }) => size > 1 && stride > 0).sort((a, b) => b.stride - a.stride);
}

function spanOf(steps: readonly Step[]): number {
  return steps.reduce((span, { size, stride }) => span + (size - 1) * stride, 1);
}

function nests(steps: readonly Step[]): boolean {
  return steps.every(({ stride }, i) => spanOf(steps.slice(i + 1)) <= stride);
}

/** Cuts the last axis of `array` into a row for each position of the first step, at whole strides if it can. */
function cut(array: Value, [{ size, stride }, ...inner]: readonly Step[], offset: number) {
  const within = (offset % stride) + spanOf(inner) <= stride ? offset % stride : 0;
  const start = offset - within;
  const rows = array.narrow(-1, start, size * stride).reshape([...array.shape.slice(0, -1), size, stride]);
  return { rows, start, within };
}

function readNested(array: Value, steps: readonly Step[], offset: number): Value {
  if (steps.length === 0) return array.narrow(-1, offset, 1).reshape(array.shape.slice(0, -1));
  const { rows, within } = cut(array, steps, offset);
  return readNested(rows, steps.slice(1), within);
}

function writeNested(array: Value, steps: readonly Step[], offset: number, content: Value): Value {
  if (steps.length === 0) return array.splice(-1, offset, content.reshape([...content.shape, 1]));
  const { rows, start, within } = cut(array, steps, offset);
  const length = product(rows.shape.slice(-2));
  const joined = writeNested(rows, steps.slice(1), within, content).reshape(array.shape.with(-1, length));
  return array.splice(-1, start, joined.narrow(-1, 0, Math.min(length, array.shape.at(-1)! - start)));
}

function selectionOf({ builder }: Value, steps: readonly Step[], offset: number): Selection {
  const shape = steps.map(({ size }) => size);
  const start = builder.scalar(offset, 'int64');
  const index = steps.reduce((sum, { stride }, i) => sum.add(builder.iota(shape, i).mul(stride)), start);
  return { axes: [0], indices: [index] };
}

/** The axes of the steps in the view's order, and for each of them which step it is. */
function orderOf(steps: readonly Step[]): { axes: number[]; order: number[] } {
  const axes = steps.map(({ axis }) => axis).sort((a, b) => a - b);
  return { axes, order: axes.map((axis) => steps.findIndex((step) => step.axis === axis)) };
}

export function readView(array: Value, view: View): Value {
  const { shape, offset } = view;
  if (product(shape) === 0) return array.builder.full(0, { dtype: array.dtype, shape });
  const steps = stepsOf(view);
  const { axes, order } = orderOf(steps);
  const stored = nests(steps)
    ? readNested(array, steps, offset)
    : gather(array, selectionOf(array, steps, offset));
  const kept = shape.map((size, axis) => (axes.includes(axis) ? size : 1));
  return stored.permute(order).reshape(kept).expand(shape);
}

/** `array` with `content` in the elements of `view`. */
export function writeView(array: Value, view: View, content: Value): Value {
  const { shape, offset } = view;
  if (product(shape) === 0) return array;
  const steps = stepsOf(view);
  const { axes, order } = orderOf(steps);
  const stored = shape
    .reduce((part, _, axis) => (axes.includes(axis) ? part : part.narrow(axis, 0, 1)), content)
    .reshape(axes.map((axis) => shape[axis]))
    .permute(inverseOf(order));
  if (nests(steps)) return writeNested(array, steps, offset, stored);
  return scatter(array, selectionOf(array, steps, offset), stored, replace);
}
