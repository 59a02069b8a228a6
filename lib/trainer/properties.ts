// What can be read from a Trainer. `TrainerView` documents most of it.
import type { Accelerator } from '../accelerators';
import type { GradScaler } from '../amp';
import { EarlyStopping } from '../callbacks';
import type { CompileStats } from '../capture';
import type { Duration } from '../common/duration';
import { MisconfigurationError } from '../common/errors';
import type * as core from '../core';
import type { Staleness } from '../core/trainer-view';
import type { Optimizer } from '../optim';
import {
  LightningEnvironment,
  MixedPrecision,
  SLURMEnvironment,
  type PrecisionName,
  type PrecisionPlugin,
} from '../plugins';
import type { Strategy } from '../strategies';
import type { CurrentOptions } from './options/options';
import { checkValues, limit, type Settings } from './options/settings';
import type { RunParts } from './run/parts';
import type { FitHistory } from './state/history';
import type { TrainerSetup } from './state/setup';

/** What a Trainer holds, by how long it lasts. */
export interface Lifetimes {
  readonly setup: TrainerSetup;
  readonly history: FitHistory;
  /** The run that is under way, or else the last. */
  run: RunParts;
}

/** The properties of {@link Trainer}. */
export abstract class TrainerProperties implements Omit<
  core.TrainerView,
  'saveCheckpoint' | 'rehearse' | 'batchTrials' | 'print' | 'spawnCommand'
