// The strategies whose module has a ShardedPlacement. A subclass only chooses the settings.
import { MisconfigurationError } from '../../common/errors';
import { checkWhole } from '../../common/ranges';
import { isArray, isPlainObject } from '../../common/values';
import type { Awaitable, Checkpoint, State } from '../../core';
import { unwrapOptimizer } from '../../core/optimizer-proxy';
import type { Optimizer } from '../../optim';
import { mapTensors, type DType, type Tensor } from '../../tensor';
import { DistributedStrategy, type DistributedOptions } from '../distributed';
import type { Peers } from '../placement/distributed-placement';
import { placeholder } from './gathering';
import { DEFAULTS, type ChosenSettings } from './settings';
import { ShardedPlacement } from './sharded-placement';

/** Options of every sharded strategy. */
export interface ShardedOptions extends DistributedOptions {
  /** The most elements in one message between the ranks, and in a unit of the model. Default: 2²¹, or under NCCL 2²⁴. */
  bucketSize?: number;
  /** Accepted for scripts that were written for DDP. Unused parameters are always allowed. */
  findUnusedParameters?: boolean;
}

const AUTOCAST_DTYPES: Partial<Record<string, DType>> = { '16-mixed': 'float16', 'bf16-mixed': 'bfloat16' };

/** Only rank 0 gets a checkpoint's larger tensors. The smaller ones go to every rank, because hooks may read them. */
const MAX_SHARED_ELEMENTS = 1024;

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
  override get holdsWholeModel(): boolean {
    return false;
  }

  /** The Euclidean norm of the complete gradients of an optimizer's parameters. Call it on every rank. */
  gradientNorm(optimizer: Optimizer): number {
    if (this.runPlacement) return this.runPlacement.gradientNorm(unwrapOptimizer(optimizer));
    throw new MisconfigurationError(
      `${this.constructor.name}: nothing is sharded now. Call this during a run.`,
    );
  }

  /** @internal */
  protected override placeOverRanks(peers: Peers): ShardedPlacement {
    const defaults = DEFAULTS[peers.group.settings.backend];
    const { bucketSize = defaults.bucketSize } = this.options;
    const settings = { ...defaults, bucketSize, ...this.sharding };
    const autocast = AUTOCAST_DTYPES[this.precisionPlugin.precision];
    return new ShardedPlacement(this.module, peers, settings, autocast);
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
    const hollow = (tensor: Tensor): Tensor =>
      tensor.numel() > MAX_SHARED_ELEMENTS ? placeholder(tensor.shape, tensor.dtype) : tensor;
    const { state_dict: weights, optimizer_states: optimizers } = checkpoint;
    const outline = { ...checkpoint };
    if (isArray(optimizers)) outline.optimizer_states = mapTensors(optimizers, hollow);
    if (this.sharding.stage === 3 && isPlainObject(weights)) {
      const names = new Set(this.module.namedParameters({ removeDuplicate: false }).map(([name]) => name));
      outline.state_dict = Object.fromEntries(
        Object.entries(weights).map(([key, value]) => [
          key,
          names.has(key) ? mapTensors(value, hollow) : value,
        ]),
      );
    }
    return outline;
  }
}
