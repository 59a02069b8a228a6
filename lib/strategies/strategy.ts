// Everything about a run that depends on how many devices and processes share it. The loops call these methods and
// never ask which strategy they have. A strategy is a façade for the Trainer over three parts that know no Trainer:
// the launcher and the RankGroup in `processes`, and the module's ModelPlacement. Each default suits one process.
import { CPUAccelerator, type Accelerator } from '../accelerators';
import type { CompileStats } from '../capture';
import { checkOptions } from '../common/arguments';
import type { Task } from '../common/task';
import type {
  Awaitable,
  BackwardOptions,
  Checkpoint,
  Closure,
  Collectives,
  GradientClipAlgorithm,
  LightningModule,
  ReduceFx,
  RunRequest,
  State,
  TrainerView,
} from '../core';
import { moveBatch } from '../data/transfer';
import type { OptionalGather } from '../distributed';
import type { Module } from '../nn';
import type { Optimizer } from '../optim';
import { LightningEnvironment, PrecisionPlugin, TorchCheckpointIO } from '../plugins';
import type { CheckpointIO, ClusterEnvironment } from '../plugins';
import type { Command } from '../process';
import { defineTravel } from '../serialization';
import { backendOf, type Device, type Tensor } from '../tensor';
import { ModelPlacement } from './placement/model-placement';
import { Replicas } from './placement/replicas';

/** Options of every strategy. What is left out here, the Trainer's options decide. */
export interface StrategyOptions {
  /** The kind of device. */
  accelerator?: Accelerator | 'cpu' | 'cuda' | 'tpu';
  /** This machine's devices. */
  parallelDevices?: readonly Device[];
  /** Tells each process its rank, and where the ranks meet. */
  clusterEnvironment?: ClusterEnvironment;
  /** Reads and writes checkpoints. */
  checkpointIo?: CheckpointIO;
  /** Decides the precision of the forward and backward passes. */
  precisionPlugin?: PrecisionPlugin;
}

/** What the Trainer chose for a strategy to work with. */
export interface StrategySetup {
  /** The kind of device. */
  accelerator: Accelerator;
  /** This machine's devices. */
  parallelDevices: readonly Device[];
  /** The number of machines. */
  numNodes: number;
  /** Whether batch-norm layers train on the statistics of all ranks. */
  syncBatchnorm: boolean;
  /** Tells each process its rank, and where the ranks meet. */
  clusterEnvironment: ClusterEnvironment;
  /** Reads and writes checkpoints. */
  checkpointIo: CheckpointIO;
  /** Decides the precision of the forward and backward passes. */
  precisionPlugin: PrecisionPlugin;
}

/** @internal What a Trainer or a Fabric tells a strategy that is to start its ranks. */
export interface LaunchRequest {
  /** The call that opens error messages. */
  call: string;
  /** Whether NCCL must add in a fixed order. */
  deterministic?: boolean;
  /** Whether the script is to run again even if it listens on a port. */
  prefersScript: boolean;
  /** How to start a rank that does not run the script again. */
  spawnCommand: () => Promise<Command>;
}

/** The four hooks that compute on a batch. */
export type StepHook = 'trainingStep' | 'validationStep' | 'testStep' | 'predictStep';

/** @internal The steps of a strategy that compiles them for its devices, all of which are in this process. */
export interface DeviceSteps {
  /** How many batches a training step takes: one for each replica. */
  readonly numReplicas: number;
  /** The replica whose forward pass is running, or 0. */
  readonly replica: number;
  /** The batches of the other replicas in the coming training step. Hooks get that of the first. */
  otherBatches: readonly unknown[];
  /** Runs `step`, whose operators wait for {@link finish} or for a read on the host. */
  run<T>(kind: 'training' | 'evaluation', step: () => T): T;
  /** Runs a forward pass as each replica, on its batch. */
  onReplicas<T extends { loss: Tensor | null }>(batch: unknown, pass: (batch: unknown) => T): T[];
  /** Starts the operators that wait. It suspends while they are compiled. */
  finish(): Task;
}

/** Why a rank wants `fit` to end. Requests combine by bitwise or. */
export const Stop = { none: 0, requested: 1, interrupted: 2 } as const;

