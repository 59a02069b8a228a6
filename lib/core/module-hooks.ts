// The optional hooks of a LightningModule. They are declarations only: a hook exists once a subclass or an
// instance defines it, and assigning `undefined` or `null` switches it off again.
import { Module } from '../nn/module';
import type { Optimizer } from '../optim';
import type { Device, Tensor } from '../tensor';
import type { Callback } from './callback';
import type { Checkpoint } from './checkpoint';
import type { EvaluationData, TrainingData } from './data-module';
import type { OptimizerConfiguration } from './optimizers';
import type { StepOutput } from './step-output';
import type { Awaitable, TrainerFn } from './types';

type Done = Awaitable<void>;

/** The steps and the hooks typed `void` must be synchronous; the others may return a promise. */
export abstract class ModuleHooks extends Module {
  /**
   * Computes one batch's loss. After `batchIdx` come the optimizer's index, if there are several, and then
   * `hiddens`, under truncated BPTT.
   */
  trainingStep?(batch: unknown, batchIdx: number, ...extra: unknown[]): StepOutput;
  /** Evaluates one validation batch. */
  validationStep?(batch: unknown, batchIdx: number, dataloaderIdx: number): unknown;
  /** Evaluates one test batch. */
  testStep?(batch: unknown, batchIdx: number, dataloaderIdx: number): unknown;

  /** Receives the step's result, gathered over replicas, and returns the one that counts. */
  trainingStepEnd?(output: unknown): StepOutput;
  /** As `trainingStepEnd`. */
  validationStepEnd?(output: unknown): unknown;
  /** As `trainingStepEnd`. */
  testStepEnd?(output: unknown): unknown;

  /** Receives the epoch's step results, detached. It may return `{ log, progressBar }`. */
  trainingEpochEnd?(outputs: unknown[]): unknown;
  /** As `trainingEpochEnd`. With several loaders, it receives one list for each. */
  validationEpochEnd?(outputs: unknown[]): unknown;
  /** As `validationEpochEnd`. */
  testEpochEnd?(outputs: unknown[]): unknown;

  /** Creates the optimizers and schedulers. */
  configureOptimizers?(): Awaitable<OptimizerConfiguration>;
  /** Builds what must be loaded. It runs before weights are restored, on every run: build only once. */
  configureModel?(): Done;
  /** Callbacks that this module always needs. They replace the Trainer's of the same class. */
  configureCallbacks?(): Awaitable<Callback | readonly Callback[]>;

  /** Downloads or writes data, in one process of each machine. Set no state here. */
  prepareData?(): Done;
  /** A run starts, and all ranks have joined. */
  setup?(stage: TrainerFn): Done;
  /** A run has ended, also after an error if `setup` was reached. */
  teardown?(stage: TrainerFn): Done;
  /** The training data, unless `fit` was given some. */
  trainDataloader?(): Awaitable<TrainingData>;
  /** The validation data. */
  valDataloader?(): Awaitable<EvaluationData>;
  /** The test data. */
  testDataloader?(): Awaitable<EvaluationData>;
  /** The data to predict on. */
  predictDataloader?(): Awaitable<EvaluationData>;
  /** Returns the batch, changed before it moves to the device. */
  onBeforeBatchTransfer?(batch: unknown, dataloaderIdx: number): unknown;
  /** Returns the batch on `device`. Needed for tensors inside instances of your own classes. */
  transferBatchToDevice?(batch: unknown, device: Device, dataloaderIdx: number): unknown;
  /** Returns the batch, changed on the device. */
  onAfterBatchTransfer?(batch: unknown, dataloaderIdx: number): unknown;

  /** May add to or change a checkpoint before it is written. */
  onSaveCheckpoint?(checkpoint: Checkpoint): Done;
  /** Sees, and may change, a checkpoint before its weights are loaded. */
  onLoadCheckpoint?(checkpoint: Checkpoint): Done;

  /** The first hook of `fit`: plugins are chosen, but no process, device or optimizer exists yet. */
  onFitStart?(): Done;
  /** The module is on its device and the optimizers exist. */
  onPretrainRoutineStart?(): Done;
  /** `fit` has ended without an error. */
  onFitEnd?(): Done;

  /** Training starts. */
  onTrainStart?(): Done;
  /** An epoch starts. A run that resumes inside an epoch does not call it again. */
  onTrainEpochStart?(): Done;
  /** A training batch is on the device. Return -1 to end the epoch. */
  onTrainBatchStart?(batch: unknown, batchIdx: number): Awaitable<number | void>;
  /** The gradients of the last window are about to be cleared. */
  onBeforeZeroGrad?(optimizer: Optimizer): void;
  /** The backward pass is about to run. */
  onBeforeBackward?(loss: Tensor): void;
  /** The backward pass has run. Under a gradient scaler, the gradients are still scaled. */
  onAfterBackward?(): void;
  /** The gradients are complete and unscaled, and not yet clipped. */
  onBeforeOptimizerStep?(optimizer: Optimizer): void;
  /** A training batch is done. `outputs` is the step's result as an object, detached. */
  onTrainBatchEnd?(outputs: unknown, batch: unknown, batchIdx: number): Done;
  /** An epoch and its validation are done. */
  onTrainEpochEnd?(): Done;
  /** Training is done. */
  onTrainEnd?(): Done;

  /** The validation loop starts. */
  onValidationStart?(): Done;
  /** The pass over the validation data starts. */
  onValidationEpochStart?(): Done;
  /** A validation batch is on the device. */
  onValidationBatchStart?(batch: unknown, batchIdx: number, dataloaderIdx: number): Done;
  /** A validation batch is done. */
  onValidationBatchEnd?(outputs: unknown, batch: unknown, batchIdx: number, dataloaderIdx: number): Done;
  /** The pass over the validation data is done. */
  onValidationEpochEnd?(): Done;
  /** The validation loop is done, and its metrics are final. */
  onValidationEnd?(): Done;

  /** The test loop starts. */
  onTestStart?(): Done;
  /** The pass over the test data starts. */
  onTestEpochStart?(): Done;
  /** A test batch is on the device. */
  onTestBatchStart?(batch: unknown, batchIdx: number, dataloaderIdx: number): Done;
  /** A test batch is done. */
  onTestBatchEnd?(outputs: unknown, batch: unknown, batchIdx: number, dataloaderIdx: number): Done;
  /** The pass over the test data is done. */
  onTestEpochEnd?(): Done;
  /** The test loop is done, and its metrics are final. */
  onTestEnd?(): Done;

  /** The prediction loop starts. */
  onPredictStart?(): Done;
  /** The pass over the prediction data starts. */
  onPredictEpochStart?(): Done;
  /** A prediction batch is on the device. */
  onPredictBatchStart?(batch: unknown, batchIdx: number, dataloaderIdx: number): Done;
  /** A prediction batch is done. */
  onPredictBatchEnd?(outputs: unknown, batch: unknown, batchIdx: number, dataloaderIdx: number): Done;
  /** The pass over the prediction data is done. */
  onPredictEpochEnd?(): Done;
  /** The prediction loop is done. */
  onPredictEnd?(): Done;

  /** Replaces putting each submodule back in the mode that it had before validation. */
  onValidationModelTrain?(): Done;
  /** The same after testing. */
  onTestModelTrain?(): Done;
}
