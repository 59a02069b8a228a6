// The training loop, in the order that things happen. `progress.next` says where a resumed run takes it up.
import { Stop } from '../../strategies/strategy';
import { forEachTensor } from '../../tensor';
import { captureRankState, restoreRankState } from '../checkpoints/rank-state';
import type { Context } from '../context';
import { defines } from '../hooks';
import { limit } from '../settings';
import { idle, type Task } from '../task';
import { evaluate, VALIDATION } from './evaluation-loop';
import type { Fetched, Pass } from './pass';
import { stepPlateauSchedulers, stepSchedulers } from './schedulers';
import { prepareBatch } from './step';
import { ValidationSchedule } from './validation-schedule';

/** One call of `fit`. */
export class FitLoop {
  /** Why training is ending, as all ranks have agreed. */
  #stop: number = Stop.none;
  /** The steps' results, if `trainingEpochEnd` wants them. */
  #outputs: unknown[] = [];
  readonly #validation: ValidationSchedule;

  constructor(private readonly context: Context) {
    this.#validation = new ValidationSchedule(context);
  }

  /** Whether a signal ended training. */
  get interrupted(): boolean {
    return (this.#stop & Stop.interrupted) !== 0;
  }

  *run(): Task {
    const { context } = this;
    const { hooks, progress, settings } = context;
    const epochIsOver = progress.next === 'epochSchedulers';
    if (context.pausedAt) context.logbook.loadStateDict(context.pausedAt.logbook, !epochIsOver);
    if (epochIsOver) yield* this.#leaveEpoch();
    const isDone = (): boolean => this.#isStopping() || progress.epoch >= limit(settings.maxEpochs);
    this.#agreeOnStop();
    if (isDone() || context.feeds.numTrainingBatches === 0) return;

    progress.cutShort = false;
    yield* hooks.call('onTrainStart');
    while (!isDone() && !progress.cutShort) yield* this.#epoch();
    context.pausedAt ??= captureRankState(context);
    yield* hooks.call('onTrainEnd');
  }

  *#epoch(): Task {
    const { context } = this;
    const { hooks, progress, feeds, pacer } = context;
    const resumed = context.pausedAt;
    context.pausedAt = undefined;
    if (resumed) restoreRankState(context, resumed);
    if (progress.next === 'epochStart') {
      yield* feeds.load('train');
      yield* hooks.call('onTrainEpochStart');
      progress.next = 'batch';
      this.#agreeOnStop();
    }

    context.profiler?.start('runTrainingEpoch');
    const pass = feeds.openTraining(resumed?.data);
    try {
      if (progress.next !== 'batch') yield* this.#afterBatch();
      while (!progress.isLastBatch && !this.#isStopping()) {
        const trained = yield* this.#batch(pass);
        if (pacer.isDue()) yield idle;
        if (trained) yield* this.#afterBatch();
      }
      if (!progress.isLastBatch) context.pausedAt = captureRankState(context);
    } finally {
      context.profiler?.stop('runTrainingEpoch');
      yield* pass.close();
    }
    if (progress.isLastBatch || !this.interrupted) yield* this.#endEpoch();
  }

