// The life of a run: what happens before and after the loops of `fit`, `validate`, `test` and `predict`.
import { releaseGraphs } from '../../capture';
import { messageOf } from '../../common/errors';
import { keepRunAlive } from '../../common/promises';
import { drive, wait, type Step, type Task } from '../../common/task';
import { warn } from '../../common/warn';
import type { Callback } from '../../core';
import { buildModel } from '../../core/build-model';
import { attachDataModule } from '../../core/data-module';
import { keptHparams, logsHparams } from '../../core/hyperparameters';
import { attachModule } from '../../core/lightning-module';
import type { BatchTrials } from '../../core/trainer-view';
import { withRanks } from '../../metrics/ranks';
import { MetricSync } from '../../strategies/processes/metric-sync';
import { emptyHostCache } from '../../tensor';
import { checkpointCandidates } from '../checkpoints/paths';
import type { Loaded } from '../checkpoints/restore';
import { warnOfHiddenParameters } from '../checks/hidden-parameters';
import { verifyModule } from '../checks/verify';
import type { Owner } from '../hooks';
import { findMetrics } from '../logging/find-metrics';
import { unlessInterrupted } from '../loops/data-waits';
import type { Feeds } from '../loops/feeds';
import type { Call } from '../options/call-arguments';
import { keepCheckpointCallbacks, mergeCallbacks } from '../options/defaults';
import { adjustableOf } from '../options/settings';
import { requeuedFrom } from '../requeue';
import type { FitHistory } from '../state/history';
import { RunState } from '../state/run-state';
import type { TrainerSetup } from '../state/setup';
import { withOwnGpu } from './current-gpu';
import { RunParts } from './parts';
import { batchTrialsOf } from './rehearsals';
import { withSwitches } from './switches';

/** One call of a Trainer's method. */
export abstract class Run<Result> extends RunParts {
  /** What must still be undone, however the run ends. The last comes first. */
  protected readonly cleanUps: ((failed: boolean) => Step<unknown>)[] = [];

  constructor(
    setup: TrainerSetup,
    history: FitHistory,
    protected readonly call: Call,
  ) {
    super(setup, history, new RunState(call.options.signal ?? undefined));
  }

  /** What differs between the four methods: from {@link prepareModel} to the result. */
  protected abstract body(): Task<Result>;

  /** The result of a run that was stopped while it waited for its first data. Only `fit` has one. */
  protected interruptedEarly?(): Result;

  /** Asks the module for its optimizers, and puts them in place. Only `fit` has any. */
  protected *configureOptimizers(): Task {}

  /** What a `BatchSizeFinder` needs of this run. */
  batchTrials(): BatchTrials {
    return batchTrialsOf(this, this.call.fn, () => this.configureOptimizers());
  }

