// The base class of models: an `nn.Module` that also says how it is trained.
import { checkChoice, checkFunction, nameArguments, type Arguments } from '../common/arguments';
import { messageOf, MisconfigurationError } from '../common/errors';
import { checkRange } from '../common/ranges';
import { describe, isPlainObject } from '../common/values';
import { MetricCollection } from '../metrics/collection';
import type { Optimizer } from '../optim';
import type { LRScheduler, ReduceLROnPlateau } from '../optim/lr-scheduler';
import { load } from '../serialization';
import { getDefaultDtype, Tensor, type Device, type DType } from '../tensor';
import { allGather, type AllGatherOptions, type AsTensors } from './all-gather';
import { buildModel } from './build-model';
import { checkCheckpoint, otherModelError } from './checkpoint';
import type { FabricView } from './fabric-view';
import { saveHyperparameters, takeHparams } from './hyperparameters';
import type { HparamsArgument, SaveHyperparametersArguments } from './hyperparameters';
import { readLoadArguments, type LoadFromCheckpointOptions } from './load-arguments';
import {
  LOG_DICT_ORDER,
  LOG_ORDER,
  logOptions,
  type LogArguments,
  type LogDictArguments,
} from './log-arguments';
import type { Logger } from './logger';
import { ModuleHooks } from './module-hooks';
import type { Closure, GradientClipAlgorithm } from './optimizers';
import { forwardWholeBatch } from './predict';
import type { LogValue } from './step-output';
import type { BackwardOptions, ModuleHost, TrainerView } from './trainer-view';
import type { Awaitable, Nullable } from './types';

interface ClipOptions {
  gradientClipVal?: number | null;
  gradientClipAlgorithm?: GradientClipAlgorithm | null;
}

// Kept outside the module's fields, which are searched for parameters and sent to other processes.
const hosts = new WeakMap<object, ModuleHost>();
const toggled = new WeakMap<object, Tensor[]>();

/** Connects a module's `trainer`, `log` and so on to a Trainer. */
export function attachModule(module: LightningModule, host: ModuleHost): void {
  hosts.set(module, host);
}

/** The Trainer that last used `module`, if any did. */
export function trainerOf(module: LightningModule): TrainerView | undefined {
  return hosts.get(module)?.trainer;
}

function hostOf(module: LightningModule, member: string): ModuleHost {
  const host = hosts.get(module);
  if (host) return host;
  throw new MisconfigurationError(
    `${module.constructor.name}.${member}: the module has no Trainer yet. Use it from a hook, under trainer.fit.`,
  );
}

/**
 * A model with its training recipe. Define at least `trainingStep` and `configureOptimizers`.
 * The constructor's argument becomes `hparams` and is saved in checkpoints.
 */
export class LightningModule<Hparams extends object = object> extends ModuleHooks {
  /** The constructor's argument. */
  hparams: Hparams;
  /** Set it to `false` to call `manualBackward` and step the optimizers yourself. */
  automaticOptimization = true;
  /** Above 0, each batch is split along its second dimension into pieces of this length. */
  truncatedBpttSteps = 0;
  /** Whether a checkpoint must hold exactly this model's weights. */
  strictLoading = true;
  /** An input from which the model summary finds each layer's shapes. */
  declare exampleInputArray?: unknown;
  /** The Fabric that has set this module up, if one has. */
  declare fabric?: FabricView;

  constructor(...[hparams]: HparamsArgument<Hparams>) {
    super();
    this.hparams = takeHparams(new.target.name, hparams);
  }

