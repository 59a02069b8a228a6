// The Trainer: a table of contents. `options/` reads its options, and `state/` is what it remembers.
// `run/` is the life of a run, which builds the loops of `loops/`, the training step of `optimization/`, `logging/`
// and `checkpoints/`. `remote/` sends a run to another process, and `job/` is a `fit` that runs there.
import { checkOptions, type Arguments, type ContextArguments } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import type { EvaluationData, LightningDataModule, LightningModule, Metrics } from '../core';
import type { Rehearsal, RunRequest, TrainerView, TrainingData } from '../core';
import { trainerOf } from '../core/lightning-module';
import type { BatchTrials } from '../core/trainer-view';
import type { Optimizer } from '../optim';
import { SLURMEnvironment } from '../plugins';
import type { Command } from '../process';
import { defineTravel, refuseDuringImport } from '../serialization';
import { choose } from '../strategies/connector';
import { builderOf, type InitModuleOptions } from '../strategies/init-module';
import { warnOfLauncherMismatch } from '../strategies/launcher-mismatch';
import { backendOf, type Tensor } from '../tensor';
import { Compilation } from '../utilities/compilation';
import { isInJob, jobChannels, TrainingJob } from './job';
import type { StartOptions } from './job/types';
import type { ClosureResult, TrainingBatchResult } from './loops/by-hand';
import { readCall, readEvaluation, type Call } from './options/call-arguments';
import { chooseCallbacks, chooseLoggers, chooseProfiler } from './options/defaults';
import { oldOptionNames, translateOldOptions, type TrainerOptions } from './options/old-options';
import type { EvaluateOptions, FitResult, PredictOptions, RunOptions } from './options/options';
import { adjustableOf, optionNames, resolveSettings } from './options/settings';
import { TrainerProperties, type Lifetimes } from './properties';
import { spawnCommand } from './remote/spawn-command';
import { RunRandom } from './run-random';
import { EvaluationRun, FitRun, PredictionRun, Run, RunParts } from './run';
import { FitHistory } from './state/history';
import type { TrainerSetup } from './state/setup';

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
  protected readonly context: Lifetimes;
  /** Why the old options cannot run on the device that was chosen, if they cannot. */
  readonly #missingGpu: string | undefined;

  static {
    defineTravel(this, {
      refusal:
        'a Trainer, and each process has its own. Use the one that a hook is given, or this.trainer in a module',
    });
  }

  constructor(options: TrainerOptions = {}) {
    super();
    checkOptions('new Trainer', options, [...optionNames, ...oldOptionNames]);
    const { options: current, summaryDepth, needsGpu } = translateOldOptions(options);
    const settings = resolveSettings(current);
    const { strategy, setup: hardware } = choose(settings, process.env);
    strategy.configure(hardware);
    warnOfLauncherMismatch(strategy, settings);
    this.#missingGpu = backendOf(hardware.parallelDevices[0]).isHost ? needsGpu : undefined;
    const setup: TrainerSetup = {
      trainer: this,
      state: { status: 'initializing', fn: undefined, stage: undefined },
      options: current,
      settings,
      strategy,
      callbacks: chooseCallbacks(settings, summaryDepth),
      loggers: chooseLoggers(settings),
      profiler: chooseProfiler(settings),
      random: new RunRandom(),
      compilation: new Compilation('trainer', settings.compile),
    };
    const history = new FitHistory(setup.callbacks);
    this.context = { setup, history, run: new RunParts(setup, history) };
  }

  /** Trains `model` on loaders, on a data module, or on what its own hooks give. */
  async fit(model: LightningModule, ...args: FitArguments): Promise<FitResult> {
    return this.#run(FitRun, readCall('fit', model, args));
  }

  /**
   * Runs `fit` in other processes, on copies of its arguments, and returns at once. When the job ends, `model`
   * has the trained weights. This Trainer only lends its options, and may start any number of jobs.
   */
  start(model: LightningModule, ...args: FitArguments<StartOptions>): TrainingJob {
    try {
      const call = readCall('start', model, args);
      this.#checkMayRun('Trainer.start', model);
      return new TrainingJob(this.context.setup, call);
    } catch (error) {
      jobChannels.refusal.publish({ error });
      throw error;
    }
  }

  /** Runs `validationStep` over the data, and gives each loader's metrics. With no model, it takes the last one, at its best checkpoint. */
  async validate(
    model?: LightningModule | WithData<EvaluateOptions> | null,
    ...args: EvaluationArguments<EvaluateOptions>
  ): Promise<Metrics[]> {
    return this.#run(EvaluationRun, readEvaluation('validate', this, model, args));
  }

  /** Runs `testStep` over the data, and gives each loader's metrics. With no model, it takes the last one, at its best checkpoint. */
  async test(
    model?: LightningModule | WithData<EvaluateOptions> | null,
    ...args: EvaluationArguments<EvaluateOptions>
  ): Promise<Metrics[]> {
    return this.#run(EvaluationRun, readEvaluation('test', this, model, args));
  }

  /** Gives `predictStep`'s output for each batch, on the CPU. With several loaders, it gives one list for each. */
  async predict<Output = Tensor>(
    model?: LightningModule | WithData<PredictOptions> | null,
    ...args: EvaluationArguments<
      PredictOptions,
      ['datamodule', 'returnPredictions', 'ckptPath', 'weightsOnly']
    >
  ): Promise<Output[]> {
    return (await this.#run(PredictionRun, readEvaluation('predict', this, model, args))) as Output[];
  }

  /**
   * Runs a function that builds a model in the precision's dtype, and gives its result. For a strategy that shards
   * parameters, each waits in a file until the run divides it, so the model is never whole in memory.
   *
   * @example
   * const model = trainer.initModule(() => new Large());
   */
  initModule<T>(...args: ContextArguments<InitModuleOptions, ['emptyInit'], () => T>): T {
    const { strategy } = this.context.setup;
    return strategy.buildBeforeLaunch(builderOf<T>('Trainer.initModule', strategy, args));
  }

  saveCheckpoint(
    path: string,
    options: { weightsOnly?: boolean | null } | boolean | null = {},
  ): Promise<void> {
    const { setup, run } = this.context;
    // A rehearsal's own hooks cannot wait for its end, as other callers do.
    return ((setup.random.isInside && run.rehearsal) || run).writer.save(path, options);
  }

  /** Saves the next numbered checkpoint in `folder`, as a SLURM job does before it is requeued. Gives its path. */
  hpcSave(folder: string = this.defaultRootDir): Promise<string> {
    return this.context.run.writer.hpcSave(folder);
  }

  /** Restores the model, the optimizers and the counters from the last checkpoint that `hpcSave` wrote. */
  hpcLoad(folder: string = this.defaultRootDir): Promise<void> {
    return this.context.run.reader.hpcLoad(folder, this.numTrainingBatches);
  }

  async rehearse(rehearsal: Rehearsal): Promise<void> {
    const { run } = this.context;
    if (run instanceof FitRun && run.mayRehearse) return run.rehearse(rehearsal);
    throw new MisconfigurationError('Trainer.rehearse: call it during fit, from onPretrainRoutineStart on.');
  }

  /** @internal */
  batchTrials(): BatchTrials {
    const { run } = this.context;
    if (
      run instanceof Run &&
      this.state.status === 'running' &&
      (!(run instanceof FitRun) || run.mayRehearse)
    )
      return run.batchTrials();
    throw new MisconfigurationError(
      'BatchSizeFinder: search during a run, and in fit from onPretrainRoutineStart on.',
    );
  }

  /** Trains on one batch: its hooks, the closure and the optimizer step. It also works after `fit`. */
  runTrainingBatch(batch: unknown, batchIdx: number): TrainingBatchResult {
    const closes = (batchIdx + 1) % this.accumulateGradBatches === 0;
    return this.context.run.byHand('runTrainingBatch').runTrainingBatch(batch, batchIdx, closes);
  }

  /** Runs the step, the step-end hook and the backward pass on one batch. It also works after `fit`. */
  optimizerClosure(
    batch: unknown,
    batchIdx: number,
    optIdx: number,
    optimizer: Optimizer,
    hiddens?: unknown,
  ): ClosureResult {
    const args = { batch, batchIdx, optIdx, hiddens, closes: true };
    return this.context.run.byHand('optimizerClosure').optimizerClosure(args, optimizer);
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
    const { options, settings } = this.context.setup;
    return new Trainer({ ...options, ...adjustableOf(settings), ...changes });
  }

  /** @internal */
  spawnCommand(request: RunRequest): Promise<Command> {
    return spawnCommand(request, this.context.setup);
  }

  #checkMayRun(call: string, model: LightningModule): void {
    refuseDuringImport(call);
    if (this.#missingGpu) throw new MisconfigurationError(`${call}: ${this.#missingGpu}`);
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
    Kind: new (setup: TrainerSetup, history: FitHistory, call: Call) => Run<T>,
    call: Call,
  ): Promise<T> {
    const { setup, history, run: previous } = this.context;
    this.#checkMayRun(`Trainer.${call.fn}`, call.model);
    history.begin(call.fn, call.model, call.datamodule);
    const run = (this.context.run = new Kind(setup, history, call));
    return run.execute(previous.feeds);
  }
}
