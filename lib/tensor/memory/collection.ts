// Frees the tensors that nothing can reach. `native/core/collector.cpp` decides when, apart from these calls.
import { native } from '../native';
import { runBeforeFreeing } from './ownership';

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
