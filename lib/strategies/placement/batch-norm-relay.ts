// Synchronised batch norm that survives a rank skipping its batch. The ranks agree in a round which layer's sums
// come next, so a rank with nothing to compute can add zeros, and none has to read its device to find out.
import type { ProcessGroup } from '../../distributed';
import { BatchNorm, SyncBatchNorm, type Module } from '../../nn';
import { shareStatistics, statisticsOf } from '../../nn/shared-statistics';
import { scope, zeros, type Device, type Tensor } from '../../tensor';
import type { Rounds } from './rounds';

/** The `SyncBatchNorm` layers of `module` that have no group of their own, and with `all` its other batch norms. */
export function sharedLayersOf(module: Module, all: boolean): BatchNorm[] {
  return module
    .modules()
    .filter((layer) => layer instanceof BatchNorm)
    .filter((layer) => (layer instanceof SyncBatchNorm ? layer.processGroup === null : all));
}

/** Carries the sums of batch-norm layers between the ranks. A sum's topic is `2 * index` forward, and `2 * index + 1` backward. */
export class BatchNormRelay {
  constructor(
    private readonly layers: readonly BatchNorm[],
    rounds: Rounds,
    private readonly group: ProcessGroup,
    private readonly device: Device,
  ) {
    rounds.server.normalize = (topic) => scope(() => this.#addZeros(topic));
    layers.forEach((layer, index) => {
      shareStatistics(layer, (values, isBackward) => {
        rounds.askToNormalize(2 * index + Number(isBackward));
        return this.#sum(values.to({ device, copy: true }).contiguous()).to(values.device);
      });
    });
  }

  /** Leaves each layer to its own batch again. */
  close(): void {
    for (const layer of this.layers) shareStatistics(layer, undefined);
  }

  #addZeros(topic: number): void {
    const layer = this.layers[topic >> 1];
    const total = this.#sum(zeros([2 * layer.numFeatures + 1], { dtype: 'float64', device: this.device }));
    if (topic % 2 === 0) layer.trackStatistics(statisticsOf(total));
  }

  #sum(values: Tensor): Tensor {
    this.group.allReduce(values).wait();
    return values;
  }
}
