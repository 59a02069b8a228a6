// A file is written in pieces, and a `fit` in the same thread goes on between them. So whatever saves its weights
// from beside it copies them first, and gets those of one step.
import type { Tensor } from '../tensor';

const sources = new Set<() => readonly Tensor[]>();

/** Says that the tensors which `list` gives may change at any `await`, until the returned function is called. */
export function markLive(list: () => readonly Tensor[]): () => void {
  sources.add(list);
  return () => sources.delete(list);
}

/** Gives a function that copies a tensor if it shares memory with a live one, and otherwise returns it. */
export function steadier(): (tensor: Tensor) => Tensor {
  const live = [...sources]
    .flatMap((list) => list())
    .filter((tensor) => !tensor.isDisposed && !tensor.isSparse);
  const storages = new Set(live.map(({ storageId }) => storageId));
  return (tensor) => (storages.has(tensor.storageId) ? tensor.clone() : tensor);
}
