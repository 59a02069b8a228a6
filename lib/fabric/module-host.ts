// What stands behind a LightningModule's `log`, `optimizers`, `manualBackward` and so on when a Fabric has set it up.
import { warnOnce } from '../common/warn';
import type { FabricView, GradientClipAlgorithm, LightningModule, TrainerView } from '../core';
import { attachModule } from '../core/lightning-module';
import type { Optimizer } from '../optim';
import type { Tensor } from '../tensor';
import { clipGradients } from './clipping';
import type { Placements } from './placements';
import { unwrap } from './wrappers';

/** Connects `module` to `fabric`. Its `trainer` then has what the two have in common, and no counters. */
export function attachToFabric(
  module: LightningModule,
  fabric: FabricView,
  placements: Placements,
  optimizers: readonly Optimizer[],
): void {
  const { strategy, logger, loggers, globalRank, localRank, nodeRank, worldSize, isGlobalZero } = fabric;
  const trainer: Partial<TrainerView> = {
    ...{ strategy, logger, loggers, globalRank, localRank, nodeRank, worldSize, isGlobalZero },
    state: { status: 'initializing', fn: undefined, stage: undefined },
    optimizers: optimizers.map(unwrap),
    lrSchedulerConfigs: [],
    print: (...values) => fabric.print(...values),
  };
  attachModule(module, {
    trainer: trainer as TrainerView,
    log(name, value, options) {
      if (options?.onEpoch || options?.syncDist) {
        warnOnce(
          `log('${name}'): onEpoch and syncDist need a Trainer. A Fabric logs the value of rank 0 at once: reduce it with a metric or fabric.allReduce.`,
        );
      }
      if (options?.logger !== false) fabric.log(name, value as number | Tensor);
    },
    steppingOptimizers: () => optimizers,
    manualBackward: (loss, options) => fabric.backward(loss, options),
    clipGradients: (optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm) =>
      void clipGradients(placements, unwrap(optimizer), [
        { [algorithm === 'value' ? 'clipVal' : 'maxNorm']: value },
      ]),
  });
  // Not enumerable, so that it is no part of what is searched for parameters, copied or sent to another process.
  if (!Object.keys(module).includes('fabric'))
    Object.defineProperty(module, 'fabric', { value: fabric, writable: true, configurable: true });
}
