// Batch normalisation over the batches of all ranks together.
import { currentWorld, type ProcessGroup } from '../../distributed';
import { membersOf } from '../members';
import type { Module } from '../module';
import type { SumOverRanks } from '../shared-statistics';
import { BatchNorm } from './batch-norm';

const MAX_RANK = 8;

/**
 * Normalises each channel of `[N, C, …]` over the batches of all ranks, while training. With no process group it
 * is a plain batch norm. Under a Trainer, `syncBatchnorm: true` does the same for every batch-norm layer.
 */
export class SyncBatchNorm extends BatchNorm {
  static override readonly ranks = Array.from({ length: MAX_RANK - 1 }, (_, index) => index + 2);

  /** The ranks that share their statistics. `null` is all of them. */
  processGroup: ProcessGroup | null = null;

  /** Replaces each batch-norm layer in `module` by one of these, with the same tensors. Use what it returns. */
  static convertSyncBatchnorm<T extends Module>(
    module: T,
    processGroup: ProcessGroup | null = null,
  ): T extends BatchNorm ? SyncBatchNorm : T {
    const converted = new Map<Module, Module>();
    const convert = (child: Module): Module => {
      const known = converted.get(child);
      if (known) return known;
      converted.set(child, child instanceof BatchNorm ? synchronised(child, processGroup) : child);
      for (const { kind, holder, field, value } of membersOf(child)) {
        if (kind === 'module') Reflect.set(holder, field, convert(value));
      }
      return convert(child);
    };
    return convert(module) as T extends BatchNorm ? SyncBatchNorm : T;
  }

  protected override sumOverRanks(): SumOverRanks | undefined {
    const group = this.processGroup ?? currentWorld()?.group;
    if (!group || group.size() === 1) return undefined;
    return (
      super.sumOverRanks() ??
      ((values) => {
        const total = values.clone().contiguous();
        group.allReduce(total).wait();
        return total;
      })
    );
  }
}

function synchronised(layer: BatchNorm, processGroup: ProcessGroup | null): SyncBatchNorm {
  const { numFeatures, eps, momentum, affine, trackRunningStats, training } = layer;
  const { weight, bias, runningMean, runningVar, numBatchesTracked } = layer;
  const copy = new SyncBatchNorm({ numFeatures, eps, momentum, affine, trackRunningStats });
  return Object.assign(copy, {
    weight,
    bias,
    runningMean,
    runningVar,
    numBatchesTracked,
    training,
    processGroup,
  });
}
