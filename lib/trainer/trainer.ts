// The Trainer: a table of contents. Options are read by `old-options`, `settings` and `connector`; `run` is the
// life of a run, `loops/` its loops, `logging/` what they log, `checkpoints/` what they save, and `job/` a run in
// other processes.
import { checkOptions, type Arguments } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import type { EvaluationData, LightningDataModule, LightningModule, Metrics } from '../core';
import type { Rehearsal, TrainerView, TrainingData } from '../core';
import { attachDataModule } from '../core/data-module';
import { attachModule, trainerOf } from '../core/lightning-module';
import type { Optimizer } from '../optim';
import { SLURMEnvironment } from '../plugins';
import { refuseDuringImport } from '../serialization';
import type { Tensor } from '../tensor';
import { readCall, readEvaluation, type Call } from './call-arguments';
import { hpcLoad, hpcSave } from './checkpoints/hpc';
import { saveCheckpoint } from './checkpoints/save';
import { choose } from './connector';
import { Context } from './context';
import { chooseCallbacks, chooseLoggers, chooseProfiler } from './defaults';
import { predict, test, validate } from './evaluate';
import { fit, rehearse } from './fit';
import { isInJob, TrainingJob } from './job/training-job';
import type { StartOptions } from './job/types';
import {
  optimizerClosure,
  runTrainingBatch,
  type ClosureResult,
  type TrainingBatchResult,
} from './loops/by-hand';
import { thisMachine, warnOfIdleGpus } from './machine';
import { hostOf } from './module-host';
import { oldOptionNames, translateOldOptions, type TrainerOptions, type Translation } from './old-options';
import type { EvaluateOptions, FitResult, PredictOptions, RunOptions } from './options';
import { TrainerProperties } from './properties';
import { Run } from './run';
import type { Loaded } from './checkpoints/restore';
import { optionNames, resolveSettings } from './settings';
import { withSwitches } from './switches';
import { drive, type Task } from './task';

type Data = EvaluationData | LightningDataModule | null | undefined;
type WithModule<Options> = Options & { datamodule?: LightningDataModule | null };
type WithData<Options> = WithModule<Options> & { dataloaders?: EvaluationData | null };

/** What follows the model in `validate`, `test` and `predict`: data, options, both or neither. */
export type EvaluationArguments<
  Options,
  Order extends PropertyKey[] = ['ckptPath', 'verbose', 'datamodule', 'weightsOnly'],
> = [options?: WithData<Options>] | [data: Data, ...Arguments<WithModule<Options>, Order>];

/** What follows the model in `fit` and `start`. */
export type FitArguments<Options = RunOptions> =
  | [
      options?: WithModule<Options> & {
        trainDataloaders?: TrainingData | null;
        valDataloaders?: EvaluationData | null;
      },
    ]
  | [train: Data, options?: Options & { valDataloaders?: EvaluationData | null }]
  | [
      train: Data,
      val: EvaluationData | null | undefined,
      ...Arguments<WithModule<Options>, ['datamodule', 'ckptPath', 'weightsOnly']>,
    ];

/**
 * Runs a {@link LightningModule}'s loops on the hardware, and at the precision, that its options select.
 *
 * @example
 * const trainer = new Trainer({ maxEpochs: 3, precision: 'bf16-mixed' });
 * await trainer.fit(model, trainLoader, valLoader);
 */
export class Trainer extends TrainerProperties implements TrainerView {
  /** @internal */
  protected readonly context: Context;
  readonly #translation: Translation;