  /** Builds the model from a checkpoint's hyperparameters and loads its weights. */
  static async loadFromCheckpoint<T extends LightningModule>(
    this: new (hparams: never) => T,
    path: string,
    ...args: Arguments<
      LoadFromCheckpointOptions,
      ['mapLocation', 'hparamsFile', 'strict', 'weightsOnly'],
      Partial<T['hparams']>
    >
  ): Promise<T> {
    const call = `${this.name}.loadFromCheckpoint`;
    const order = ['mapLocation', 'hparamsFile', 'strict', 'weightsOnly'] as const;
    const { mapLocation, strict, overrides } = readLoadArguments(call, args, order);
    const checkpoint = checkCheckpoint(call, path, await load(path, { mapLocation: 'cpu' }));
    let module: T;
    try {
      module = new this({ ...checkpoint.hyper_parameters, ...overrides } as never);
    } catch (error) {
      if (checkpoint.hyper_parameters) throw error;
      throw new MisconfigurationError(
        `${call}: '${path}' holds no hyperparameters, and new ${this.name} failed: ${messageOf(error)} ` +
          'Give them after the path. They are saved only if the constructor passes its argument to super.',
        { cause: error },
      );
    }
    await buildModel(module);
    await module.onLoadCheckpoint?.(checkpoint);
    try {
      module.loadStateDict(checkpoint.state_dict, { strict: strict ?? module.strictLoading });
    } catch (error) {
      throw otherModelError(call, path, this.name, error);
    }
    return mapLocation ? module.to(mapLocation) : module;
  }

  /** The Trainer that is running this module, or last did. Before that, reading it is an error. */
  get trainer(): TrainerView {
    return hostOf(this, 'trainer').trainer;
  }

  /** The Trainer's epoch, or 0 with none. */
  get currentEpoch(): number {
    return trainerOf(this)?.currentEpoch ?? 0;
  }

  /** The Trainer's count of optimizer steps, or 0 with none. */
  get globalStep(): number {
    return trainerOf(this)?.globalStep ?? 0;
  }

  /** This process's rank among all. */
  get globalRank(): number {
    return trainerOf(this)?.globalRank ?? 0;
  }

  /** This process's rank on its machine. */
  get localRank(): number {
    return trainerOf(this)?.localRank ?? 0;
  }

  /** The Trainer's first logger. */
  get logger(): Logger | undefined {
    return trainerOf(this)?.logger;
  }

  /** All of the Trainer's loggers. */
  get loggers(): readonly Logger[] {
    return trainerOf(this)?.loggers ?? [];
  }

  /** Where the module computes. */
  get device(): Device {
    const trainer = trainerOf(this);
    if (trainer?.state.stage) return trainer.strategy.rootDevice;
    return (this.parameters()[0] ?? this.buffers()[0])?.device ?? 'cpu';
  }

  /** The dtype of the module's floating parameters. */
  get dtype(): DType {
    return this.parameters().find((parameter) => parameter.isFloatingPoint())?.dtype ?? getDefaultDtype();
  }

  /**
   * Chooses the hyperparameters that checkpoints and loggers get, which by default is all of them, or adds to
   * `hparams`. Call it in the constructor.
   *
   * @example
   * this.saveHyperparameters({ ignore: ['backbone'] });
   */
  saveHyperparameters(...args: SaveHyperparametersArguments<Hparams>): void {
    saveHyperparameters(this, args);
  }

  /** Records a value for the loggers, the progress bar and callbacks. With no Trainer it does nothing. */
  log(name: string, value: LogValue, ...args: LogArguments): void {
    hosts.get(this)?.log(name, value, logOptions('log', args, LOG_ORDER));
  }

  /** Logs every entry of an object, or of a metric collection. */
  logDict(values: Readonly<Record<string, LogValue>> | MetricCollection, ...args: LogDictArguments): void {
    if (!(values instanceof MetricCollection) && !isPlainObject(values)) {
      throw new TypeError(`logDict: expected an object of values by name, received ${describe(values)}.`);
    }
    const entries = values instanceof MetricCollection ? values.entries() : Object.entries(values);
    const options = logOptions('logDict', args, LOG_DICT_ORDER);
    for (const [name, value] of entries) this.log(name, value, options);
  }

