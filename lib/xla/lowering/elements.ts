// Reads and writes the elements that tensors of indices pick.
import { broadcastShapes, range, without } from './shapes';
import { dimensionNumbers, integers } from './syntax';
import type { Value } from './value';

/** For each of `axes`, the positions along it. They broadcast together, and must be in range. */
export interface Selection {
  axes: readonly number[];
  indices: readonly Value[];
}

/** The indices side by side in a new last axis. */
function coordinatesOf({ indices }: Selection): Value {
  const shape = broadcastShapes(...indices.map((index) => index.shape));
  const [first, ...rest] = indices.map((index) =>
    index
      .to('int64')
      .expand(shape)
      .reshape([...shape, 1]),
  );
  return first.concat(-1, ...rest);
}

/** The selected parts of `source`: the axes of the indices come first, and then those that are not indexed. */
export function gather(source: Value, selection: Selection): Value {
  const { axes } = selection;
  const coordinates = coordinatesOf(selection);
  const leading = coordinates.rank - 1;
  const type = {
    dtype: source.dtype,
    shape: [...coordinates.shape.slice(0, -1), ...without(source.shape, axes)],
  };
  if (source.count === 0) return source.builder.full(0, type);
  return source.builder.emit('gather', [source, coordinates], type, {
    dimension_numbers: dimensionNumbers('gather', {
      offset_dims: range(leading, type.shape.length),
      collapsed_slice_dims: axes,
      start_index_map: axes,
      index_vector_dim: leading,
    }),
    slice_sizes: integers(source.shape.map((size, axis) => (axes.includes(axis) ? 1 : size))),
  });
}

/** How an element and its update make the new element. */
export type Combine = (old: Value, update: Value) => Value;

export const replace: Combine = (_, update) => update;
export const accumulate: Combine = (old, update) => old.add(update);

/** `target` with its selected parts updated. `updates` broadcasts to what {@link gather} would give. */
export function scatter(target: Value, selection: Selection, updates: Value, combine: Combine): Value {
  const { builder, dtype } = target;
  const { axes } = selection;
  const coordinates = coordinatesOf(selection);
  const leading = coordinates.rank - 1;
  const shape = [...coordinates.shape.slice(0, -1), ...without(target.shape, axes)];
  const numbers = dimensionNumbers('scatter', {
    update_window_dims: range(leading, shape.length),
    inserted_window_dims: axes,
    scatter_dims_to_operand_dims: axes,
    index_vector_dim: leading,
  });
  const operands = [target, coordinates, updates.to(dtype).expand(shape)];
  const region = builder.region([dtype, dtype], combine);
  return builder.emit('scatter', operands, target, { scatter_dimension_numbers: numbers }, region);
}

/** The selection that `torch.gather` makes: `index` along `axis`, and each element's own position along the others. */
export function along(axis: number, index: Value): Selection {
  const axes = index.axes();
  return { axes, indices: axes.map((other) => (other === axis ? index : index.positions(other))) };
}

/** The slices of `source` at the positions `index` along `axis`, whose axes take that one's place. */
export function select(source: Value, axis: number, index: Value): Value {
  const picked = gather(source, { axes: [axis], indices: [index] });
  const moved = index.rank + axis;
  return picked.permute([...range(index.rank, moved), ...index.axes(), ...range(moved, picked.rank)]);
}
