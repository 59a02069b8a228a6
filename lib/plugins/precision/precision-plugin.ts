// The points at which a numeric precision touches a run. The base class is plain float32.
import type { Closure, State } from '../../core';
import type { Module } from '../../nn/module';
import type { Optimizer } from '../../optim';
import type { Device, Tensor } from '../../tensor';

/** A precision under today's name, such as `'32-true'` or `'bf16-mixed'`. */
export type PrecisionName = '32-true' | '64-true' | '16-mixed' | 'bf16-mixed' | '16-true' | 'bf16-true';

/** Full precision, and the base class of all others. */
export class PrecisionPlugin {
  /** What `trainer.precision` reports. */
  precision: PrecisionName = '32-true';

  /** Learns the device that it will compute on, which may not exist yet. */
  setup(_device: Device): void {}

  /** Converts the module in place, and returns the three arguments. Nothing is wrapped. */
  connect<M extends Module, O, S>(model: M, optimizers: O, schedulers: S): [M, O, S] {
    this.convertModule(model);
    return [model, optimizers, schedulers];
  }

  /** Converts the module's parameters and buffers in place. It may be called more than once. */
  convertModule(_module: Module): void {}

  /** @internal Runs code that creates tensors, so that they have the dtype that `convertModule` would give them. */
  initContext<T>(create: () => T): T {
    return create();
  }

  /** Returns the batch in the dtype that the steps expect. */
  convertInput(batch: unknown): unknown {
    return batch;
  }

  /** Runs one of the four step hooks under this precision's modes. */
  forwardContext<T>(step: () => T): T {
    return step();
  }

  /** Returns what to run the backward pass from. */
  preBackward(loss: Tensor): Tensor {
    return loss;
  }

  /**
   * Steps `optimizer`, whose gradients are complete. `beforeUpdate` runs the hooks and clips, so it must see
   * true gradients. `closure` gives the loss, and from its second call on computes it afresh.
   */
  optimizerStep(optimizer: Optimizer, beforeUpdate: () => void, closure: Closure | undefined): void {
    beforeUpdate();
    optimizer.step(closure);
  }

  /** @internal Makes the complete gradients of `optimizer` true ones ahead of its step, where the loss was scaled. */
  unscaleGradients(_optimizer: Optimizer): void {}

  /** @internal Has `reduce` combine a gradient scaler's overflow flag over the ranks, in place, or with `null` no longer. */
  reduceOverflowWith(_reduce: ((found: Tensor) => void) | null): void {}

  /** The key of {@link stateDict} in a checkpoint. */
  get stateKey(): string {
    return this.constructor.name;
  }

  /** The state to save in checkpoints. */
  stateDict(): State {
    return {};
  }

  /** Receives that state when `fit` resumes. */
  loadStateDict(_state: State): void {}
}
