// One training batch, from the step to the optimizer's update. Everything here is synchronous.
import { MisconfigurationError } from '../../common/errors';
import { describe, isPlainObject } from '../../common/values';
import { warnOnce } from '../../common/warn';
import type { BackwardOptions, Closure, GradientClipAlgorithm, StepResult } from '../../core';
import type { Optimizer } from '../../optim';
import { mapTensors, Tensor } from '../../tensor';
import type { Context } from '../context';
import { batchSizeOf } from '../../core/batch-size';
import { Window } from './accumulation';
import { runStep } from './step';

/** One step hook's call: what it gets, and whether the optimizer steps after it. */
export interface Turn {
  batch: unknown;
  batchIdx: number;
  optIdx: number;
  hiddens: unknown;
  closes: boolean;
}

/** One Trainer's optimization. */
export class Optimization {
  /** What the last split of truncated BPTT returned as `hiddens`, detached. */
  hiddens: unknown = null;
  /** The optimizers as the module gets them: their `step` is {@link Optimization.step}. */
  stepping: readonly Optimizer[] = [];
  /** Each optimizer's accumulation window. */
  windows: Window[] = [];
  /** Whether gradients are scaled, as a gradient scaler leaves them everywhere but inside an optimizer's step. */
  #areScaled = false;
  /** The clipping that waits for each optimizer's gradients to be unscaled. */
  readonly #clips = new Map<Optimizer, () => void>();

  constructor(private readonly context: Context) {}

  /** Starts afresh with these optimizers. */
  reset(optimizers: readonly Optimizer[]): void {
    this.windows = optimizers.map(() => new Window());
    this.#clips.clear();
    this.stepping = optimizers.map((optimizer) => {
      const step = (closure?: Closure): Tensor | null => this.step(optimizer, closure);
      return new Proxy(optimizer, {
        get(target, key): unknown {
          if (key === 'step') return step;
          const value: unknown = Reflect.get(target, key);
          // Bound, because a method cannot reach #private fields through a proxy.
          return typeof value === 'function' && key !== 'constructor' ? value.bind(target) : value;
        },
        set: (target, key, value) => Reflect.set(target, key, value),
      });
    });
  }

  /** Trains on a batch. Gives the step's result, detached: a list of them for several optimizers or splits. */
  runBatch(batch: unknown, batchIdx: number, closes: boolean): unknown {
    const { module, hooks, settings } = this.context;
    if (!module.truncatedBpttSteps) return this.#runSplit(batch, batchIdx, closes);

    const splits = hooks.callModuleSync('tbpttSplitBatch', batch, module.truncatedBpttSteps) as unknown[];
    this.hiddens = null;
    return splits.map((split, index) => {
      const last = index === splits.length - 1;
      return this.#runSplit(split, batchIdx, settings.accumulateGradBatches === 1 || (closes && last));
    });
  }

