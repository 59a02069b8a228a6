// Manual optimization: the module's `trainingStep` runs the backward pass and steps the optimizers itself.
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

  constructor(
    private readonly parts: Pick<StepParts, 'hooks' | 'steps' | 'progress'>,
    optimizers: readonly Optimizer[],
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
  run({ batch, batchIdx, hiddens }: StepArgs): StepResult {
    const { hooks, steps } = this.parts;
    const args = hooks.module.truncatedBpttSteps ? [batch, batchIdx, hiddens] : [batch, batchIdx];
    return detached(resultOf(hooks.module, steps.run('trainingStep', args)));
  }
}
