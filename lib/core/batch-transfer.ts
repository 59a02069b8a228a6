// The three hooks through which a batch reaches its device, under a Trainer and under a Predictor.
import { MisconfigurationError } from '../common/errors';
import type { Step, Task } from '../common/task';
import type { Device } from '../tensor';

/** In the order that they are called. */
export const TRANSFER_HOOKS = [
  'onBeforeBatchTransfer',
  'transferBatchToDevice',
  'onAfterBatchTransfer',
] as const;

/** One of {@link TRANSFER_HOOKS}. */
export type TransferHook = (typeof TRANSFER_HOOKS)[number];

/** Where a batch goes, and how its hooks are found and called. */
export interface TransferRoute<Owner extends object> {
  device: Device;
  /** Moves a batch where there is no `transferBatchToDevice`. */
  move(batch: unknown): unknown;
  /** The object that defines a hook, if any does. */
  ownerOf(hook: TransferHook): Owner | undefined;
  call(owner: Owner, hook: TransferHook, args: unknown[]): Step<unknown>;
}

/** Takes a batch through the hooks that are defined, and to the device. */
export function* transferBatch<Owner extends object>(
  batch: unknown,
  dataloaderIdx: number,
  route: TransferRoute<Owner>,
): Task<unknown> {
  for (const hook of TRANSFER_HOOKS) {
    const owner = route.ownerOf(hook);
    const moves = hook === 'transferBatchToDevice';
    if (!owner) {
      if (moves) batch = route.move(batch);
      continue;
    }
    batch = yield* route.call(
      owner,
      hook,
      moves ? [batch, route.device, dataloaderIdx] : [batch, dataloaderIdx],
    );
    if (batch === undefined) {
      throw new MisconfigurationError(
        `${owner.constructor.name}.${hook} returned nothing. Return the batch, also when it was changed in place.`,
      );
    }
  }
  return batch;
}