> {
  /** @internal */
  protected abstract readonly context: Lifetimes;

  // What it is doing.

  get state(): Readonly<core.TrainerState> {
    return this.context.setup.state;
  }

  /** What `compile` has made of this Trainer's steps so far, on this rank. */
  get compileStats(): CompileStats {
    return this.strategy.compileStats ?? this.context.setup.compilation.stats;
  }

  get training(): boolean {
    return this.state.stage === 'train';
  }

  get sanityChecking(): boolean {
    return this.state.stage === 'sanity_check';
  }

  get validating(): boolean {
    return this.state.stage === 'validate';
  }

  get testing(): boolean {
    return this.state.stage === 'test';
  }

  get evaluating(): boolean {
    return this.validating || this.testing;
  }

  get predicting(): boolean {
    return this.state.stage === 'predict';
  }

  get interrupted(): boolean {
    return this.state.status === 'interrupted';
  }

  get receivedSigterm(): boolean {
    return this.#run.runState.receivedSigterm;
  }

  get shouldStop(): boolean {
    return this.#run.runState.shouldStop;
  }

  set shouldStop(value: boolean) {
    this.#run.runState.shouldStop = value;
  }

  /** @internal */
  get isWindingDown(): boolean {
    return this.#run.recorder.isWindingDown;
  }

  get currentEpoch(): number {
    return this.#run.history.progress.currentEpoch;
  }

  get globalStep(): number {
    return this.#run.history.progress.globalStep;
  }

  get loggerStep(): number {
    return this.#run.history.progress.loggerStep;
  }

  get isLastBatch(): boolean {
    return this.#run.history.progress.isLastBatch;
  }

  get isAccumulating(): boolean {
    return this.#run.history.progress.isAccumulating;
  }

  get batchIndices(): readonly number[] {
    return this.#run.runState.batchIndices;
  }

  /** The state that truncated BPTT carries from split to split. */
  get hiddens(): unknown {
    return this.#run.history.optimizers?.hiddens ?? null;
  }

  get callbackMetrics(): core.Metrics {
    return this.#run.logbook.published.callback;
  }

  /** @internal */
  stalenessOf(name: string): Staleness | undefined {
    return this.#run.logbook.stalenessOf(name);
  }

  get loggedMetrics(): core.Metrics {
    return this.#run.logbook.published.logged;
  }

  get progressBarMetrics(): core.Metrics {
    return this.#run.logbook.published.progressBar;
  }

  // Its settings.

  get maxEpochs(): number | undefined {
    return this.#settings.maxEpochs;
  }

  /** Raise it to let another `fit` of the same model go on. */
  set maxEpochs(maxEpochs: number | null | undefined) {
    this.#change({ maxEpochs: maxEpochs ?? undefined });
  }

  get minEpochs(): number | undefined {
    return this.#settings.minEpochs;
  }

  get maxSteps(): number {
    return this.#settings.maxSteps;
  }

  set maxSteps(maxSteps: number) {
    this.#change({ maxSteps });
  }

  get minSteps(): number | undefined {
    return this.#settings.minSteps;
  }

  get fastDevRun(): number {
    return this.#settings.fastDevRun;
  }

  get limitTrainBatches(): number {
    return this.#settings.limitTrainBatches;
  }

  get limitValBatches(): number {
    return this.#settings.limitValBatches;
  }

  get limitTestBatches(): number {
    return this.#settings.limitTestBatches;
  }

  get limitPredictBatches(): number {
    return this.#settings.limitPredictBatches;
  }

  get overfitBatches(): number {
    return this.#settings.overfitBatches;
  }

  get numSanityValSteps(): number {
    return this.#settings.numSanityValSteps;
  }

  get reloadDataloadersEveryNEpochs(): number {
    return this.#settings.reloadDataloadersEveryNEpochs;
  }

  get valCheckInterval(): number | Duration | undefined {
    return this.#settings.valCheckInterval;
  }

  get barebones(): boolean {
    return this.#settings.barebones ?? false;
  }

  get logEveryNSteps(): number {
    return this.#settings.logEveryNSteps;
  }

  get checkValEveryNEpoch(): number | null {
    return this.#settings.checkValEveryNEpoch;
  }

  get gradientClipVal(): number | undefined {
    return this.#settings.gradientClipVal;
  }

  get gradientClipAlgorithm(): core.GradientClipAlgorithm | undefined {
    return this.#settings.gradientClipAlgorithm;
  }

  get defaultRootDir(): string {
    return this.#settings.defaultRootDir;
  }

  get accumulateGradBatches(): number {
    return this.#settings.accumulateGradBatches;
  }

  set accumulateGradBatches(accumulateGradBatches: number) {
    this.#change({ accumulateGradBatches });
  }

  get logDir(): string {
    return this.#run.runState.logDir ?? this.logger?.logDir ?? this.defaultRootDir;
  }

  get ckptPath(): string | undefined {
    return this.#run.runState.ckptPath;
  }

  // Its data.

  get trainDataloader(): core.TrainingData | undefined {
    return this.#run.feeds.source('train');
  }

  get valDataloaders(): core.EvaluationData | undefined {
    return this.#run.feeds.source('val');
  }

  get testDataloaders(): core.EvaluationData | undefined {
    return this.#run.feeds.source('test');
  }

  get predictDataloaders(): core.EvaluationData | undefined {
    return this.#run.feeds.source('predict');
  }

  get enableValidation(): boolean {
    return this.#run.feeds.validates;
  }

  get validatesOncePerEpoch(): boolean {
    return this.checkValEveryNEpoch === 1 && this.#settings.valCheckInterval === undefined;
  }

  get numTrainingBatches(): number {
    return this.#run.feeds.numTrainingBatches;
  }

  get numSanityValBatches(): readonly number[] {
    return this.#run.feeds.lengths('val', 'sanity_check');
  }

  get numValBatches(): readonly number[] {
    return this.#run.feeds.lengths('val');
  }

  get numTestBatches(): readonly number[] {
    return this.#run.feeds.lengths('test');
  }

  get numPredictBatches(): readonly number[] {
    return this.#run.feeds.lengths('predict');
  }

  get estimatedSteppingBatches(): number {
    const { maxEpochs, maxSteps, accumulateGradBatches, numTrainingBatches } = this;
    const perEpoch = Math.ceil(numTrainingBatches / accumulateGradBatches);
    return Math.min(perEpoch && perEpoch * Math.max(1, limit(maxEpochs)), limit(maxSteps));
  }

  // Its parts.

  get lightningModule(): core.LightningModule {
    return this.#run.hooks.module;
  }

  get model(): core.LightningModule | undefined {
    return this.state.fn && this.lightningModule;
  }

  get datamodule(): core.LightningDataModule | undefined {
    return this.#run.hooks.datamodule;
  }

  get optimizers(): readonly Optimizer[] {
    const optimizers = this.#run.history.optimizers?.optimizers;
    if (optimizers || this.state.status !== 'running' || this.state.fn !== 'fit') return optimizers ?? [];
    throw new MisconfigurationError(
      'Trainer.optimizers: there are none yet. Read them from onPretrainRoutineStart on.',
    );
  }

  get lrSchedulerConfigs(): core.LRSchedulerConfig[] {
    return this.#run.history.optimizers?.schedulers ?? [];
  }

  get callbacks(): readonly core.Callback[] {
    return this.#run.history.callbacks;
  }

  get checkpointCallbacks(): readonly core.CheckpointCallback[] {
    return this.callbacks.filter(({ role }) => role === 'checkpoint');
  }

  get checkpointCallback(): core.CheckpointCallback | undefined {
    const all = this.checkpointCallbacks;
    return all.find(({ bestModelPath }) => bestModelPath !== undefined) ?? all[0];
  }

  get earlyStoppingCallbacks(): readonly EarlyStopping[] {
    return this.callbacks.filter((callback) => callback instanceof EarlyStopping);
  }

  get earlyStoppingCallback(): EarlyStopping | undefined {
    return this.earlyStoppingCallbacks[0];
  }

  get progressBarCallback(): core.ProgressBarCallback | undefined {
    return this.callbacks.find(({ role }) => role === 'progressBar');
  }

  get loggers(): readonly core.Logger[] {
    return this.#run.setup.loggers;
  }

  get logger(): core.Logger | undefined {
    return this.loggers[0];
  }

  get profiler(): core.Profiler | undefined {
    return this.context.setup.profiler;
  }

  // What it runs on.

  /** The strategy that the options selected. */
  get strategy(): Strategy {
    return this.context.setup.strategy;
  }

  /** The older name of `strategy`. */
  get trainingTypePlugin(): Strategy {
    return this.strategy;
  }

  /** The kind of hardware. */
  get accelerator(): Accelerator {
    return this.strategy.accelerator;
  }

  /** The plugin that `precision` selected. */
  get precisionPlugin(): PrecisionPlugin {
    return this.strategy.precisionPlugin;
  }

  /** Its `backend` is the older name of `precisionPlugin`. */
  get precisionConnector(): { readonly backend: PrecisionPlugin } {
    return { backend: this.precisionPlugin };
  }

  get precision(): PrecisionName {
    return this.precisionPlugin.precision;
  }

  get scaler(): GradScaler | undefined {
    const plugin = this.precisionPlugin;
    return plugin instanceof MixedPrecision ? (plugin.scaler ?? undefined) : undefined;
  }

  get deviceIds(): readonly number[] {
    return this.strategy.parallelDevices.map((device, index) => Number(device.split(':').at(1) ?? index));
  }

  get distributedSamplerKwargs(): { numReplicas: number; rank: number } | undefined {
    return this.worldSize > 1 ? { numReplicas: this.worldSize, rank: this.globalRank } : undefined;
  }

  get numDevices(): number {
    return this.strategy.parallelDevices.length;
  }

  get numNodes(): number {
    return this.strategy.numNodes;
  }

  get globalRank(): number {
    return this.strategy.globalRank;
  }

  get localRank(): number {
    return this.strategy.localRank;
  }

  get nodeRank(): number {
    return this.strategy.nodeRank;
  }

  get worldSize(): number {
    return this.strategy.worldSize;
  }

  get isGlobalZero(): boolean {
    return this.strategy.isGlobalZero;
  }

  /** Whether the ranks are tasks that SLURM started. Set it to overrule the detection. */
  get isSlurmManagingTasks(): boolean {
    return this.strategy.clusterEnvironment instanceof SLURMEnvironment;
  }

  set isSlurmManagingTasks(value: boolean) {
    if (value === this.isSlurmManagingTasks) return;
    this.strategy.clusterEnvironment = value ? new SLURMEnvironment() : new LightningEnvironment();
  }

  /** During a rehearsal, hooks see its counters, settings and callbacks. */
  get #run(): RunParts {
    return this.context.run.rehearsal ?? this.context.run;
  }

  get #settings(): Settings {
    return this.#run.setup.settings;
  }

  #change(options: CurrentOptions): void {
    checkValues('Trainer', options);
    Object.assign(this.#settings, options);
  }
}
