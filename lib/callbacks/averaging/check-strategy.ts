// What weight averaging needs of a strategy: that each rank holds all the weights.
import { MisconfigurationError } from '../../common/errors';
import type { Callback, TrainerView } from '../../core';

/** Throws if the strategy keeps the true weights in shards, where `callback` could neither read nor replace them. */
export function refuseSharding(callback: Callback, { strategy }: TrainerView): void {
  if (strategy.holdsWholeModel) return;
  throw new MisconfigurationError(
    `${callback.constructor.name}: weights cannot be averaged under ${strategy.constructor.name}, which divides ` +
      "them among the ranks. Use strategy: 'ddp', or remove the callback.",
  );
}
