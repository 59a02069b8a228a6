// The Trainer's calls, as the sharding engine needs them. A subclass only chooses the settings.
import { messageOf, MisconfigurationError } from '../../common/errors';
import { checkWhole } from '../../common/ranges';
import { isArray, isPlainObject } from '../../common/values';
import { warn } from '../../common/warn';
import type {
  Awaitable,
  BackwardOptions,
  Checkpoint,
  Closure,
  GradientClipAlgorithm,
  State,
} from '../../core';
import type { Optimizer } from '../../optim';
import { NativeAMPPlugin } from '../../plugins';
import { mapTensors, type DType, type Tensor } from '../../tensor';
import { BatchNormRelay } from '../batch-norm-relay';
import { DistributedStrategy, type DistributedOptions } from '../distributed';
import type { RunRequest, StepHook } from '../strategy';
import { ShardingEngine } from './engine';
import { standIn } from './gathering';
import type { Finished } from './rounds';
import { ON_DEVICE, type ChosenSettings } from './settings';
import { onHost } from './sharded-weights';
import { aside } from './slot';

/** Options of every sharded strategy. */
export interface ShardedOptions extends DistributedOptions {
  /** The most elements in one message between the ranks, and in a unit of the model. Default: 2²¹. */
  bucketSize?: number;
  /** Accepted for scripts that were written for DDP. Unused parameters are always allowed. */
  findUnusedParameters?: boolean;
}

const AUTOCAST_DTYPES: Partial<Record<string, DType>> = { '16-mixed': 'float16', 'bf16-mixed': 'bfloat16' };

