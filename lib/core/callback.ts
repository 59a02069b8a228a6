// The base class of callbacks: code that runs at fixed points of any module's run.
import type { Optimizer } from '../optim';
import type { Tensor } from '../tensor';
import type { Checkpoint } from './checkpoint';
import type { LightningModule } from './lightning-module';
import type { TrainerView } from './trainer-view';
import type { Awaitable, State, TrainerFn } from './types';

/**
 * What a callback is to the Trainer. A `'checkpoint'`, `'progressBar'` or `'summary'` replaces the default of
 * its kind. Checkpoints run after all other callbacks, and both they and a `'monitor'` get `onTrainEpochEnd`
 * after the module, so that they see what it logs there.
 */
export type CallbackRole = 'checkpoint' | 'monitor' | 'progressBar' | 'summary';

type Done = Awaitable<void>;

/**
 * Define the hooks that you need; they run before the module's hook of the same name. Those typed `void` must
 * be synchronous and the others may return a promise. Tensors stored in fields outlive their step.
 */
export class Callback {
  /** See {@link CallbackRole}. */
  declare readonly role?: CallbackRole;

  /** Run on rank 0 only. Such a callback need not be able to travel to other processes. */
  declare rankZeroOnly?: boolean;

  /** The key of this callback's state in a checkpoint. Two callbacks with state need different keys. */
  get stateKey(): string {
    return this.constructor.name;
  }

  /** The state to save in checkpoints. */
  stateDict?(): Awaitable<State>;
  /** Receives that state when a run starts from a checkpoint. */
  loadStateDict?(state: State): Done;
  /** May add to or change a checkpoint before it is written. */
  onSaveCheckpoint?(trainer: TrainerView, module: LightningModule, checkpoint: Checkpoint): Done;
  /** Sees the checkpoint that a run starts from. */
  onLoadCheckpoint?(trainer: TrainerView, module: LightningModule, checkpoint: Checkpoint): Done;

  /** The first hook of `fit`: plugins are chosen, but no process, device or optimizer exists yet. */
  onFitStart?(trainer: TrainerView, module: LightningModule): Done;
  /** A run starts, and all ranks have joined. */
  setup?(trainer: TrainerView, module: LightningModule, stage: TrainerFn): Done;
  /** The module is on its device and the optimizers exist. */
  onPretrainRoutineStart?(trainer: TrainerView, module: LightningModule): Done;
  /** `fit` has ended without an error. */
  onFitEnd?(trainer: TrainerView, module: LightningModule): Done;
  /** A run has ended, also after an error if `setup` was reached. */
  teardown?(trainer: TrainerView, module: LightningModule, stage: TrainerFn): Done;
  /** A run is failing with `error`. */
  onException?(trainer: TrainerView, module: LightningModule, error: unknown): Done;

  /** The short validation before training starts. */
  onSanityCheckStart?(trainer: TrainerView, module: LightningModule): Done;
  /** That validation has ended. */
  onSanityCheckEnd?(trainer: TrainerView, module: LightningModule): Done;

  /** Training starts. */
  onTrainStart?(trainer: TrainerView, module: LightningModule): Done;
  /** An epoch starts. A run that resumes inside an epoch does not call it again. */
  onTrainEpochStart?(trainer: TrainerView, module: LightningModule): Done;
  /** A training batch is on the device. */
  onTrainBatchStart?(trainer: TrainerView, module: LightningModule, batch: unknown, batchIdx: number): Done;
  /** The gradients of the last window are about to be cleared. */
  onBeforeZeroGrad?(trainer: TrainerView, module: LightningModule, optimizer: Optimizer): void;
  /** The backward pass is about to run. */
  onBeforeBackward?(trainer: TrainerView, module: LightningModule, loss: Tensor): void;
  /** The backward pass has run. Under a gradient scaler, the gradients are still scaled. */
  onAfterBackward?(trainer: TrainerView, module: LightningModule): void;
  /** The gradients are complete and unscaled, and not yet clipped. */
  onBeforeOptimizerStep?(trainer: TrainerView, module: LightningModule, optimizer: Optimizer): void;
  /** A training batch is done. `outputs` is the step's result as an object, detached. */
  onTrainBatchEnd?(
    trainer: TrainerView,
    module: LightningModule,
    outputs: unknown,
    batch: unknown,
    batchIdx: number,
  ): Done;
  /** An epoch and its validation are done. */
  onTrainEpochEnd?(trainer: TrainerView, module: LightningModule): Done;
  /** Training is done. */
  onTrainEnd?(trainer: TrainerView, module: LightningModule): Done;