  #runSplit(batch: unknown, batchIdx: number, closes: boolean): unknown {
    const { module, progress } = this.context;
    const { stepping, hiddens } = this;
    const turn = { batch, batchIdx, optIdx: 0, hiddens, closes };
    if (!module.automaticOptimization) return this.#keep(this.#forward(turn));
    if (stepping.length === 1) return this.#optimize(turn);
    if (stepping.length === 0) {
      const result = this.#keep(this.#forward(turn));
      if (closes) progress.globalStep++;
      return result;
    }
    return stepping.map((optimizer, optIdx) => {
      module.toggleOptimizer(optimizer);
      try {
        return this.#optimize({ ...turn, optIdx });
      } finally {
        module.untoggleOptimizer(optimizer);
      }
    });
  }

  #optimize(turn: Turn): StepResult {
    const { hooks, module, progress, trainer } = this.context;
    const optimizer = trainer.optimizers[turn.optIdx];
    if (!turn.closes) return this.closure(turn, optimizer);

    let first: StepResult | undefined;
    hooks.callModuleSync('optimizerStep', progress.epoch, turn.batchIdx, this.stepping[turn.optIdx], () => {
      const result = this.closure(turn, optimizer);
      first ??= result;
      return result.loss ?? null;
    });
    if (!first) {
      throw new MisconfigurationError(
        `${module.constructor.name}.optimizerStep never ran its closure, which does the training step. ` +
          'Call optimizer.step(closure), or closure() to skip the update.',
      );
    }
    progress.globalStep++;
    return first;
  }

  /** Runs the step and the backward pass, after clearing the gradients if it opens a window. */
  closure(turn: Turn, optimizer: Optimizer): StepResult {
    const { hooks, strategy, settings, progress } = this.context;
    const result = this.#forward(turn);
    const loss = this.#lossOf(result);
    const window = this.windows[turn.optIdx];
    const length = window.batches === 0 && turn.closes ? 1 : settings.accumulateGradBatches;
    if (window.batches === 0) {
      hooks.callSync('onBeforeZeroGrad', optimizer);
      hooks.callModuleSync('optimizerZeroGrad', progress.epoch, turn.batchIdx, optimizer);
    }

    const alone = length === 1 && strategy.worldSize === 1 && result?.weight === undefined;
    const weight = !loss ? 0 : alone ? 1 : weightOf(result, turn.batch);
    const divisor = window.add(weight, length, strategy);
    if (loss && weight > 0) this.backward(divisor === 1 ? loss : loss.div(divisor), turn.closes);
    else if (window.expected > 0) strategy.skipBackward(turn.closes);

    const correction = turn.closes ? window.close(length, strategy) : 1;
    if (correction !== 1) strategy.scaleGradients(optimizer, correction);
    return this.#keep(result);
  }

  /** Runs the backward pass between its hooks. `sync` is false inside an accumulation window. */
  backward(loss: Tensor, sync: boolean, options?: BackwardOptions): void {
    const { hooks, module, strategy } = this.context;
    const scaled = strategy.precisionPlugin.preBackward(loss);
    this.#areScaled = scaled !== loss;
    hooks.callSync('onBeforeBackward', scaled);
    hooks.as(module, 'backward', () => strategy.backward(scaled, sync, options));
    hooks.callSync('onAfterBackward');
  }

  /** Clips an optimizer's gradients. The limit is one on true gradients, so scaled ones are clipped in its step. */
  clip(optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm): void {
    const clip = (): void => this.context.strategy.clipGradients(optimizer, value, algorithm);
    if (this.#areScaled) this.#clips.set(optimizer, clip);
    else clip();
  }

  /**
   * Steps an optimizer through the strategy. The closure runs first, out here, so that the step's tensors belong
   * to the batch's scope and a gradient scaler finds complete gradients; the optimizer's first call replays it.
   */
  step(optimizer: Optimizer, closure: Closure | undefined): Tensor | null {
    const { hooks, module, strategy, settings, progress } = this.context;
    const beforeUpdate = (): void => {
      this.#areScaled = false;
      this.#clips.get(optimizer)?.();
      this.#clips.delete(optimizer);
      hooks.callSync('onBeforeOptimizerStep', optimizer);
      if (!module.automaticOptimization) return;
      const { gradientClipVal, gradientClipAlgorithm } = settings;
      hooks.callModuleSync('configureGradientClipping', optimizer, gradientClipVal, gradientClipAlgorithm);
    };
    const loss = closure?.() ?? null;
    let calls = 0;
    const replay = (): Tensor | null => {
      if (calls++ === 0) return loss;
      const fresh = closure?.() ?? null;
      beforeUpdate();
      return fresh;
    };
    const wereScaled = this.#areScaled;
    strategy.optimizerStep(optimizer, beforeUpdate, closure && replay);
    this.#areScaled = wereScaled;
    if (!module.automaticOptimization) progress.globalStep++;
    return loss;
  }

  #forward({ batch, batchIdx, optIdx, hiddens }: Turn): StepResult | undefined {
    const { module } = this.context;
    const args = [batch, batchIdx];
    if (module.automaticOptimization && this.stepping.length > 1) args.push(optIdx);
    if (module.truncatedBpttSteps) args.push(hiddens);
    const output = runStep(this.context, 'trainingStep', args);
    if (output instanceof Tensor) return { loss: output };
    if (output === undefined && module.automaticOptimization && this.stepping.length > 0) {
      warnOnce(
        `${module.constructor.name}.trainingStep returned nothing, so nothing is learnt from the batch. Return the loss, or null to skip it.`,
      );
    }
    if (output == null || isPlainObject(output)) return output ?? undefined;
    throw this.#badStep(
      describe(output),
      'Return the loss as a tensor, { loss, … }, or null to skip the batch.',
    );
  }

  #lossOf(result: StepResult | undefined): Tensor | null {
    if (!result || result.loss === null) return null;
    const { loss } = result;
    if (!(loss instanceof Tensor)) {
      throw this.#badStep(describe(result), "Its 'loss' must be a tensor, or null to skip the batch.");
    }
    if (loss.numel() !== 1)
      throw this.#badStep(describe(loss), 'Reduce the loss to one number, as with mean().');
    if (loss.requiresGrad) return loss;
    throw this.#badStep(
      'a loss with no graph, so no gradient can reach the parameters',
      'Compute it from them without detach(), item() or noGrad, and check that not all of them are frozen.',
    );
  }

  /** The result without its graph. Its `hiddens` go to the next split. */
  #keep(result: StepResult | undefined): StepResult {
    const kept = mapTensors(result ?? {}, (tensor) => tensor.detach());
    if (this.context.module.truncatedBpttSteps) this.hiddens = kept.hiddens ?? null;
    return kept;
  }

  #badStep(returned: string, advice: string): Error {
    return new MisconfigurationError(
      `${this.context.module.constructor.name}.trainingStep returned ${returned}. ${advice}`,
    );
  }
}

function weightOf(result: StepResult | undefined, batch: unknown): number {
  const given = result?.weight ?? batchSizeOf(batch);
  const weight = given instanceof Tensor ? given.item() : given;
  if (typeof weight === 'number' && weight >= 0 && weight < Infinity) return weight;
  throw new MisconfigurationError(
    `trainingStep: 'weight' must be a number from 0 up, received ${describe(given)}.`,
  );
}
