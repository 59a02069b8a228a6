// Arithmetic on shapes and axes.

export type Shape = readonly number[];

/** The integers from `start` up to `end`. */
export function range(start: number, end: number): number[] {
  return Array.from({ length: Math.max(end - start, 0) }, (_, i) => start + i);
}

/** The shape to which all of `shapes` broadcast. */
export function broadcastShapes(...shapes: Shape[]): number[] {
  const rank = Math.max(...shapes.map(({ length }) => length));
  return range(-rank, 0).map((i) => shapes.map((shape) => shape.at(i) ?? 1).find((size) => size !== 1) ?? 1);
}

/** `items` without those at `positions`. */
export function without<T>(items: readonly T[], positions: readonly number[]): T[] {
  return items.filter((_, i) => !positions.includes(i));
}

/** The permutation that undoes `order`. */
export function inverseOf(order: readonly number[]): number[] {
  return order.map((_, i) => order.indexOf(i));
}
