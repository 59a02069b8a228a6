// The strategies whose module has a ShardedPlacement. A subclass only chooses the settings.
import { MisconfigurationError } from '../../common/errors';
import { checkWhole } from '../../common/ranges';
import { run } from '../../common/task';
import { isArray, isPlainObject } from '../../common/values';
import type { Awaitable, Checkpoint, State } from '../../core';
import { unwrapOptimizer } from '../../core/optimizer-proxy';
import type { Module } from '../../nn';
import type { Optimizer } from '../../optim';
import { autocastDtypeOf } from '../../plugins/precision/dtypes';
import { mapTensors } from '../../tensor';
import { DistributedStrategy, type DistributedOptions } from '../distributed';
import type { Peers } from '../placement/distributed-placement';
import { hollow, hollowParameters } from './gathering';
import { withNewParameters } from './new-parameters';
import { DEFAULTS, type ChosenSettings } from './settings';
import { ShardedPlacement } from './index';
import { spill } from './spill';

/** Options of every sharded strategy. */
export interface ShardedOptions extends DistributedOptions {
  /** The most elements in one message between the ranks, and in a unit of the model. Default: 2²¹, or under NCCL 2²⁴. */
  bucketSize?: number;
  /** Accepted for scripts that were written for DDP. Unused parameters are always allowed. */
  findUnusedParameters?: boolean;
}

/** Base class of the strategies that divide a model's training state among the ranks. */
export abstract class ShardedStrategy<
  Options extends ShardedOptions = ShardedOptions,
> extends DistributedStrategy<Options> {
  protected static override optionNames = [
    ...DistributedStrategy.optionNames,
    'bucketSize',
    'findUnusedParameters',
  ];

  /** @internal */
  declare protected runPlacement: ShardedPlacement | undefined;

  constructor(options?: Options) {
    super(options);
    checkWhole(`new ${new.target.name}`, 'bucketSize', this.options.bucketSize ?? 1, 1);
  }

  /** What is sharded and where it is kept. */
  protected abstract get sharding(): ChosenSettings;

  /** @internal */
  override get isSharded(): boolean {
    return true;
  }

  /** @internal At stage 3, each new parameter waits in a file. */
  override buildBeforeLaunch<T>(create: () => T): T {
    const { stage, folder } = this.sharding;
    if (stage < 3 || this.runPlacement) return create();
    return run(withNewParameters(create, (parameter) => spill(parameter, folder))) as T;
  }

  /** The Euclidean norm of the complete gradients of an optimizer's parameters. Call it on every rank. */
  gradientNorm(optimizer: Optimizer): number {
    if (this.runPlacement) return this.runPlacement.gradientNorm(unwrapOptimizer(optimizer));
    throw new MisconfigurationError(
      `${this.constructor.name}: nothing is sharded now. Call this during a run.`,
    );
  }

  /** @internal */
  protected override placeOverRanks(module: Module, peers: Peers): ShardedPlacement {
    const defaults = DEFAULTS[peers.group.settings.backend];
    const { bucketSize = defaults.bucketSize } = this.options;
    const settings = { ...defaults, bucketSize, ...this.sharding };
    return new ShardedPlacement(module, peers, settings, autocastDtypeOf(this.precisionPlugin));
  }

  /** The layers take the precision's dtype before they are sharded. */
  override configureModel(build: () => Awaitable<void>): Awaitable<void> {
    return super.configureModel(async () => {
      await build();
      this.precisionPlugin.convertModule(this.module);
    });
  }

  override async setup(): Promise<void> {
    this.checkSameModule();
    await super.setup();
  }

  override setupOptimizers(optimizers: readonly Optimizer[]): void {
    this.modelPlacement.setupOptimizers(optimizers);
  }

  override modelState(): Checkpoint['state_dict'] {
    return this.modelPlacement.modelState();
  }

  /** Rank 0 reads the file. The others get placeholders for the large tensors of which they will receive a part. */
  override async loadCheckpoint(path: string): Promise<unknown> {
    if (!this.runPlacement) return super.loadCheckpoint(path);
    // A copy, because optimizer state is taken out of it once it has been loaded.
    const whole = this.isGlobalZero ? mapTensors(await super.loadCheckpoint(path), (tensor) => tensor) : null;
    const outline = await this.broadcast(isPlainObject(whole) ? this.outline(whole) : whole);
    return this.isGlobalZero ? whole : outline;
  }

  private outline(checkpoint: State): State {
    const outline = { ...checkpoint };
    if (isArray(outline.optimizer_states)) outline.optimizer_states = hollow(outline.optimizer_states);
    if (this.sharding.stage < 3) return outline;
    for (const key of ['state_dict', 'current_model_state'])
      if (key in outline) outline[key] = hollowParameters(outline[key], this.module);
    return outline;
  }
}
