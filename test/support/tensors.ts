// Counts of tensors that do not depend on when the collector runs.
import { torch } from 'fulmen';
import { collectGarbage } from '#lib/tensor/memory/index';

/** The number of live tensors once those that earlier tests dropped are gone, so that it cannot fall by itself. */
export function settledCount(): number {
  for (let before = Infinity; ;) {
    collectGarbage();
    const count = torch.liveTensors();
    if (count === before) return count;
    before = count;
  }
}