/** Base class of strategies. */
export abstract class Strategy<Options extends StrategyOptions = StrategyOptions>
  implements Collectives, StrategySetup
{
  /** The family's name, which the registry reports. */
  static distributedBackend: string | undefined;

  /** The options that the constructor accepts. */
  protected static optionNames: readonly string[] = [
    'accelerator',
    'parallelDevices',
    'clusterEnvironment',
    'checkpointIo',
    'precisionPlugin',
  ];

  /** @internal Whether one process divides each batch among all of `parallelDevices`. */
  protected static usesReplicas = false;

  /** The constructor's argument. */
  readonly options: Readonly<Options>;

  accelerator: Accelerator = new CPUAccelerator();
  parallelDevices: readonly Device[] = ['cpu'];
  numNodes = 1;
  syncBatchnorm = false;
  clusterEnvironment: ClusterEnvironment;
  checkpointIo: CheckpointIO;
  precisionPlugin: PrecisionPlugin;

  /** The module and the Trainer of the current run. */
  declare protected module: LightningModule;
  declare protected trainer: TrainerView;
  private localPlacement: ModelPlacement | undefined;

  static {
    defineTravel(this, { staysBehind: ['module', 'trainer', 'localPlacement'] });
  }

  constructor(options: Options = {} as Options) {
    checkOptions(`new ${new.target.name}`, options, new.target.optionNames);
    this.options = { ...options };
    this.clusterEnvironment = options.clusterEnvironment ?? new LightningEnvironment();
    this.checkpointIo = options.checkpointIo ?? new TorchCheckpointIO();
    this.precisionPlugin = options.precisionPlugin ?? new PrecisionPlugin();
  }

  /** @internal Where the module lives. */
  protected get modelPlacement(): ModelPlacement {
    if (this.localPlacement && this.localPlacement.module === this.module) return this.localPlacement;
    const { usesReplicas } = this.constructor as typeof Strategy;
    const replicas = usesReplicas ? new Replicas(() => this.parallelDevices) : undefined;
    return (this.localPlacement = new ModelPlacement(this.module, replicas));
  }

  /** @internal What has become of the steps, if the strategy compiles them itself. */
  get compileStats(): CompileStats | undefined {
    return undefined;
  }

  /** @internal What runs the steps of such a strategy, during a run. */
  get deviceSteps(): DeviceSteps | undefined {
    return undefined;
  }

  /** @internal Whether training state is divided among the ranks, so that one placement must hold all of it. */
  get isSharded(): boolean {
    return false;
  }

  /** @internal Starts the other ranks and joins them, with no Trainer. {@link teardown} ends that. */
  launchRanks(_request: LaunchRequest): Awaitable<void> {
    this.accelerator.setupDevice(this.rootDevice);
  }

  /** @internal Blocks until every rank has reached `point`, and gives the `value` of each. */
  meetRanks(_point: string, value = 0): number[] {
    return [value];
  }

  /** @internal A placement for a module of a Fabric, once the ranks have joined. The caller closes it. */
  newPlacement(module: Module): ModelPlacement {
    return new ModelPlacement(module, this.modelPlacement.replicas);
  }

  /** @internal Runs code that creates layers before the ranks have joined. */
  buildBeforeLaunch<T>(create: () => T): T {
    return create();
  }

  // Where this process stands.

  /** The device that holds the model and receives the batches. */
  get rootDevice(): Device {
    return this.modelPlacement.replicas?.running?.device ?? this.parallelDevices[0];
  }

  /** The number of processes. Loaders are divided among them. */
  get worldSize(): number {
    return 1;
  }

  /** This process's rank among all. */
  get globalRank(): number {
    return 0;
  }

  /** This process's rank on its machine. */
  get localRank(): number {
    return 0;
  }

  /** This machine's rank. */
  get nodeRank(): number {
    return 0;
  }

  /** Whether this is the process that logs and writes checkpoints. */
  get isGlobalZero(): boolean {
    return this.globalRank === 0;
  }

  // The life of a run, in the order of the calls.

  /** Takes the Trainer's choices as it is constructed, and refuses those that do not suit. Uses no hardware. */
  configure(setup: StrategySetup): void {
    Object.assign(this, setup);
    this.precisionPlugin.setup(this.parallelDevices[0]);
  }

  /** Learns what a run is about, before any hook. */
  connect(module: LightningModule, trainer: TrainerView): void {
    this.module = module;
    this.trainer = trainer;
  }

  /** After `onFitStart`: starts the other ranks, of which the caller is rank 0, and joins them. */
  setupEnvironment(_request: RunRequest): Awaitable<void> {
    this.accelerator.setupDevice(this.rootDevice);
  }

  /** Runs the module's `configureModel`. */
  configureModel(build: () => Awaitable<void>): Awaitable<void> {
    return this.modelPlacement.build(build);
  }

  /** Loads a checkpoint's weights, before `setup`. */
  loadModelState(state: Checkpoint['state_dict'], strict: boolean): Awaitable<void> {
    this.modelPlacement.loadModelState(state, strict);
  }

  /** Puts the module on its device. Optimizers are created afterwards. */
  setup(): Awaitable<void> {
    return this.modelPlacement.setup(this.rootDevice);
  }

  /** Receives the optimizers that `configureOptimizers` returned. */
  setupOptimizers(optimizers: readonly Optimizer[]): Awaitable<void> {
    this.modelPlacement.setupOptimizers(optimizers);
  }

  /** Tells the other ranks of an error, before anything else. Gives the one to show, which may be another rank's. */
  fail(error: unknown): unknown {
    return error;
  }

  /** The run is failing on this rank. It comes before the `onException` hooks, which other ranks never reach. */
  onException(_error: unknown): Awaitable<void> {}

  /** The last call of a run, however far it got and however it ended. */
  teardown(): Awaitable<void> {
    return this.checkpointIo.teardown?.();
  }

  // One batch. All of these are synchronous.

  /** Moves the tensors in nested arrays, objects and Maps, and whatever has a `to` method, to the device. */
  batchToDevice(batch: unknown): unknown {
    const device = this.rootDevice;
    return backendOf(device).isHost ? batch : moveBatch(batch, device);
  }

  /** Runs a step hook. `args` start with the batch. */
  step(hook: StepHook, args: readonly unknown[]): unknown {
    const { module } = this;
    const training = module.automaticOptimization ? 'training' : 'manual';
    return this.modelPlacement.forward(hook === 'trainingStep' ? training : 'evaluation', args, (part) => {
      let output: unknown;
      // The output bypasses `forwardContext`, which would refuse an async step before the Trainer could explain why.
      this.precisionPlugin.forwardContext(() => {
        output = (module[hook] as (...args: unknown[]) => unknown)(...part);
      });
      return output;
    });
  }

  /** The part of the batch that the running step has, where replicas divide it. */
  get batchShare(): number {
    return this.modelPlacement.replicas?.running?.share ?? 1;
  }

  /** Makes one result of what the replicas returned, once the step-end hook has seen it. */
  reduceStepOutput(output: unknown): unknown {
    const { replicas } = this.modelPlacement;
    return replicas ? replicas.reduce(output) : output;
  }

  /** The mean over all ranks of a batch's or a window's weight. */
  meanWeight(weight: number): number {
    return weight;
  }

  /** Runs the backward pass from the scaled loss. `sync` is false inside an accumulation window. */
  backward(loss: Tensor, sync: boolean, options?: BackwardOptions): void {
    const { module } = this;
    this.modelPlacement.backward(loss, sync, () => {
      if (!module.backward) loss.backward(options ?? {});
      else if (options) module.backward(loss, options);
      else module.backward(loss);
    });
  }

  /** Stands in for `backward` on a rank whose step returned no loss, once any rank has had one in the window. */
  skipBackward(sync: boolean): void {
    this.modelPlacement.skipBackward(sync);
  }

  /** Multiplies a window's complete gradients, where its batches did not all weigh the same. */
  scaleGradients(optimizer: Optimizer, factor: number): void {
    this.modelPlacement.scaleGradients(optimizer, factor);
  }

  /** Clips a window's complete, unscaled gradients. */
  clipGradients(optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm): void {
    this.modelPlacement.clipGradients(optimizer, value, algorithm);
  }

  /** Updates the weights: see {@link PrecisionPlugin.optimizerStep}. */
  optimizerStep(optimizer: Optimizer, beforeUpdate: () => void, closure: Closure | undefined): void {
    this.modelPlacement.optimizerStep(optimizer, { precision: this.precisionPlugin, beforeUpdate, closure });
  }

  /** After each training batch: the bitwise or of every rank's `stop` (1 requested, 2 interrupted), on all of them. */
  agreeOnStop(stop: number): number {
    return stop;
  }

  /** @internal The bitwise or of every rank's `flags`. The event loop turns while it waits for them at `point`. */
  agreeAsync(_point: string, flags: number): Awaitable<number> {
    if (this.worldSize === 1) return flags;
    return Promise.resolve(this.allGatherObject(flags)).then((all) => all.reduce((a, b) => a | b));
  }

  /** @internal Lets the other ranks know, with no collective, that this one was asked to stop. */
  announceStop(): void {}

  /** @internal Whether some rank has called {@link announceStop} in this run. It throws if one has failed. */
  isStopAnnounced(): boolean {
    return false;
  }

  /** This rank has no more batches to evaluate or predict on. Returns once no other rank needs it. */
  join(): Awaitable<void> {}

  // Checkpoints. Every rank makes these calls, and what rank 0 gets is written.

  /** The whole model's weights. */
  modelState(): Awaitable<Checkpoint['state_dict']> {
    return this.modelPlacement.modelState();
  }

  /** An optimizer's whole state, as a plain optimizer would give it. */
  optimizerState(optimizer: Optimizer): Awaitable<State> {
    return this.modelPlacement.optimizerState(optimizer);
  }

  /** Loads what `optimizerState` gave, under any strategy and world size. */
  loadOptimizerState(optimizer: Optimizer, state: State): Awaitable<void> {
    this.modelPlacement.loadOptimizerState(optimizer, state);
  }

  /** This rank's gradients so far, for a checkpoint taken inside an accumulation window. */
  pendingGradients(optimizer: Optimizer): (Tensor | null)[] {
    return this.modelPlacement.pendingGradients(optimizer);
  }

  /** Puts back what `pendingGradients` gave. */
  loadPendingGradients(optimizer: Optimizer, gradients: readonly (Tensor | null)[]): void {
    this.modelPlacement.loadPendingGradients(optimizer, gradients);
  }

  /**
   * @internal Waits for the work queued on the device, and throws if any of it failed. A GPU reports errors late, so
   * this comes before a checkpoint is written and before a run counts as finished.
   */
  waitForDevices(): Awaitable<void> {
    backendOf(this.rootDevice).synchronize(this.rootDevice);
  }

  /** Writes a checkpoint, on rank 0. */
  saveCheckpoint(checkpoint: Checkpoint, path: string): Awaitable<void> {
    if (this.isGlobalZero) return this.checkpointIo.saveCheckpoint(checkpoint, path);
  }

  /** Reads a checkpoint, on every rank. */
  loadCheckpoint(path: string): Awaitable<unknown> {
    return this.checkpointIo.loadCheckpoint(path);
  }

  removeCheckpoint(path: string): Awaitable<void> {
    if (this.isGlobalZero) return this.checkpointIo.removeCheckpoint(path);
  }

  /** @internal */
  flushCheckpoints(): Awaitable<void> {
    return this.checkpointIo.flush?.();
  }

  // Collectives. Logged values, metric objects, predictions and random state all cross ranks through these.

  /** @internal The all-gather that ranks may leave out, while there are ranks to talk to. */
  get optionalGather(): OptionalGather | undefined {
    return undefined;
  }

  barrier(_name?: string): Awaitable<void> {}

  broadcast<T>(value: T, _src = 0): Awaitable<T> {
    return value;
  }

  allGatherObject<T>(value: T): Awaitable<T[]> {
    return [value];
  }

  allGather(tensor: Tensor): Tensor {
    return tensor;
  }

  reduce(tensor: Tensor, _reduceOp: ReduceFx = 'mean'): Tensor {
    return tensor;
  }

  reduceBooleanDecision(decision: boolean, _all = true): boolean {
    return decision;
  }
}