  /** The validation loop starts. */
  onValidationStart?(trainer: TrainerView, module: LightningModule): Done;
  /** The pass over the validation data starts. */
  onValidationEpochStart?(trainer: TrainerView, module: LightningModule): Done;
  /** A validation batch is on the device. */
  onValidationBatchStart?(
    trainer: TrainerView,
    module: LightningModule,
    batch: unknown,
    batchIdx: number,
    dataloaderIdx: number,
  ): Done;
  /** A validation batch is done. */
  onValidationBatchEnd?(
    trainer: TrainerView,
    module: LightningModule,
    outputs: unknown,
    batch: unknown,
    batchIdx: number,
    dataloaderIdx: number,
  ): Done;
  /** The pass over the validation data is done. */
  onValidationEpochEnd?(trainer: TrainerView, module: LightningModule): Done;
  /** The validation loop is done, and its metrics are final. */
  onValidationEnd?(trainer: TrainerView, module: LightningModule): Done;

  /** The test loop starts. */
  onTestStart?(trainer: TrainerView, module: LightningModule): Done;
  /** The pass over the test data starts. */
  onTestEpochStart?(trainer: TrainerView, module: LightningModule): Done;
  /** A test batch is on the device. */
  onTestBatchStart?(
    trainer: TrainerView,
    module: LightningModule,
    batch: unknown,
    batchIdx: number,
    dataloaderIdx: number,
  ): Done;
  /** A test batch is done. */
  onTestBatchEnd?(
    trainer: TrainerView,
    module: LightningModule,
    outputs: unknown,
    batch: unknown,
    batchIdx: number,
    dataloaderIdx: number,
  ): Done;
  /** The pass over the test data is done. */
  onTestEpochEnd?(trainer: TrainerView, module: LightningModule): Done;
  /** The test loop is done, and its metrics are final. */
  onTestEnd?(trainer: TrainerView, module: LightningModule): Done;

  /** The prediction loop starts. */
  onPredictStart?(trainer: TrainerView, module: LightningModule): Done;
  /** The pass over the prediction data starts. */
  onPredictEpochStart?(trainer: TrainerView, module: LightningModule): Done;
  /** A prediction batch is on the device. */
  onPredictBatchStart?(
    trainer: TrainerView,
    module: LightningModule,
    batch: unknown,
    batchIdx: number,
    dataloaderIdx: number,
  ): Done;
  /** A prediction batch is done. */
  onPredictBatchEnd?(
    trainer: TrainerView,
    module: LightningModule,
    outputs: unknown,
    batch: unknown,
    batchIdx: number,
    dataloaderIdx: number,
  ): Done;
  /** The pass over the prediction data is done. */
  onPredictEpochEnd?(trainer: TrainerView, module: LightningModule): Done;
  /** The prediction loop is done. */
  onPredictEnd?(trainer: TrainerView, module: LightningModule): Done;
}

/** @internal Searches the checkpoints that are stored. */
export interface CheckpointFinder {
  /** The paths up to `depth` levels below `folder` whose part below it, with `/` between names, fits `pattern`. */
  find(folder: string, pattern: RegExp, depth?: number): Promise<string[]>;
}

/** What the Trainer asks of a callback with the role `'checkpoint'`. Paths are empty until there is a file. */
export interface CheckpointCallback extends Callback {
  /** The folder that it writes to, known from its `setup` on. */
  readonly dirpath?: string;
  /** The best checkpoint so far, or `''`. */
  readonly bestModelPath?: string;
  /** The checkpoint that `saveLast` keeps, or `''`. */
  readonly lastModelPath?: string;
  /** The monitored value of the best checkpoint. */
  readonly bestModelScore?: number;
  /** @internal The checkpoint that it wrote last, or `''`. */
  readonly latestSave?: { file: string; step: number };
  /** @internal The files in `folder` that bear any name that it could give. */
  findOwnFiles?(stored: CheckpointFinder, folder: string): Promise<string[]>;
  /** @internal The paths that it gives whatever the step, which can be tried where nothing can be listed. */
  readonly fixedPaths?: readonly string[];
  /** @internal Like `onSaveCheckpoint`, but also called for a checkpoint with only weights. */
  amendCheckpoint?(checkpoint: Checkpoint): void;
}

/** An `EarlyStopping`, as hooks see it. */
export interface EarlyStoppingCallback extends Callback {
  /** The metric that it follows. */
  readonly monitor: string;
  /** How many checks without an improvement end training. */
  patience: number;
  /** The best value so far. */
  bestScore: number;
  /** Checks since then. */
  waitCount: number;
  /** The epoch in which it asked to stop, or 0. */
  stoppedEpoch: number;
}

/** What the Trainer asks of a callback with the role `'progressBar'`. */
export interface ProgressBarCallback extends Callback {
  /** Prints a line without tearing the bar. */
  print?(...values: unknown[]): void;
}