  constructor(options: TrainerOptions = {}) {
    super();
    checkOptions('new Trainer', options, [...optionNames, ...oldOptionNames]);
    this.#translation = translateOldOptions(options);
    const settings = resolveSettings(this.#translation.options);
    const { strategy, setup, settledForCpu } = choose(settings, thisMachine());
    if (settledForCpu) warnOfIdleGpus();
    strategy.configure(setup);
    this.context = Object.assign(new Context(this, settings, strategy), {
      callbacks: chooseCallbacks(settings, this.#translation.summaryDepth),
      loggers: chooseLoggers(settings),
      profiler: chooseProfiler(settings),
    });
  }

  /** Trains `model` on loaders, on a data module, or on what its own hooks give. */
  async fit(model: LightningModule, ...args: FitArguments): Promise<FitResult> {
    return this.#run(readCall('fit', model, args), fit);
  }

  /**
   * Runs `fit` in other processes, on copies of its arguments, and returns at once. When the job ends, `model`
   * has the trained weights. This Trainer only lends its options, and may start any number of jobs.
   */
  start(model: LightningModule, ...args: FitArguments<StartOptions>): TrainingJob {
    const call = readCall('start', model, args);
    this.#checkMayRun('Trainer.start', model);
    return new TrainingJob(this.context, this.#translation.options, call);
  }

  /** Runs `validationStep` over the data, and gives each loader's metrics. With no model, it takes the last one, at its best checkpoint. */
  async validate(
    model?: LightningModule | WithData<EvaluateOptions> | null,
    ...args: EvaluationArguments<EvaluateOptions>
  ): Promise<Metrics[]> {
    return this.#run(readEvaluation('validate', this, model, args), validate);
  }

  /** Runs `testStep` over the data, and gives each loader's metrics. With no model, it takes the last one, at its best checkpoint. */
  async test(
    model?: LightningModule | WithData<EvaluateOptions> | null,
    ...args: EvaluationArguments<EvaluateOptions>
  ): Promise<Metrics[]> {
    return this.#run(readEvaluation('test', this, model, args), test);
  }

  /** Gives `predictStep`'s output for each batch, on the CPU. With several loaders, it gives one list for each. */
  async predict<Output = Tensor>(
    model?: LightningModule | WithData<PredictOptions> | null,
    ...args: EvaluationArguments<
      PredictOptions,
      ['datamodule', 'returnPredictions', 'ckptPath', 'weightsOnly']
    >
  ): Promise<Output[]> {
    return (await this.#run(readEvaluation('predict', this, model, args), predict)) as Output[];
  }

  saveCheckpoint(
    path: string,
    options: { weightsOnly?: boolean | null } | boolean | null = {},
  ): Promise<void> {
    return saveCheckpoint(this.context, path, options);
  }

  /** Saves the next numbered checkpoint in `folder`, as a SLURM job does before it is requeued. Gives its path. */
  hpcSave(folder: string = this.defaultRootDir): Promise<string> {
    return hpcSave(this.context, folder);
  }

  /** Restores the model, the optimizers and the counters from the last checkpoint that `hpcSave` wrote. */
  hpcLoad(folder: string = this.defaultRootDir): Promise<void> {
    return drive(hpcLoad(this.context, folder));
  }

  rehearse(rehearsal: Rehearsal): Promise<void> {
    return drive(rehearse(this.context, rehearsal), this.context.random);
  }

  /** Trains on one batch: its hooks, the closure and the optimizer step. It also works after `fit`. */
  runTrainingBatch(batch: unknown, batchIdx: number): TrainingBatchResult {
    return runTrainingBatch(this.context, batch, batchIdx);
  }

  /** Runs the step, the step-end hook and the backward pass on one batch. It also works after `fit`. */
  optimizerClosure(
    batch: unknown,
    batchIdx: number,
    optIdx: number,
    optimizer: Optimizer,
    hiddens?: unknown,
  ): ClosureResult {
    return optimizerClosure(this.context, { batch, batchIdx, optIdx, hiddens, closes: true }, optimizer);
  }

  /** The first host of a SLURM node list. */
  resolveRootNodeAddress(nodes: string): string {
    return SLURMEnvironment.resolveRootNodeAddress(nodes);
  }

  print(...values: unknown[]): void {
    if (this.localRank !== 0) return;
    if (this.progressBarCallback?.print) this.progressBarCallback.print(...values);
    else console.log(...values);
  }

  /** @internal A new Trainer with the options that this one has now, apart from `changes`. */
  withOptions(changes: TrainerOptions): Trainer {
    const { maxEpochs, maxSteps, accumulateGradBatches } = this;
    return new Trainer({
      ...this.#translation.options,
      maxEpochs,
      maxSteps,
      accumulateGradBatches,
      ...changes,
    });
  }

  #checkMayRun(call: string, model: LightningModule): void {
    refuseDuringImport(call);
    const { needsGpu } = this.#translation;
    if (needsGpu && this.accelerator.name !== 'cuda') throw new MisconfigurationError(`${call}: ${needsGpu}`);
    if (this.state.status === 'running' || trainerOf(model)?.state.status === 'running') {
      throw new MisconfigurationError(
        `${call}: this Trainer or model is still in a run. Await that run first.`,
      );
    }
    if (isInJob(model)) {
      throw new MisconfigurationError(
        `${call}: this ${model.constructor.name} is in use by a job. Await that job's result first, or use another model.`,
      );
    }
  }

  #run<T>(
    call: Call,
    body: (context: Context, loaded: Loaded | undefined, call: Call) => Task<T>,
  ): Promise<T> {
    const { context } = this;
    const { fn, model, datamodule, args, options } = call;
    this.#checkMayRun(`Trainer.${fn}`, model);
    context.begin(call);
    attachModule(model, hostOf(context));
    if (datamodule) attachDataModule(datamodule, this);
    this.strategy.connect(model, this);
    const run = new Run(
      context,
      { fn, model, args, datamodule: context.datamodule, trainerOptions: { ...this.#translation.options } },
      options.ckptPath,
    );
    const task = run.around((loaded) => body(context, loaded, call));
    return drive(withSwitches(context.settings, task), context.random);
  }
}