  /** Prints on the first process of each machine, clear of the progress bar. */
  print(...values: unknown[]): void {
    (trainerOf(this) ?? { print: console.log }).print(...values);
  }

  /** Stacks every rank's tensor along a new first dimension, also inside arrays and objects. */
  allGather(tensor: Tensor, ...args: Arguments<AllGatherOptions, ['group', 'syncGrads']>): Tensor;
  allGather<Data>(data: Data, ...args: Arguments<AllGatherOptions, ['group', 'syncGrads']>): AsTensors<Data>;
  allGather(data: unknown, ...args: unknown[]): unknown {
    return allGather('allGather', this.trainer.strategy, data, args);
  }

  /**
   * The optimizer, or the array of them if there are several, for manual optimization. Its type allows
   * both uses. With `usePlOptimizer: false` they are the bare ones, whose steps the Trainer neither scales nor counts.
   */
  optimizers<T extends Optimizer | readonly Optimizer[] = Optimizer & readonly Optimizer[]>(
    ...args: Arguments<{ usePlOptimizer?: boolean }, ['usePlOptimizer']>
  ): T {
    const { usePlOptimizer = true } = nameArguments<{ usePlOptimizer?: boolean }>('optimizers', args, [
      'usePlOptimizer',
    ]);
    const host = hostOf(this, 'optimizers');
    const all = usePlOptimizer ? host.steppingOptimizers() : host.trainer.optimizers;
    return (all.length === 1 ? all[0] : all) as T;
  }

  /** The scheduler, the array of them if there are several, or `null`. Manual optimization steps them itself. */
  lrSchedulers<
    T extends LRScheduler | readonly LRScheduler[] | null = LRScheduler & readonly LRScheduler[],
  >(): T {
    const all = this.trainer.lrSchedulerConfigs.map((config) => config.scheduler);
    return (all.length > 1 ? all : (all[0] ?? null)) as T;
  }

  /** Under manual optimization, runs the backward pass with the precision's scaling and the strategy's sync. */
  manualBackward(
    loss: Tensor,
    ...args: Arguments<Nullable<BackwardOptions>, ['gradient', 'retainGraph', 'createGraph', 'inputs']>
  ): void {
    const order = ['gradient', 'retainGraph', 'createGraph', 'inputs'] as const;
    const options =
      args.length === 0 ? undefined : nameArguments<BackwardOptions>('manualBackward', args, order);
    hostOf(this, 'manualBackward').manualBackward(loss, options);
  }

  /** Stops gradients for the parameters that only other optimizers hold, until `untoggleOptimizer`. */
  toggleOptimizer(optimizer: Optimizer): void {
    const parametersOf = ({ paramGroups }: Optimizer): Tensor[] =>
      paramGroups.flatMap(({ params }) => params);
    this.untoggleOptimizer();
    const own = new Set(parametersOf(optimizer));
    const others = this.trainer.optimizers.flatMap(parametersOf).filter((p) => p.requiresGrad && !own.has(p));
    for (const parameter of others) parameter.requiresGrad_(false);
    toggled.set(this, others);
  }

  /** Undoes `toggleOptimizer`. */
  untoggleOptimizer(_optimizer?: Optimizer): void {
    for (const parameter of toggled.get(this) ?? []) parameter.requiresGrad_(true);
    toggled.delete(this);
  }

  /** Runs the synchronous `body` between `toggleOptimizer` and `untoggleOptimizer`, and gives its result. */
  toggledOptimizer<T>(optimizer: Optimizer, body: () => T): T {
    checkFunction('toggledOptimizer', 'body', body);
    this.toggleOptimizer(optimizer);
    try {
      return body();
    } finally {
      this.untoggleOptimizer(optimizer);
    }
  }

