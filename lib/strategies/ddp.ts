// Distributed data parallel: every process holds the whole model, and their gradients are averaged.
import { describe } from '../common/values';
import type { Module } from '../nn';
import type { Optimizer } from '../optim';
import { DistributedStrategy, type DistributedOptions } from './distributed';
import { DDPPlacement } from './placement/ddp-placement';
import type { Peers } from './placement/distributed-placement';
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

  constructor(options?: NoInfer<Options>) {
    super(options);
    const { bucketCapMb = 1 } = this.options;
    if (typeof bucketCapMb !== 'number' || !(bucketCapMb > 0 && bucketCapMb < 2 ** 32)) {
      throw new RangeError(
        `new ${new.target.name}: bucketCapMb must be a number above 0, received ${describe(bucketCapMb)}.`,
      );
    }
  }

  /** @internal */
  protected override placeOverRanks(module: Module, peers: Peers): DDPPlacement | undefined {
    if (this.worldSize === 1) return undefined;
    return new DDPPlacement(module, peers, this.options, this.modelPlacement.replicas);
  }

  override async setup(): Promise<void> {
    await super.setup();
    this.broadcastModule();
  }

  override setupOptimizers(optimizers: readonly Optimizer[]): void {
    this.modelPlacement.setupOptimizers(optimizers);
  }

  override step(hook: StepHook, args: readonly unknown[]): unknown {
    const output = this.compute(hook, args);
    if (hook === 'trainingStep') this.modelPlacement.serveOthers();
    return output;
  }

  /** Runs a step hook on this rank's batch. */
  protected compute(hook: StepHook, args: readonly unknown[]): unknown {
    return super.step(hook, args);
  }
}
