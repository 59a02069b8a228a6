// Manual optimization: the module's `trainingStep` runs the backward pass and steps the optimizers itself.
import { overrideMethod } from '../../common/override';
import { warn } from '../../common/warn';
import type { StepResult } from '../../core';
import { proxyOptimizer } from '../../core/optimizer-proxy';
import type { Optimizer } from '../../optim';
import type { StepParts } from './automatic';
import { detached, resultOf, type StepArgs } from './step-result';
import type { Updater } from './updater';

/** Trains a module whose `automaticOptimization` is off. */
export class ManualOptimization {
  /** The optimizers as the module gets them. Their `step` is the Trainer's update, and counts as a global step. */
  readonly proxies: readonly Optimizer[];
  #hasWarned = false;

  constructor(
    private readonly parts: Pick<StepParts, 'hooks' | 'steps' | 'progress'>,
    private readonly optimizers: readonly Optimizer[],
    updater: Updater,
  ) {
    this.proxies = optimizers.map((optimizer) =>
      proxyOptimizer(optimizer, (closure) => {
        const loss = closure?.() ?? null;
        updater.update(optimizer, loss, closure);
        parts.progress.globalStep++;
        return loss;
      }),
    );
  }

  /** Runs the step, and gives its result. */
  run(args: StepArgs): StepResult {
    return this.parts.progress.globalStep > 0 || this.#hasWarned ? this.#step(args) : this.#watchedStep(args);
  }

  /** Until a step has counted, it watches for one that goes to an optimizer directly. */
  #watchedStep(args: StepArgs): StepResult {
    const { hooks, progress } = this.parts;
    let hasStepped = false;
    const restorers = this.optimizers.map((optimizer) => {
      const step = optimizer.step.bind(optimizer);
      return overrideMethod(optimizer, 'step', (closure) => ((hasStepped = true), step(closure)));
    });
    try {
      return this.#step(args);
    } finally {
      for (const restore of restorers.reverse()) restore();
      this.#hasWarned = hasStepped && progress.globalStep === 0;
      if (this.#hasWarned) {
        warn(
          `${hooks.module.constructor.name}.trainingStep steps an optimizer directly, which the Trainer does not ` +
            'count. While globalStep stays 0, no checkpoint is saved and maxSteps is never reached. Step this.optimizers().',
        );
      }
    }
  }

  #step({ batch, batchIdx, hiddens }: StepArgs): StepResult {
    const { hooks, steps } = this.parts;
    const args = hooks.module.truncatedBpttSteps ? [batch, batchIdx, hiddens] : [batch, batchIdx];
    return detached(resultOf(hooks.module, steps.run('trainingStep', args)));
  }
}
