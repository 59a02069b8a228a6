// Frees the tensors that nothing can reach. `native/core/collector.cpp` decides when, apart from these calls.
import { native } from '../native';
import type { Tensor } from '../tensor';
import { runBeforeFreeing } from './ownership';

/** A full collection pauses for as long as the program's heap is large, which fewer bytes than these are not worth. */
const BYTES_WORTH_COLLECTING = 2 ** 20;

/**
 * Marks the end of a step: a training batch, a served request or a batch from a loader. Few tensors are alive
 * then, so it is the best moment to collect. It costs next to nothing while little memory waits.
 */
export function endStep(): void {
  native.endStep();
}

/** Frees every tensor of this thread that JavaScript can no longer reach. It pauses for a full collection. */
export function collectGarbage(): void {
  runBeforeFreeing();
  native.collectGarbage();
}

/** {@link collectGarbage}, for a caller that has dropped a few copies of `tensors`. Small ones can wait for the collector. */
export function collectCopiesOf(tensors: readonly Tensor[]): void {
  const bytes = tensors.reduce((sum, tensor) => sum + tensor.numel() * tensor.elementSize(), 0);
  if (bytes >= BYTES_WORTH_COLLECTING) collectGarbage();
}

/** The number of handles that have not been freed yet, whether or not they can be reached. It does not collect. */
export function countHandles(): number {
  return native.liveTensors();
}

/** The number of tensors that this thread can still reach. It pauses for a full collection, so a leak is all that makes it grow. */
export function liveTensors(): number {
  collectGarbage();
  return countHandles();
}

/** Gives back the freed host memory that is kept for new tensors, which is at most 256 MiB. Each run ends with this. */
export function emptyHostCache(): void {
  endStep();
  native.emptyHostCache();
}
