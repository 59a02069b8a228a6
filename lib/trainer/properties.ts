// What can be read from a Trainer. `TrainerView` documents most of it.
import type { Accelerator } from '../accelerators';
import type { GradScaler } from '../amp';
import { EarlyStopping } from '../callbacks';
import type { Duration } from '../common/duration';
import { MisconfigurationError } from '../common/errors';
import type * as core from '../core';
import type { Optimizer } from '../optim';
import {
  LightningEnvironment,
  MixedPrecision,
  SLURMEnvironment,
  type PrecisionName,
  type PrecisionPlugin,
} from '../plugins';
import type { Strategy } from '../strategies';
import type { Context } from './context';
import type { CurrentOptions } from './options';
import { checkValues, limit } from './settings';

/** The properties of {@link Trainer}. */
export abstract class TrainerProperties implements Omit<
  core.TrainerView,
  'saveCheckpoint' | 'rehearse' | 'print'
> {
  /** @internal */
  protected abstract readonly context: Context;

  // What it is doing.

  get state(): Readonly<core.TrainerState> {
    return this.context.state;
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
    return this.context.receivedSigterm;
  }

  get shouldStop(): boolean {
    return this.context.shouldStop;
  }

  set shouldStop(value: boolean) {
    this.context.shouldStop = value;
  }

  get currentEpoch(): number {
    return this.context.progress.currentEpoch;
  }

  get globalStep(): number {
    return this.context.progress.globalStep;
  }

  get loggerStep(): number {
    return this.context.progress.loggerStep;
  }

  get isLastBatch(): boolean {
    return this.context.progress.isLastBatch;
  }

  get isAccumulating(): boolean {
    return this.context.progress.isAccumulating;
  }

  get batchIndices(): readonly number[] {
    return this.context.batchIndices;
  }

  /** The state that truncated BPTT carries from split to split. */
  get hiddens(): unknown {
    return this.context.optimization.hiddens;
  }

  get callbackMetrics(): core.Metrics {
    return this.context.logbook.published.callback;
  }

  get loggedMetrics(): core.Metrics {
    return this.context.logbook.published.logged;
  }

  get progressBarMetrics(): core.Metrics {
    return this.context.logbook.published.progressBar;
  }

  // Its settings.

  get maxEpochs(): number | undefined {
    return this.context.settings.maxEpochs;
  }

  /** Raise it to let another `fit` of the same model go on. */
  set maxEpochs(maxEpochs: number | null | undefined) {
    this.#change({ maxEpochs: maxEpochs ?? undefined });
  }

  get minEpochs(): number | undefined {
    return this.context.settings.minEpochs;
  }

  get maxSteps(): number {
    return this.context.settings.maxSteps;
  }

  set maxSteps(maxSteps: number) {
    this.#change({ maxSteps });
  }

  get minSteps(): number | undefined {
    return this.context.settings.minSteps;
  }

  get fastDevRun(): number {
    return this.context.settings.fastDevRun;
  }

  get limitTrainBatches(): number {
    return this.context.settings.limitTrainBatches;
  }

  get limitValBatches(): number {
    return this.context.settings.limitValBatches;
  }

  get limitTestBatches(): number {
    return this.context.settings.limitTestBatches;
  }

  get limitPredictBatches(): number {
    return this.context.settings.limitPredictBatches;
  }

  get overfitBatches(): number {
    return this.context.settings.overfitBatches;
  }

  get numSanityValSteps(): number {
    return this.context.settings.numSanityValSteps;
  }

  get reloadDataloadersEveryNEpochs(): number {
    return this.context.settings.reloadDataloadersEveryNEpochs;
  }

  get valCheckInterval(): number | Duration | undefined {
    return this.context.settings.valCheckInterval;
  }

  get barebones(): boolean {
    return this.context.settings.barebones ?? false;
  }

  get logEveryNSteps(): number {
    return this.context.settings.logEveryNSteps;
  }

  get checkValEveryNEpoch(): number | null {
    return this.context.settings.checkValEveryNEpoch;
  }

  get gradientClipVal(): number | undefined {
    return this.context.settings.gradientClipVal;
  }

  get gradientClipAlgorithm(): core.GradientClipAlgorithm | undefined {
    return this.context.settings.gradientClipAlgorithm;
  }

  get defaultRootDir(): string {
    return this.context.settings.defaultRootDir;
  }

  get accumulateGradBatches(): number {
    return this.context.settings.accumulateGradBatches;
  }

  set accumulateGradBatches(accumulateGradBatches: number) {
    this.#change({ accumulateGradBatches });
  }

  get logDir(): string {
    return this.context.logDir ?? this.logger?.logDir ?? this.defaultRootDir;
  }

  get ckptPath(): string | undefined {
    return this.context.ckptPath;
  }

  // Its data.

  get trainDataloader(): core.TrainingData | undefined {
    return this.context.feeds.source('train');
  }

  get valDataloaders(): core.EvaluationData | undefined {
    return this.context.feeds.source('val');
  }

  get testDataloaders(): core.EvaluationData | undefined {
    return this.context.feeds.source('test');
  }

  get predictDataloaders(): core.EvaluationData | undefined {
    return this.context.feeds.source('predict');
  }

  get enableValidation(): boolean {
    return this.context.feeds.validates;
  }

  get validatesOncePerEpoch(): boolean {
    return this.checkValEveryNEpoch === 1 && this.context.settings.valCheckInterval === undefined;
  }

  get numTrainingBatches(): number {
    return this.context.feeds.numTrainingBatches;
  }

  get numSanityValBatches(): readonly number[] {
    return this.context.feeds.lengths('val', 'sanity_check');
  }

  get numValBatches(): readonly number[] {
    return this.context.feeds.lengths('val');
  }

  get numTestBatches(): readonly number[] {
    return this.context.feeds.lengths('test');
  }

  get numPredictBatches(): readonly number[] {
    return this.context.feeds.lengths('predict');
  }

  get estimatedSteppingBatches(): number {
    const { maxEpochs, maxSteps, accumulateGradBatches, numTrainingBatches } = this;
    const perEpoch = Math.ceil(numTrainingBatches / accumulateGradBatches);
    return Math.min(perEpoch && perEpoch * Math.max(1, limit(maxEpochs)), limit(maxSteps));
  }

  // Its parts.

  get lightningModule(): core.LightningModule {
    return this.context.module;
  }

  get model(): core.LightningModule | undefined {
    return this.context.state.fn && this.context.module;
  }

  get datamodule(): core.LightningDataModule | undefined {
    return this.context.datamodule;
  }

  get optimizers(): readonly Optimizer[] {
    const { optimizers, state } = this.context;
    if (optimizers || state.status !== 'running' || state.fn !== 'fit') return optimizers ?? [];
    throw new MisconfigurationError(
      'Trainer.optimizers: there are none yet. Read them from onPretrainRoutineStart on.',
    );
  }

  get lrSchedulerConfigs(): core.LRSchedulerConfig[] {
    return this.context.schedulers;
  }

  get callbacks(): readonly core.Callback[] {
    return this.context.callbacks;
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
    return this.context.loggers;
  }

  get logger(): core.Logger | undefined {
    return this.loggers[0];
  }

  get profiler(): core.Profiler | undefined {
    return this.context.profiler;
  }

  // What it runs on.

  /** The strategy that the options selected. */
  get strategy(): Strategy {
    return this.context.strategy;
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

  #change(options: CurrentOptions): void {
    checkValues('Trainer', options);
    Object.assign(this.context.settings, options);
  }
}
