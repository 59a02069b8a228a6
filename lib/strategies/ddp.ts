// Distributed data parallel: every process holds the whole model, and their gradients are averaged.
import type { Awaitable } from '../core';
import { ParallelStrategy } from './parallel';
import type { RunRequest, StrategyOptions } from './strategy';
import { unavailable } from './unavailable';

/** Options of {@link DDPStrategy}. */
export interface DDPOptions extends StrategyOptions {
  /** Allow parameters that get no gradient in a step. */
  findUnusedParameters?: boolean;
}

/** `strategy: 'ddp'`: the script is run again for each further rank. */
export class DDPStrategy<Options extends DDPOptions = DDPOptions> extends ParallelStrategy<Options> {
  static override distributedBackend = 'ddp';
  protected static override optionNames = [...ParallelStrategy.optionNames, 'findUnusedParameters'];

  override setupEnvironment(_request: RunRequest): Awaitable<void> {
    throw unavailable(this);
  }
}
