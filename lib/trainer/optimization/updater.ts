// The backward pass, clipping and the optimizer's update, each between its hooks. Automatic and manual
// optimization share them, and the strategy and its precision plugin do the work.
import type { BackwardOptions, Closure, GradientClipAlgorithm } from '../../core';
import type { Optimizer } from '../../optim';
import type { Strategy } from '../../strategies';
import type { Tensor } from '../../tensor';
import type { Hooks } from '../hooks';
import type { Settings } from '../options/settings';

/** Turns losses into gradients, and gradients into new weights. */
export class Updater {
  /** Whether gradients are scaled, as a gradient scaler leaves them everywhere but inside an optimizer's step. */
  #areScaled = false;
  /** The clipping that waits for each optimizer's gradients to be unscaled. */
  readonly #clips = new Map<Optimizer, () => void>();

  constructor(
    private readonly hooks: Hooks,
    private readonly strategy: Strategy,
    private readonly settings: Pick<Settings, 'gradientClipVal' | 'gradientClipAlgorithm'>,
  ) {}

  /** Runs the backward pass. `sync` is false inside an accumulation window. */
  backward(loss: Tensor, sync: boolean, options?: BackwardOptions): void {
    const { hooks, strategy } = this;
    const scaled = strategy.precisionPlugin.preBackward(loss);
    this.#areScaled = scaled !== loss;
    hooks.callSync('onBeforeBackward', scaled);
    hooks.as(hooks.module, 'backward', () => strategy.backward(scaled, sync, options));
    hooks.callSync('onAfterBackward');
  }

  /** The module's `clipGradients`. The limit is one on true gradients, so scaled ones are clipped in the update. */
  clip(optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm): void {
    const clip = (): void => this.strategy.clipGradients(optimizer, value, algorithm);
    if (this.#areScaled) this.#clips.set(optimizer, clip);
    else clip();
  }

  /**
   * Unscales and clips the complete gradients of `loss`, and updates the weights. An optimizer that evaluates
   * the loss more than once, as LBFGS does, gets `loss` first and then what `reevaluate` computes.
   */
  update(optimizer: Optimizer, loss: Tensor | null, reevaluate: Closure | undefined): void {
    const onUnscaled = (): void => this.#clipUnscaled(optimizer);
    let calls = 0;
    const closure = (): Tensor | null => {
      if (calls++ === 0) return loss;
      const fresh = reevaluate?.() ?? null;
      onUnscaled();
      return fresh;
    };
    const wereScaled = this.#areScaled;
    this.strategy.optimizerStep(optimizer, onUnscaled, reevaluate && closure);
    this.#areScaled = wereScaled;
  }

  #clipUnscaled(optimizer: Optimizer): void {
    const { hooks } = this;
    const { gradientClipVal: value, gradientClipAlgorithm: algorithm } = this.settings;
    this.#areScaled = false;
    this.#clips.get(optimizer)?.();
    this.#clips.delete(optimizer);
    hooks.callSync('onBeforeOptimizerStep', optimizer);
    if (!hooks.module.automaticOptimization) return;
    if (hooks.overrides('configureGradientClipping') || hooks.overrides('clipGradients'))
      hooks.callModuleSync('configureGradientClipping', optimizer, value, algorithm);
    else if (value) this.strategy.clipGradients(optimizer, value, algorithm ?? 'norm');
  }
}
