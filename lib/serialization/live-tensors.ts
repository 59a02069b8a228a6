// A file is written in pieces, and a `fit` in the same thread trains on between them. So a save from outside that `fit`
// first copies the tensors that it changes, and the file holds the weights of one step.
import type { Tensor } from '../tensor';

/** The tensors that one `fit` changes in place. */
interface LiveTensors {
  list(): readonly Tensor[];
  /** Whether the code that is running belongs to that `fit`, which waits for the hooks that it calls. */
  isInside(): boolean;
}

const sources = new Set<LiveTensors>();

/** Says that `tensors` may change at any `await`, until the returned function is called. */
export function markLive(tensors: LiveTensors): () => void {
  sources.add(tensors);
  return () => sources.delete(tensors);
}

/** Whether a `fit` is training `tensor`, and the code that is running is no part of that `fit`. */
export function isTrainedElsewhere(tensor: Tensor): boolean {
  return [...sources].some((source) => !source.isInside() && source.list().includes(tensor));
}

/**
 * Gives a function that copies a tensor if it shares memory with a live one, and otherwise returns it. A hook of the
 * `fit` gets copies only with `evenInside`, which is for calls that hooks often leave running.
 */
export function steadier(evenInside = false): (tensor: Tensor) => Tensor {
  const live = [...sources]
    .flatMap((source) => (evenInside || !source.isInside() ? source.list() : []))
    .filter((tensor) => !tensor.isDisposed && !tensor.isSparse);
  const storages = new Set(live.map(({ storageId }) => storageId));
  return (tensor) => (storages.has(tensor.storageId) ? tensor.clone() : tensor);
}