  /** Clips the gradients of the optimizer's parameters, by their norm over all ranks unless told otherwise. */
  clipGradients(
    optimizer: Optimizer,
    ...args: Arguments<ClipOptions, ['gradientClipVal', 'gradientClipAlgorithm']>
  ): void {
    const named = nameArguments<ClipOptions>('clipGradients', args, [
      'gradientClipVal',
      'gradientClipAlgorithm',
    ]);
    const host = hostOf(this, 'clipGradients');
    const value = named.gradientClipVal ?? host.trainer.gradientClipVal;
    const algorithm = named.gradientClipAlgorithm ?? host.trainer.gradientClipAlgorithm ?? 'norm';
    checkChoice('clipGradients', 'algorithm', algorithm, ['norm', 'value']);
    if (value)
      host.clipGradients(optimizer, checkRange('clipGradients', 'gradientClipVal', value), algorithm);
  }

  /** Stops gradients for every parameter and enters evaluation mode. */
  freeze(): void {
    for (const parameter of this.parameters()) parameter.requiresGrad_(false);
    this.eval();
  }

  /** Undoes `freeze`. */
  unfreeze(): void {
    for (const parameter of this.parameters()) parameter.requiresGrad_(true);
    this.train();
  }

  /** Predicts on one batch. Default: `forward(batch)`. */
  predictStep(batch: unknown, _batchIdx: number, _dataloaderIdx: number): unknown {
    return forwardWholeBatch(this, batch);
  }

  /** Runs the backward pass. Under a gradient scaler, `loss` is already scaled. */
  backward(loss: Tensor, options?: BackwardOptions): void {
    if (options) loss.backward(options);
    else loss.backward();
  }

  /** Steps the optimizer. An override must run `closure`, which does the step and its backward pass. */
  optimizerStep(_epoch: number, _batchIdx: number, optimizer: Optimizer, closure: Closure): void {
    optimizer.step(closure);
  }

  /** Clears the gradients as an accumulation window opens. */
  optimizerZeroGrad(_epoch: number, _batchIdx: number, optimizer: Optimizer): void {
    optimizer.zeroGrad();
  }

  /** Clips before each optimizer step. It receives the Trainer's settings. */
  configureGradientClipping(
    optimizer: Optimizer,
    gradientClipVal?: number,
    gradientClipAlgorithm?: GradientClipAlgorithm,
  ): void {
    if (gradientClipVal) this.clipGradients(optimizer, gradientClipVal, gradientClipAlgorithm);
  }

  /** Steps a scheduler. `metric` is the monitored value, for one that follows a metric. */
  lrSchedulerStep(scheduler: LRScheduler, metric: number | undefined): void {
    if (metric === undefined) scheduler.step();
    else (scheduler as ReduceLROnPlateau).step(metric);
  }

  /** Splits a tensor, or an array of them, along the time dimension (the second) for truncated BPTT. */
  tbpttSplitBatch(batch: unknown, splitSize: number): unknown[] {
    if (batch instanceof Tensor && batch.ndim > 1) return [...batch.split(splitSize, 1)];
    const fields = Array.isArray(batch) ? batch.map((field) => this.tbpttSplitBatch(field, splitSize)) : [];
    if (fields.length === 0 || fields.some((pieces) => pieces.length !== fields[0].length)) {
      throw new MisconfigurationError(
        `tbpttSplitBatch: expected tensors of one length along their second dimension, received ${describe(batch)}. ` +
          'Override tbpttSplitBatch to split such a batch.',
      );
    }
    return fields[0].map((_, split) => fields.map((pieces) => pieces[split]));
  }

  /** Frees the gradients before validation. */
  onValidationModelZeroGrad(): Awaitable<void> {
    this.zeroGrad();
  }

  /** Enters evaluation mode before validation. */
  onValidationModelEval(): Awaitable<void> {
    this.eval();
  }

  /** Enters evaluation mode before testing. */
  onTestModelEval(): Awaitable<void> {
    this.eval();
  }

  /** Enters evaluation mode before prediction. */
  onPredictModelEval(): Awaitable<void> {
    this.eval();
  }
}
