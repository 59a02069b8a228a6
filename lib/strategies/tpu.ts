// The TPU strategy. It can be selected, so that a configuration is refused with the true reason.
import { ParallelStrategy } from './parallel';
import type { StrategyOptions } from './strategy';

/** Options of {@link TPUSpawnStrategy}. */
export interface TPUSpawnOptions extends StrategyOptions {
  debug?: boolean;
}

/** `strategy: 'tpu_spawn'`. libtorch has no XLA back end, so every run rejects with that reason. */
export class TPUSpawnStrategy extends ParallelStrategy<TPUSpawnOptions> {
  static override distributedBackend = 'tpu_spawn';
  protected static override optionNames = [...ParallelStrategy.optionNames, 'debug'];

  constructor(options: TPUSpawnOptions = {}) {
    super({ ...options, accelerator: 'tpu' });
  }
}
