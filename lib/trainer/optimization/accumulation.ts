// Makes the batches of an accumulation window, on all ranks, add up to the gradient of one large batch.
// The window's total weight is known only at its end. So each loss is divided as if all batches weighed as much
// as the first, which keeps it in float16's range, and the gradients are corrected if that turns out wrong.
import type { Strategy } from '../../strategies';

/** One optimizer's window. Its fields are plain data, and are saved in a checkpoint taken inside it. */
export class AccumulationWindow {
  /** Batches so far. */
  batches = 0;
  /** This rank's weight so far. */
  weight = 0;
  /** The guess at the window's weight, averaged over ranks. 0 until a batch has a loss. */
  expected = 0;

  /** Adds a batch to a window of `length` batches, and returns what its loss is to be divided by. */
  add(weight: number, length: number, strategy: Strategy): number {
    this.batches++;
    this.weight += weight;
    this.expected ||= strategy.meanWeight(weight) * length;
    return this.expected / weight;
  }

  /** Empties the window, and returns what its gradients are to be multiplied by. */
  close(length: number, strategy: Strategy): number {
    const factor = length > 1 && this.expected > 0 ? this.expected / strategy.meanWeight(this.weight) : 1;
    this.batches = this.weight = this.expected = 0;
    return factor;
  }
}
