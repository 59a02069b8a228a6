// Finds and replaces the tensors inside nested values.
import { contentsOf, map } from '../common/tree';
import { Tensor } from './tensor';

/** Calls `visit` for each tensor that `value` refers to, also through Sets and objects of any class. */
export function forEachTensor(value: unknown, visit: (tensor: Tensor) => void): void {
  if (value instanceof Tensor) return visit(value);
  if (typeof value !== 'object' || value === null) return;
  // A set's iterator also yields what is added meanwhile, so this is both the queue and the cycle guard.
  const containers = new Set([value]);
  for (const container of containers) {
    for (const item of contentsOf(container)) {
      if (item instanceof Tensor) visit(item);
      else if (typeof item === 'object' && item !== null) containers.add(item);
    }
  }
}

/** A copy of the tree `value` with each tensor replaced. Other objects are shared, or given to `replaceOther`. */
export function mapTensors<T>(
  value: T,
  replace: (tensor: Tensor) => Tensor,
  replaceOther?: (other: object) => unknown,
): T {
  return map(value, (leaf) => {
    if (leaf instanceof Tensor) return replace(leaf);
    return replaceOther && typeof leaf === 'object' && leaf !== null ? replaceOther(leaf) : leaf;
  }) as T;
}
