// Chooses how a batch is trained on: automatically or manually, whole or in the splits of truncated BPTT.
import type { StepResult } from '../../core';
import type { Optimizer } from '../../optim';
import { AutomaticOptimization, type StepParts } from './automatic';
import type { OptimizerSet } from './configure';
import { ManualOptimization } from './manual';
import type { StepArgs } from './step-result';
import { runSplits } from './tbptt';
import type { Updater } from './updater';

/** What trains a module with one set of optimizers. */
export class Optimization {
  readonly #automatic: AutomaticOptimization;
  readonly #manual: ManualOptimization;

  constructor(
    private readonly parts: StepParts,
    readonly set: OptimizerSet,
    updater: Updater,
  ) {
    this.#automatic = new AutomaticOptimization(parts, set, updater);
    this.#manual = new ManualOptimization(parts, set.optimizers, updater);
  }

  /** What the module's `optimizers()` gives. */
  get proxies(): readonly Optimizer[] {
    return this.#mode.proxies;
  }

  /** Trains on a batch. Gives the step's result, detached: a list of them for several optimizers or splits. */
  runBatch(batch: unknown, batchIdx: number, closes: boolean): unknown {
    const { hooks, settings } = this.parts;
    const args = { batch, batchIdx, optIdx: 0, hiddens: null, closes };
    if (!hooks.module.truncatedBpttSteps) return this.#step(args);
    return runSplits(hooks, this.set, args, settings.accumulateGradBatches > 1, (split) => this.#step(split));
  }

  /** Steps the optimizers on what the epoch's early end has left in their windows. Gives whether there was any. */
  closeWindows(batchIdx: number): boolean {
    return this.#automatic.closeWindows(batchIdx);
  }

  /** Runs one step and its backward pass, with no update. */
  closure(args: StepArgs, optimizer: Optimizer): StepResult {
    const result = this.#automatic.closure(args, optimizer);
    if (this.parts.hooks.module.truncatedBpttSteps) this.set.hiddens = result.hiddens ?? null;
    return result;
  }

  #step(args: StepArgs): StepResult | StepResult[] {
    return this.parts.steps.compiled('training', () => this.#mode.run(args));
  }

  get #mode(): AutomaticOptimization | ManualOptimization {
    return this.parts.hooks.module.automaticOptimization ? this.#automatic : this.#manual;
  }
}