  /** Loads a batch and trains on it. Gives false if the epoch ended instead. */
  *#batch(pass: Pass): Task<boolean> {
    const { context } = this;
    const { progress, settings, scopes } = context;
    context.feeds.markPosition();
    progress.isInBatch = true;
    const loaded = yield* pass.next();
    if (loaded) {
      progress.isLastBatch = loaded.isLast;
      progress.isAccumulating =
        !loaded.isLast && (progress.batches + 1) % settings.accumulateGradBatches !== 0;
      if (yield* scopes.run(this.#train(loaded, progress.batches))) return true;
    }
    progress.isInBatch = false;
    progress.isLastBatch = true;
    stepSchedulers(context, 'epoch');
    // The data ran out before its length said, or a resumed run's epoch is shorter than what was done of it.
    if (!loaded && settings.valCheckInterval === undefined && this.#validation.isDue())
      yield* this.#validate();
    return false;
  }

  *#train(loaded: Fetched, batchIdx: number): Task<boolean> {
    const { context } = this;
    const { hooks, progress, logbook, module, profiler } = context;
    const batch = yield* prepareBatch(context, loaded.collate(), 0);
    logbook.setBatch(batch);
    const endsEpoch = (yield* hooks.call('onTrainBatchStart', batch, batchIdx)) === -1;
    if (defines(module, 'onTrainBatchStart') && context.strategy.reduceBooleanDecision(endsEpoch, false))
      return false;

    profiler?.start('runTrainingBatch');
    const output = context.optimization.runBatch(batch, batchIdx, !progress.isAccumulating);
    profiler?.stop('runTrainingBatch');
    progress.isInBatch = false;
    progress.batches++;
    progress.totalBatches++;
    progress.next = 'validation';
    stepSchedulers(context, 'step');
    if (progress.isLastBatch) stepSchedulers(context, 'epoch');

    yield* hooks.call('onTrainBatchEnd', output, batch, batchIdx);
    logbook.setBatch();
    if (defines(module, 'trainingEpochEnd') && Object.keys(output as object).length > 0) {
      forEachTensor(output, (tensor) => tensor.keep());
      this.#outputs.push(output);
    }
    return true;
  }

  *#afterBatch(): Task {
    const { context } = this;
    const { progress, logbook, settings } = context;
    if (progress.next === 'validation') {
      this.#agreeOnStop();
      const stopsEarly = this.#stopsEarly();
      const logs =
        (progress.loggerStep + 1) % settings.logEveryNSteps === 0 || stopsEarly || settings.fastDevRun;
      if (logs && !progress.isAccumulating) yield* logbook.sendStep(progress.loggerStep, true);

      // A run that goes on from inside a validation does it again, because callbacks are yet to see its metrics.
      const moveOn = (): void => void (progress.next = 'stepSchedulers');
      const isDue = this.#validation.isDue();
      if (isDue) yield* this.#validate(moveOn);
      moveOn();
      if (!isDue && stopsEarly && this.#validation.isEnabledThisEpoch()) yield* this.#validateUnseen();
    }
    yield* stepPlateauSchedulers(context, 'step');
    if (!progress.isAccumulating) progress.loggerStep++;
    progress.next = 'batch';
  }

  *#validate(onFinal?: () => void): Task {
    const { context } = this;
    if (!context.progress.isAccumulating) yield* context.hooks.callModule('onValidationModelZeroGrad');
    yield* evaluate(context, VALIDATION, 'validate', onFinal);
    this.#validation.restartClock();
    this.#agreeOnStop();
  }

  /** A run that was never stopped would not validate here, so a resumed one must not show that this one did. */
  *#validateUnseen(): Task {
    const { context } = this;
    const before = (context.pausedAt = captureRankState(context));
    yield* this.#validate();
    context.random.load(before.random);
    context.pausedAt = undefined;
  }

  *#endEpoch(): Task {
    const { hooks, progress, logbook, module } = this.context;
    const watchers = hooks.callbacks.filter(({ role }) => role === 'monitor' || role === 'checkpoint');
    const others = hooks.owners.filter((owner) => !watchers.some((watcher) => watcher === owner));
    logbook.setBatch();
    yield* logbook.settle();
    if (defines(module, 'trainingEpochEnd')) {
      const result = yield* hooks.callModule('trainingEpochEnd', this.#outputs.splice(0));
      logbook.logReturned('trainingEpochEnd', result);
    }
    if (progress.isLastBatch) progress.next = 'epochSchedulers';
    yield* hooks.callOn(others, 'onTrainEpochEnd');
    yield* logbook.settle();
    yield* hooks.callOn(watchers, 'onTrainEpochEnd');
    yield* logbook.closeEpoch(Math.max(0, progress.loggerStep - 1));
    if (progress.isLastBatch) yield* this.#leaveEpoch();
    else progress.cutShort = true;
    this.#agreeOnStop();
  }

  *#leaveEpoch(): Task {
    yield* stepPlateauSchedulers(this.context, 'epoch');
    this.context.progress.finishEpoch();
  }

  /** A signal waits for the accumulation window to close, so that no batch's work is lost. */
  #agreeOnStop(): void {
    const { context } = this;
    // Ranks do not communicate inside a window, so there every request waits.
    if (context.progress.isAccumulating && context.strategy.worldSize > 1) return;
    const interrupted =
      !context.progress.isAccumulating && (context.receivedSignal || context.signal?.aborted);
    const own =
      (context.shouldStop ? Stop.requested : Stop.none) | (interrupted ? Stop.interrupted : Stop.none);
    this.#stop = context.strategy.agreeOnStop(own | (this.#stop & Stop.interrupted));
    if (this.#stop & Stop.requested) context.shouldStop = true;
  }

  #stopsEarly(): boolean {
    const { progress, settings } = this.context;
    const { minEpochs = 0, minSteps = 0 } = settings;
    return (
      (this.#stop & Stop.requested) !== 0 && progress.epoch >= minEpochs && progress.globalStep >= minSteps
    );
  }

  #isStopping(): boolean {
    const { progress, settings } = this.context;
    return this.interrupted || this.#stopsEarly() || progress.globalStep >= limit(settings.maxSteps);
  }
}