/** Only rank 0 reads a checkpoint's weights and optimizer state, but a smaller tensor may be a hook's business. */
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

  private running: ShardingEngine | undefined;
  private relay: BatchNormRelay | undefined;
  private isInStep = false;

  constructor(options?: Options) {
    super(options);
    checkWhole(`new ${new.target.name}`, 'bucketSize', this.options.bucketSize ?? 1, 1);
  }

  /** What is sharded and where it is kept. */
  protected abstract get sharding(): ChosenSettings;

  private get engine(): ShardingEngine {
    if (this.running) return this.running;
    throw new MisconfigurationError(
      `${this.constructor.name}: nothing is sharded now. Call this during a run.`,
    );
  }

  /** The Euclidean norm of the complete gradients of an optimizer's parameters. Call it on every rank. */
  gradientNorm(optimizer: Optimizer): number {
    // The module's `optimizers()` gives proxies.
    const own = this.trainer?.optimizers.find(({ state }) => state === optimizer.state);
    return this.engine.gradientNorm(own ?? optimizer);
  }

  override async setupEnvironment(request: RunRequest): Promise<void> {
    await super.setupEnvironment(request);
    const { bucketSize = ON_DEVICE.bucketSize } = this.options;
    const meet = (point: string, value: number): number[] => this.meet(point, value);
    this.running = new ShardingEngine(
      this.module,
      { ...ON_DEVICE, bucketSize, ...this.sharding },
      { group: this.processGroup, meet, device: this.rootDevice },
      AUTOCAST_DTYPES[this.precisionPlugin.precision],
    );
  }

  override configureModel(build: () => Awaitable<void>): Awaitable<void> {
    return this.engine.weights.build(async () => {
      await build();
      this.precisionPlugin.convertModule(this.module);
    });
  }

  override loadModelState(state: Checkpoint['state_dict'], strict: boolean): Awaitable<void> {
    if (!this.running) return super.loadModelState(state, strict);
    this.running.weights.edit(() => this.module.loadStateDict(state, { strict }));
  }

  override async setup(): Promise<void> {
    this.checkSameModule();
    this.engine.setup();
    if (this.ranks && this.worldSize > 1 && this.trainer.state.fn === 'fit') {
      this.relay = await BatchNormRelay.open(this.ranks.world, this.module, this.syncBatchnorm);
    }
  }

  override setupOptimizers(optimizers: readonly Optimizer[]): void {
    for (const optimizer of optimizers) this.engine.shard(optimizer);
  }

  override fail(error: unknown): unknown {
    try {
      // A lone rank has every shard, so its model can outlive the failure.
      if (this.worldSize === 1 && this.ranks) this.close(false);
    } catch (further) {
      warn(
        `${this.constructor.name}: after an error, the model could not be made whole: ${messageOf(further)}`,
      );
    }
    const shown = super.fail(error);
    this.close(true);
    return shown;
  }

  override async teardown(): Promise<void> {
    try {
      this.close(!this.ranks);
    } catch (error) {
      throw this.fail(error);
    } finally {
      await super.teardown();
    }
  }

  override step(hook: StepHook, args: readonly unknown[]): unknown {
    aside(() => this.engine.weights.beginPass());
    let output: unknown;
    this.isInStep = true;
    try {
      output = super.step(hook, args);
    } finally {
      this.isInStep = false;
    }
    const backwardFollows = hook === 'trainingStep' && this.module.automaticOptimization;
    if (backwardFollows && output == null) this.checkMaySkip();
    this.endPass('a step', backwardFollows);
    return output;
  }

  override backward(loss: Tensor, sync: boolean, options?: BackwardOptions): void {
    this.runBackward(sync, () => super.backward(loss, sync, options));
  }

  override skipBackward(sync: boolean): void {
    this.checkMaySkip();
    this.runBackward(sync);
  }

  override scaleGradients(optimizer: Optimizer, factor: number): void {
    this.engine.scaleGradients(optimizer, factor);
  }

  override clipGradients(optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm): void {
    this.engine.clipGradients(optimizer, value, algorithm);
  }

  override optimizerStep(optimizer: Optimizer, beforeUpdate: () => void, closure: Closure | undefined): void {
    const { precisionPlugin: plugin } = this;
    if (plugin instanceof NativeAMPPlugin && plugin.scaler) {
      // Each rank sees only the overflows in its own shards.
      plugin.scaler.reduceOverflow = (found) =>
        found.fill_(Math.max(...this.meet('the scaler', found.item())));
    }
    this.engine.step(optimizer, beforeUpdate, (before) => super.optimizerStep(optimizer, before, closure));
  }

  override join(): Promise<void> {
    this.endPass('its batches', false);
    return super.join();
  }

  override modelState(): Checkpoint['state_dict'] {
    return this.running?.weights.stateDict() ?? this.module.stateDict();
  }

  override optimizerState(optimizer: Optimizer): Awaitable<State> {
    return this.running?.shard(optimizer).stateDict(onHost) ?? super.optimizerState(optimizer);
  }

  override loadOptimizerState(optimizer: Optimizer, state: State): Awaitable<void> {
    if (!this.running) return super.loadOptimizerState(optimizer, state);
    this.running.shard(optimizer).loadStateDict(state);
    // The Trainer keeps the checkpoint until the run ends.
    state.state = {};
  }

  override pendingGradients(optimizer: Optimizer): (Tensor | null)[] {
    return this.running?.pendingGradients(optimizer) ?? super.pendingGradients(optimizer);
  }

  override loadPendingGradients(optimizer: Optimizer, gradients: readonly (Tensor | null)[]): void {
    super.loadPendingGradients(optimizer, gradients);
    this.engine.backward(false);
  }

  /** Rank 0 reads it. The others get stand-ins for the large tensors of which they will receive a part. */
  override async loadCheckpoint(path: string): Promise<unknown> {
    if (!this.running) return super.loadCheckpoint(path);
    // A copy, because optimizer state is taken out of it once it has been loaded.
    const whole = this.isGlobalZero ? mapTensors(await super.loadCheckpoint(path), (tensor) => tensor) : null;
    const outline = await this.broadcast(isPlainObject(whole) ? this.outline(whole) : whole);
    return this.isGlobalZero ? whole : outline;
  }

  private outline(checkpoint: State): State {
    const hollow = (tensor: Tensor): Tensor =>
      tensor.numel() > MAX_SHARED_ELEMENTS ? standIn(tensor.shape, tensor.dtype) : tensor;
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

  private runBackward(sync: boolean, pass?: () => void): void {
    aside(() => this.engine.weights.beginPass());
    // No gradient may reach a rank that is still in its forward pass, and has yet to clear its own.
    if (this.isInStep) this.endPass('a forward pass', true);
    this.engine.backward(sync, pass);
    this.endPass('a backward pass', this.isInStep);
    if (sync) this.engine.shareBuffers();
  }

  private endPass(finished: Finished, backwardFollows: boolean): void {
    aside(() => this.engine.weights.endPass(finished, backwardFollows));
  }

  private checkMaySkip(): void {
    if (!this.relay) return;
    throw new MisconfigurationError(
      `${this.module.constructor.name}.trainingStep skipped a batch, which ${this.constructor.name} ` +
        'does not allow together with synchronised batch norm. Return the loss multiplied by 0.',
    );
  }

  private close(failed: boolean): void {
    const engine = this.running;
    this.relay?.close();
    this.relay = undefined;
    engine?.close(failed);
    this.running = undefined;
    this.isInStep = false;
  }
}
