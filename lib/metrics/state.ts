// A metric's state, and how the states of several ranks or batches combine into one.
import { cat, stack, Tensor } from '../tensor';

/** A running total, or a list that grows with each update. */
export type StateValue = Tensor | Tensor[];

/** How one state combines over ranks. With `null`, tensors are stacked and lists joined. */
export type Reduction = 'sum' | 'mean' | 'min' | 'max' | 'cat' | null | ((stacked: Tensor) => Tensor);

/** Everything that a metric has accumulated, as plain data that can be sent to another rank or saved. */
export interface MetricState {
  /** The number of updates since the last reset. */
  updates: number;
  values: Record<string, StateValue>;
}

/** Joins the tensors of a list state along their first dimension. Scalars count as one row. */
export function dimZeroCat(value: StateValue): Tensor {
  if (value instanceof Tensor) return value.detach();
  if (value.length === 0) throw new RangeError('dimZeroCat: the list is empty. Call update before compute.');
  return cat(value.map((item) => (item.dim() === 0 ? item.reshape(1) : item)));
}

/** `tensor` itself if it is on `device`, and otherwise a copy there. */
export function onDevice(tensor: Tensor, device: Tensor['device']): Tensor {
  return tensor.device === device ? tensor : tensor.to(device);
}

/** The one value that `parts` amount to, on `device`. A mean weighs them equally, unless given `weights`. */
export function reduce(
  parts: readonly StateValue[],
  reduction: Reduction,
  device: Tensor['device'],
  weights: readonly number[] = parts.map(() => 1),
): StateValue {
  const tensors = parts.flat().map((tensor) => tensor.to(device));
  if (!(parts[0] instanceof Tensor)) return tensors;
  switch (reduction) {
    case 'sum':
      return tensors.reduce((total, part) => total.add(part));
    case 'mean':
      return tensors
        .map((part, i) => part.mul(weights[i]))
        .reduce((total, part) => total.add(part))
        .div(weights.reduce((total, weight) => total + weight));
    case 'min':
      return tensors.reduce((least, part) => least.minimum(part));
    case 'max':
      return tensors.reduce((most, part) => most.maximum(part));
    case 'cat':
      return dimZeroCat(tensors);
    case null:
      return stack(tensors);
    default:
      return reduction(stack(tensors));
  }
}
