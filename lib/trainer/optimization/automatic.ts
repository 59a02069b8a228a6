// Automatic optimization: the module computes a loss, and the Trainer does the rest. All of it is synchronous.
import { MisconfigurationError } from '../../common/errors';
import { warnOnce } from '../../common/warn';
import type { StepResult } from '../../core';
import { proxyOptimizer } from '../../core/optimizer-proxy';
import type { Optimizer } from '../../optim';
import type { Strategy } from '../../strategies';
import type { Tensor } from '../../tensor';
import type { Hooks } from '../hooks';
import type { StepRunner } from '../loops/step';
import type { Settings } from '../options/settings';
import type { Progress } from '../state/progress';
import type { OptimizerSet } from './configure';
import { forwardOnReplicas } from './replica-results';
import { detached, lossOf, resultOf, weightOf, type StepArgs } from './step-result';
import type { Updater } from './updater';

/** What the training step works with. */
export interface StepParts {
  hooks: Hooks;
  steps: StepRunner;
  strategy: Strategy;
  settings: Readonly<Settings>;
  progress: Progress;
}

/** Trains a module whose `automaticOptimization` is on. */
export class AutomaticOptimization {
  /** The optimizers as the module gets them. Their `step` runs the closure and then the Trainer's update. */
  readonly proxies: readonly Optimizer[];

  constructor(
    private readonly parts: StepParts,
    private readonly set: OptimizerSet,
    private readonly updater: Updater,
  ) {
    this.proxies = set.optimizers.map((optimizer) =>
      proxyOptimizer(optimizer, (closure) => {
        const loss = closure?.() ?? null;
        updater.update(optimizer, loss, closure);
        return loss;
      }),
    );
  }

  /** Runs the training step for each optimizer. Gives the step's result, or a list of them for several. */
  run(args: StepArgs): StepResult | StepResult[] {
    const { hooks, progress } = this.parts;
    const { optimizers } = this.set;
    if (optimizers.length === 1) return this.#trainingStep(args, optimizers[0]);
    if (optimizers.length === 0) {
      const result = detached(this.#forward(args));
      if (args.closes) progress.globalStep++;
      return result;
    }
    return this.proxies.map((proxy, optIdx) =>
      hooks.module.toggledOptimizer(proxy, () => this.#trainingStep({ ...args, optIdx }, optimizers[optIdx])),
    );
  }

  /** The training step: forward, backward, and where the window closes, unscale, clip and update. */
  #trainingStep(args: StepArgs, optimizer: Optimizer): StepResult {
    const { hooks, progress } = this.parts;
    if (args.closes && hooks.overrides('optimizerStep'))
      return this.#stepThroughModule(args.batchIdx, args.optIdx, () => this.closure(args, optimizer));

    const result = this.#forward(args);
    this.#backward(result, args, optimizer);
    const output = detached(result);
    if (!args.closes) return output;

    const reevaluate = (): Tensor | null => this.closure(args, optimizer).loss ?? null;
    hooks.as(hooks.module, 'optimizerStep', () =>
      this.updater.update(optimizer, output.loss ?? null, reevaluate),
    );
    progress.globalStep++;
    return output;
  }

  /** A module's own `optimizerStep` decides when the gradients are computed, so it gets `compute` as a closure. */
  #stepThroughModule(batchIdx: number, optIdx: number, compute: () => StepResult): StepResult {
    const { hooks, progress } = this.parts;
    let first: StepResult | undefined;
    hooks.callModuleSync('optimizerStep', progress.epoch, batchIdx, this.proxies[optIdx], () => {
      const result = compute();
      first ??= result;
      return result.loss ?? null;
    });
    if (!first) {
      throw new MisconfigurationError(
        `${hooks.module.constructor.name}.optimizerStep never ran its closure, which does the training step. ` +
          'Call optimizer.step(closure), or closure() to skip the update.',
      );
    }
    progress.globalStep++;
    return first;
  }

  /** Closes each open window as a skipped batch would. Gives whether there was one. */
  closeWindows(batchIdx: number): boolean {
    const { hooks, strategy, settings } = this.parts;
    const { optimizers, windows } = this.set;
    if (windows.every(({ batches }) => batches === 0)) return false;
    optimizers.forEach((optimizer, optIdx) => {
      const close = (): void => {
        if (windows[optIdx].expected > 0) strategy.skipBackward(true);
        this.#closeWindow(optIdx, optimizer, settings.accumulateGradBatches);
        this.#stepThroughModule(batchIdx, optIdx, () => ({}));
      };
      if (optimizers.length === 1) close();
      else hooks.module.toggledOptimizer(this.proxies[optIdx], close);
    });
    return true;
  }

  /** The forward and backward passes alone. */
  closure(args: StepArgs, optimizer: Optimizer): StepResult {
    const result = this.#forward(args);
    this.#backward(result, args, optimizer);
    return detached(result);
  }

  #forward(args: StepArgs): StepResult | undefined {
    const { hooks, strategy } = this.parts;
    const { deviceSteps } = strategy;
    if (!deviceSteps?.otherBatches.length) return this.#forwardOnce(args);
    return forwardOnReplicas(hooks.module, deviceSteps, args.batch, (batch) =>
      this.#forwardOnce({ ...args, batch }),
    );
  }

  #forwardOnce({ batch, batchIdx, optIdx, hiddens }: StepArgs): StepResult | undefined {
    const { module } = this.parts.hooks;
    const count = this.set.optimizers.length;
    const args = count > 1 ? [batch, batchIdx, optIdx] : [batch, batchIdx];
    if (module.truncatedBpttSteps) args.push(hiddens);
    const output = this.parts.steps.run('trainingStep', args);
    if (output === undefined && count > 0) {
      warnOnce(
        `${module.constructor.name}.trainingStep returned nothing, so nothing is learnt from the batch. Return the loss, or null to skip it.`,
      );
    }
    return resultOf(module, output);
  }

  /** Adds the batch's gradients to its accumulation window, after clearing them if it opens one. */
  #backward(result: StepResult | undefined, args: StepArgs, optimizer: Optimizer): void {
    const { hooks, strategy, settings, progress } = this.parts;
    const { batch, batchIdx, optIdx, closes } = args;
    const loss = lossOf(hooks.module, result);
    const window = this.set.windows[optIdx];
    const length = window.batches === 0 && closes ? 1 : settings.accumulateGradBatches;
    if (window.batches === 0) {
      hooks.callSync('onBeforeZeroGrad', optimizer);
      hooks.callModuleSync('optimizerZeroGrad', progress.epoch, batchIdx, optimizer);
    }

    const alone = length === 1 && strategy.worldSize === 1 && result?.weight === undefined;
    const weight = !loss ? 0 : alone ? 1 : weightOf(result, batch);
    const divisor = window.add(weight, length, strategy);
    if (loss && weight > 0) this.updater.backward(divisor === 1 ? loss : loss.div(divisor), closes);
    else if (window.expected > 0) strategy.skipBackward(closes);
    if (closes) this.#closeWindow(optIdx, optimizer, length);
  }

  /** Corrects the window's gradients, where its batches weighed other than was expected. */
  #closeWindow(optIdx: number, optimizer: Optimizer, length: number): void {
    const { strategy } = this.parts;
    const correction = this.set.windows[optIdx].close(length, strategy);
    if (correction !== 1) strategy.scaleGradients(optimizer, correction);
  }
}
