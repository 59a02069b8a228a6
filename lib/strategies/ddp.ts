// Distributed data parallel: every process holds the whole model, and their gradients are averaged.
import { MisconfigurationError } from '../common/errors';
import { describe } from '../common/values';
import type { BackwardOptions, Closure } from '../core';
import { LBFGS, type Optimizer } from '../optim';
import type { Tensor } from '../tensor';
import { BatchNormRelay } from './batch-norm-relay';
import { DistributedStrategy, type DistributedOptions } from './distributed';
import { GradientSync } from './gradient-sync';
import type { StepHook } from './strategy';

/** Options of {@link DDPStrategy}. */
export interface DDPOptions extends DistributedOptions {
  /** Allow parameters that get no gradient in a step. Default: only with several optimizers. */
  findUnusedParameters?: boolean;
  /** The size of the buckets in which gradients leave during the backward pass, in mebibytes. Default: 25. */
  bucketCapMb?: number;
  /** Make the gradients views of those buckets, which saves a copy of each. */
  gradientAsBucketView?: boolean;
  /** Copy the persistent buffers of rank 0 to the others with each optimizer step. Default: true. */
  broadcastBuffers?: boolean;
}

/** `strategy: 'ddp'`: the script is run again for each further rank. */
export class DDPStrategy<Options extends DDPOptions = DDPOptions> extends DistributedStrategy<Options> {
  static override distributedBackend = 'ddp';
  protected static override optionNames = [
    ...DistributedStrategy.optionNames,
    'findUnusedParameters',
    'bucketCapMb',
    'gradientAsBucketView',
    'broadcastBuffers',
  ];

  private gradients: GradientSync | undefined;
  private relay: BatchNormRelay | undefined;

  constructor(options?: NoInfer<Options>) {
    super(options);
    const { bucketCapMb = 1 } = this.options;
    if (typeof bucketCapMb !== 'number' || !(bucketCapMb > 0 && bucketCapMb < 2 ** 32)) {
      throw new RangeError(
        `new ${new.target.name}: bucketCapMb must be a number above 0, received ${describe(bucketCapMb)}.`,
      );
    }
  }

  override async setup(): Promise<void> {
    await super.setup();
    this.broadcastModule();
    if (this.ranks && this.worldSize > 1 && this.trainer.state.fn === 'fit') {
      this.relay = await BatchNormRelay.open(this.ranks.world, this.module, this.syncBatchnorm);
    }
  }

  override setupOptimizers(optimizers: readonly Optimizer[]): void {
    if (this.worldSize === 1) return;
    // Each optimizer's step reaches only its own parameters.
    const findUnusedParameters = this.options.findUnusedParameters ?? optimizers.length > 1;
    this.gradients = new GradientSync(this.processGroup, this.module, {
      ...this.options,
      findUnusedParameters,
    });
  }

  override step(hook: StepHook, args: readonly unknown[]): unknown {
    const output = this.compute(hook, args);
    if (hook === 'trainingStep') this.relay?.serve();
    return output;
  }

  /** Runs a step hook on this rank's batch. */
  protected compute(hook: StepHook, args: readonly unknown[]): unknown {
    return super.step(hook, args);
  }

  override backward(loss: Tensor, sync: boolean, options?: BackwardOptions): void {
    const backward = (): void => super.backward(loss, sync, options);
    if (!this.gradients) return backward();
    const hook = this.relay?.serveAfterBackward(loss);
    const unused = this.gradients.backward(loss, sync, backward);
    hook?.remove();
    if (unused.length === 0) return;
    throw new MisconfigurationError(
      `${this.module.constructor.name}: on rank ${this.globalRank} the loss does not depend on ${describe(unused)}. Freeze what is never ` +
        `used, or allow it with strategy: 'ddp_find_unused_parameters_true' or the option findUnusedParameters.`,
    );
  }

  override skipBackward(sync: boolean): void {
    this.relay?.serve();
    if (sync) this.gradients?.contributeAccumulated();
  }

  /** LBFGS decides by the loss how often to run the closure, so all ranks must show it the same one. */
  override optimizerStep(optimizer: Optimizer, beforeUpdate: () => void, closure: Closure | undefined): void {
    const shared = (): Tensor | null => {
      const loss = closure?.();
      return loss ? this.reduce(loss) : null;
    };
    super.optimizerStep(optimizer, beforeUpdate, closure && optimizer instanceof LBFGS ? shared : closure);
  }

  override loadPendingGradients(optimizer: Optimizer, gradients: readonly (Tensor | null)[]): void {
    super.loadPendingGradients(optimizer, gradients);
    this.gradients?.noteAccumulated();
  }

  override join(): Promise<void> {
    this.relay?.serve();
    return super.join();
  }

  override fail(error: unknown): unknown {
    const shown = super.fail(error);
    // The reducer keeps the group's connections open, and other ranks may be waiting on them.
    this.release();
    return shown;
  }

  override teardown(): Promise<void> {
    this.release();
    return super.teardown();
  }

  private release(): void {
    this.gradients?.close();
    this.relay?.close();
    this.gradients = this.relay = undefined;
  }
}
