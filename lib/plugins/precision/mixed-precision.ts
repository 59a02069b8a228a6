// Automatic mixed precision: float32 weights, with the steps under autocast.
import { GradScaler } from '../../amp';
import { bindArguments, checkChoice, type Arguments } from '../../common/arguments';
import { MisconfigurationError } from '../../common/errors';
import type { Closure, State } from '../../core';
import type { Optimizer } from '../../optim';
import { hasGradients } from '../../optim/gradients';
import { autocast, backendOf, type Device, type Tensor } from '../../tensor';
import { PrecisionPlugin } from './precision-plugin';

/** Options of {@link NativeAMPPlugin}. */
export interface MixedPrecisionOptions {
  /** Default: `'16-mixed'`. */
  precision?: '16-mixed' | 'bf16-mixed';
  /** Default: the Trainer's device. */
  device?: Device | null;
  /** A scaler with settings of your own, for `'16-mixed'`. */
  scaler?: GradScaler | null;
}

/**
 * `precision: '16-mixed'` or `'bf16-mixed'`, on a GPU or the CPU. With float16 the loss is scaled, gradients
 * are unscaled before hooks and clipping see them, and a step whose gradients overflowed is skipped.
 */
export class NativeAMPPlugin extends PrecisionPlugin {
  /** The gradient scaler. bfloat16 has float32's range and needs none. */
  scaler: GradScaler | null;
  private deviceType: 'cpu' | 'cuda' = 'cpu';
  /** @internal The optimizers whose gradients were unscaled for clipping, and that have yet to step. */
  private readonly unscaledEarly = new Set<Optimizer>();

  constructor(...args: Arguments<MixedPrecisionOptions, ['precision', 'device', 'scaler']>) {
    super();
    const call = 'new NativeAMPPlugin';
    const defaults = { precision: '16-mixed', device: null, scaler: null } as const;
    const { precision, device, scaler } = bindArguments<MixedPrecisionOptions>(call, args, defaults);
    this.precision = checkChoice(call, 'precision', precision, ['16-mixed', 'bf16-mixed']);
    if (scaler && precision === 'bf16-mixed') {
      throw new MisconfigurationError(
        `${call}: 'bf16-mixed' uses no scaler. Leave it out, or use '16-mixed'.`,
      );
    }
    this.scaler = precision === '16-mixed' ? (scaler ?? new GradScaler()) : null;
    if (device) this.setup(device);
  }

  override setup(device: Device): void {
    this.deviceType = backendOf(device).autocastType;
  }

  override forwardContext<T>(step: () => T): T {
    return autocast({ deviceType: this.deviceType, dtype: this.scaler ? 'float16' : 'bfloat16' }, step);
  }

  override preBackward(loss: Tensor): Tensor {
    // A loop may clip and then leave out the optimizer's step. The scaler must end that iteration before it scales again.
    if (this.unscaledEarly.size > 0) this.scaler?.update();
    this.unscaledEarly.clear();
    return this.scaler ? this.scaler.scale(loss) : loss;
  }

  /** @internal */
  override unscaleGradients(optimizer: Optimizer): void {
    if (!this.scaler || this.unscaledEarly.has(optimizer) || !hasGradients(optimizer)) return;
    this.scaler.unscale_(optimizer);
    this.unscaledEarly.add(optimizer);
  }

  override optimizerStep(optimizer: Optimizer, beforeUpdate: () => void, closure: Closure | undefined): void {
    const { scaler } = this;
    if (!scaler) return super.optimizerStep(optimizer, beforeUpdate, closure);
    if (optimizer.reevaluatesLoss) {
      throw new MisconfigurationError(
        `${optimizer.constructor.name} evaluates the loss again within a step, which a gradient scaler cannot follow. Use precision 'bf16-mixed' or 32.`,
      );
    }
    // A window of skipped batches leaves no gradients, and so nothing for the scaler to judge.
    if (!hasGradients(optimizer)) return beforeUpdate();
    if (!this.unscaledEarly.delete(optimizer)) scaler.unscale_(optimizer);
    try {
      beforeUpdate();
      scaler.step(optimizer);
    } catch (error) {
      // Ends the iteration at the same scale, or no later step could unscale.
      scaler.update(scaler.getScale());
      this.unscaledEarly.clear();
      throw error;
    }
    // An update would make the scaler forget which other optimizers it has unscaled.
    if (this.unscaledEarly.size === 0) scaler.update();
  }

  /** @internal */
  override reduceOverflowWith(reduce: ((found: Tensor) => void) | null): void {
    if (this.scaler) this.scaler.reduceOverflow = reduce;
  }

  override get stateKey(): string {
    return 'MixedPrecision';
  }

  override stateDict(): State {
    return { ...this.scaler?.stateDict() };
  }

  override loadStateDict(state: State): void {
    this.scaler?.loadStateDict(state);
  }
}