  /** Sets everything up, runs the body, and takes everything down. */
  execute(previousFeeds: Feeds): Promise<Result> {
    const { trainer, settings, strategy, random } = this.setup;
    const { fn, model, datamodule, data } = this.call;
    this.hooks.attach(this.history.callbacks);
    this.feeds.begin(fn, data, previousFeeds);
    attachModule(model, this.moduleHost());
    if (datamodule) attachDataModule(datamodule, trainer);
    strategy.connect(model, trainer);
    const run = (): Promise<Result> =>
      drive(this.saves.guard(random.isolate(withOwnGpu(withSwitches(settings, this.#live())))));
    const context = { currentHook: () => this.hooks.current, findMetrics: () => findMetrics(this.hooks) };
    return strategy.worldSize > 1 ? withRanks(new MetricSync(context, strategy), run) : run();
  }

  *#live(): Task<Result> {
    const { state, strategy } = this.setup;
    Object.assign(state, { status: 'running', fn: this.call.fn });
    const letProcessExit = keepRunAlive();
    try {
      const result = (yield* unlessInterrupted(this.#work())) ?? this.interruptedEarly!();
      yield* this.saves.drain();
      yield* wait(strategy.waitForDevices());
      for (let cleanUp; (cleanUp = this.cleanUps.pop());) yield* cleanUp(false);
      if (state.status === 'running') state.status = 'finished';
      return result;
    } catch (thrown) {
      const error = strategy.fail(thrown);
      state.status = 'interrupted';
      yield* this.#fail(error);
      throw error;
    } finally {
      letProcessExit();
      state.stage = this.cursor.round = undefined;
      this.writer.releaseRequests();
      emptyHostCache();
      releaseGraphs();
    }
  }

  *#work(): Task<Result> {
    yield* this.#start();
    return yield* this.body();
  }

  /** From the first hook until all ranks have joined and called `setup`. */
  *#start(): Task {
    const { hooks, feeds, waits, runState, cleanUps } = this;
    const { trainer, options, settings, strategy, loggers, profiler, random } = this.setup;
    const { module, datamodule } = hooks;
    const { fn, args } = this.call;
    const own = (yield* hooks.callModule('configureCallbacks')) as Callback | Callback[] | undefined;
    this.#attachCallbacks([own ?? []].flat());
    verifyModule(fn, hooks, feeds, settings, strategy.isGlobalZero);
    strategy.precisionPlugin.connect(module, [], []);
    if (fn === 'fit') yield* hooks.call('onFitStart');

    cleanUps.push(() => wait(this.logbook.close()));
    cleanUps.push(() => wait(strategy.teardown()));
    yield* wait(
      strategy.setupEnvironment({ fn, model: module, args, datamodule, trainerOptions: { ...options } }),
    );
    random.useDevice(strategy.rootDevice);

    for (const logger of strategy.isGlobalZero ? loggers : []) {
      yield* wait(logger.setup?.());
      cleanUps.push((failed) => {
        if (trainer.interrupted) logger.markStopped?.();
        return wait(logger.finalize?.(failed ? 'failed' : 'success'));
      });
    }
    runState.logDir = yield* wait(strategy.broadcast(trainer.logDir));
    if (strategy.worldSize > 1) yield* this.#followRankZero();

    if (profiler) {
      const localRank = strategy.worldSize > 1 ? strategy.localRank : undefined;
      yield* wait(profiler.setup?.({ stage: fn, localRank, logDir: runState.logDir }));
      profiler.watchModule?.(module);
      cleanUps.push(() => wait(profiler.teardown?.(fn)));
      cleanUps.push((failed) => wait(failed ? undefined : profiler.describe?.()));
    }

    const withData = (owners: readonly Owner[]): Owner[] => [datamodule ?? [], owners].flat();
    const callAndMeet = (owners: Owner[], hook: 'prepareData' | 'setup', ...args: unknown[]): Task<unknown> =>
      waits.forHooks(
        () => hooks.callOn(owners, hook, args),
        () => strategy.barrier(hook),
      );
    yield* callAndMeet(strategy.localRank === 0 ? withData([module]) : [], 'prepareData');
    const owners = withData(hooks.owners);
    for (const owner of owners.toReversed()) cleanUps.push(() => hooks.callOn([owner], 'teardown', [fn]));
    cleanUps.push(() => feeds.close());
    yield* callAndMeet(owners, 'setup', fn);
    this.setup.observer?.wasSetUp();
  }

  /** Mixes in the module's `own` callbacks. A `fit` has none left from the module of an earlier run. */
  #attachCallbacks(own: readonly Callback[]): void {
    const { history } = this;
    const { callbacks, hasFitted } = history;
    history.callbacks =
      this.call.fn === 'fit'
        ? mergeCallbacks(this.setup.callbacks, own)
        : mergeCallbacks(callbacks, hasFitted ? keepCheckpointCallbacks(callbacks, own) : own);
    this.hooks.attach(history.callbacks);
  }

  /** A spawned rank has a new Trainer, where that of rank 0 may be going on from an earlier run. */
  *#followRankZero(): Task {
    const { settings, strategy } = this.setup;
    const leader = yield* wait(
      strategy.broadcast({
        history: this.history.share(),
        settings: adjustableOf(settings),
        precision: strategy.precisionPlugin.stateDict(),
      }),
    );
    this.history.follow(leader.history);
    Object.assign(settings, leader.settings);
    strategy.precisionPlugin.loadStateDict(leader.precision);
  }

  /** Builds the model, gives it the weights of the run's checkpoint, which it returns, and puts it on its device. */
  protected *prepareModel(): Task<Loaded | undefined> {
    const { hooks, reader } = this;
    const { strategy } = this.setup;
    const { fn, model } = this.call;
    const resumes = fn === 'fit';
    yield* wait(strategy.configureModel(() => hooks.as(model, 'configureModel', () => buildModel(model))));
    if (resumes) warnOfHiddenParameters(model);
    strategy.precisionPlugin.convertModule(model);

    const paths = yield* wait(
      strategy.broadcast(strategy.isGlobalZero ? yield* this.#checkpointPaths() : []),
    );
    const loaded = paths.length > 0 ? yield* reader.read(`Trainer.${fn}`, paths, resumes) : undefined;
    this.runState.ckptPath = loaded?.path;
    if (loaded) yield* reader.restoreModules(loaded, !resumes && this.history.hasFitted);
    yield* wait(strategy.setup());
    return loaded;
  }

  /** The files that the run may start from, the preferred one first. */
  *#checkpointPaths(): Task<string[]> {
    const { trainer, settings, strategy } = this.setup;
    const { fn, options } = this.call;
    const requeued =
      fn === 'fit'
        ? yield* wait(requeuedFrom(strategy, settings.defaultRootDir, options.ckptPath))
        : undefined;
    if (requeued !== undefined) return [requeued];
    return options.ckptPath == null
      ? []
      : yield* wait(checkpointCandidates(trainer, options.ckptPath, strategy));
  }

  /** Sends the hyperparameters of the module and the data module to the loggers. */
  protected *logHyperparams(): Task {
    const { settings, strategy, loggers } = this.setup;
    const owners = [this.hooks.datamodule ?? [], this.hooks.module].flat().filter(logsHparams);
    if (!settings.enableAutologHparams || !strategy.isGlobalZero || owners.length === 0) return;
    const entries = owners.flatMap((owner) => Object.entries(keptHparams(owner)));
    for (const logger of loggers) {
      yield* wait(logger.logHyperparams(Object.fromEntries(entries)));
      yield* wait(logger.save?.());
    }
  }

  /** Tells everyone of `error` and undoes the rest. A further error must not hide the first. */
  *#fail(error: unknown): Task {
    const { hooks } = this;
    const steps = [
      () => wait(this.setup.strategy.onException(error)),
      ...[hooks.datamodule ?? [], hooks.callbacks]
        .flat()
        .map((owner) => () => hooks.callOn([owner], 'onException', [error])),
      ...this.cleanUps.splice(0).reverse(),
    ];
    for (const step of steps) {
      try {
        yield* step(true);
      } catch (further) {
        warn(
          `Trainer.${this.call.fn}: while cleaning up after an error, there was another: ${messageOf(further)}`,
        );
      }
    }
  }
}
