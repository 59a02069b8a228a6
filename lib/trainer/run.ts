// The life of a run: what happens before and after the loops of `fit`, `validate`, `test` and `predict`.
import { messageOf } from '../common/errors';
import { warn } from '../common/warn';
import type { Callback } from '../core';
import { buildModel } from '../core/build-model';
import { keptHparams, logsHparams } from '../core/hyperparameters';
import type { RunRequest } from '../strategies';
import { emptyHostCache } from '../tensor';
import { checkpointCandidates } from './checkpoints/paths';
import { readCheckpoint, restoreModules, type Loaded } from './checkpoints/restore';
import type { Context } from './context';
import { keepCheckpointCallbacks, mergeCallbacks } from './defaults';
import type { Owner } from './hooks';
import { requeuedFrom } from './requeue';
import { warnOfHiddenParameters } from './oversights';
import { wait, type Step, type Task } from './task';
import { verifyModule } from './verify';

/** The part of a run that differs between the four methods. It gets the checkpoint that the run starts from. */
export type Body<T> = (loaded: Loaded | undefined) => Task<T>;

/** One call of a Trainer's method. */
export class Run {
  /** What must still be undone, however the run ends. The last comes first. */
  readonly #cleanUps: ((failed: boolean) => Step<unknown>)[] = [];

  constructor(
    private readonly context: Context,
    private readonly request: RunRequest,
    private readonly ckptPath: string | null | undefined,
  ) {}

  /** Sets everything up, runs `body`, and takes everything down. */
  *around<T>(body: Body<T>): Task<T> {
    const { state } = this.context;
    Object.assign(state, { status: 'running', fn: this.request.fn });
    try {
      yield* this.#start();
      const result = yield* body(yield* this.#prepareModel());
      for (let cleanUp; (cleanUp = this.#cleanUps.pop());) yield* cleanUp(false);
      if (state.status === 'running') state.status = 'finished';
      return result;
    } catch (thrown) {
      const error = this.context.strategy.fail(thrown);
      state.status = 'interrupted';
      yield* this.#fail(error);
      throw error;
    } finally {
      state.stage = undefined;
      emptyHostCache();
    }
  }

  /** From the first hook until all ranks have joined and called `setup`. */
  *#start(): Task {
    const { context, request } = this;
    const { strategy, hooks, module, profiler, trainer } = context;
    const own = (yield* hooks.callModule('configureCallbacks')) as Callback | Callback[] | undefined;
    this.#attachCallbacks([own ?? []].flat());
    verifyModule(context, request.fn);
    strategy.precisionPlugin.connect(module, [], []);
    if (request.fn === 'fit') yield* hooks.call('onFitStart');

    this.#cleanUps.push(() => wait(context.logbook.setEpochAside()));
    this.#cleanUps.push(() => wait(strategy.teardown()));
    yield* wait(strategy.setupEnvironment(request));
    context.random.useDevice(strategy.rootDevice);

    context.logDir = undefined;
    for (const logger of strategy.isGlobalZero ? context.loggers : []) {
      yield* wait(logger.setup?.());
      this.#cleanUps.push((failed) => wait(logger.finalize?.(failed ? 'failed' : 'success')));
    }
    context.logDir = yield* wait(strategy.broadcast(trainer.logDir));
    if (strategy.worldSize > 1) yield* this.#followRankZero();

    if (profiler) {
      const localRank = strategy.worldSize > 1 ? strategy.localRank : undefined;
      yield* wait(profiler.setup?.({ stage: request.fn, localRank, logDir: context.logDir }));
      this.#cleanUps.push(() => wait(profiler.teardown?.(request.fn)));
      this.#cleanUps.push((failed) => wait(failed ? undefined : profiler.describe?.()));
    }

    const withData = (owners: readonly Owner[]): Owner[] => [context.datamodule ?? [], owners].flat();
    if (strategy.localRank === 0) yield* hooks.callOn(withData([module]), 'prepareData');
    yield* wait(strategy.barrier('prepareData'));
    const owners = withData(hooks.owners);
    for (const owner of owners.toReversed())
      this.#cleanUps.push(() => hooks.callOn([owner], 'teardown', [request.fn]));
    this.#cleanUps.push(() => context.feeds.close());
    yield* hooks.callOn(owners, 'setup', [request.fn]);
    yield* wait(strategy.barrier('setup'));
  }

  /** Mixes in the module's `own` callbacks. A `fit` has none left from the module of an earlier run. */
  #attachCallbacks(own: readonly Callback[]): void {
    const { context } = this;
    const { module, callbacks, plainCallbacks } = context;
    if (own.length > 0) context.plainCallbacks ??= callbacks;
    if (this.request.fn === 'fit')
      return context.attach(module, mergeCallbacks(plainCallbacks ?? callbacks, own));
    const added = context.hasFitted ? keepCheckpointCallbacks(callbacks, own) : own;
    context.attach(module, mergeCallbacks(callbacks, added));
  }

  /** A spawned rank has a new Trainer, where that of rank 0 may be going on from an earlier run. */
  *#followRankZero(): Task {
    const { context } = this;
    const { strategy, progress, settings, hasFitted, hasFittedModule } = context;
    const { maxEpochs, maxSteps, accumulateGradBatches } = settings;
    const leader = yield* wait(
      strategy.broadcast({
        progress: { ...progress },
        settings: { maxEpochs, maxSteps, accumulateGradBatches },
        precision: strategy.precisionPlugin.stateDict(),
        history: { hasFitted, hasFittedModule },
        unfinished: context.unfinishedEpoch && context.unfinishedRanks,
      }),
    );
    Object.assign(progress, leader.progress);
    Object.assign(settings, leader.settings);
    Object.assign(context, leader.history);
    context.unfinishedEpoch ??= leader.unfinished?.[strategy.globalRank];
    strategy.precisionPlugin.loadStateDict(leader.precision);
  }

  /** Builds the model, gives it the checkpoint's weights and puts it on its device. */
  *#prepareModel(): Task<Loaded | undefined> {
    const { context, request, ckptPath } = this;
    const { strategy, hooks, module, trainer } = context;
    yield* wait(strategy.configureModel(() => hooks.as(module, 'configureModel', () => buildModel(module))));
    if (request.fn === 'fit') warnOfHiddenParameters(module);
    strategy.precisionPlugin.convertModule(module);

    const requeued = strategy.isGlobalZero ? yield* wait(requeuedFrom(context, ckptPath)) : undefined;
    let paths = requeued === undefined ? [] : [requeued];
    if (ckptPath != null && strategy.isGlobalZero && requeued === undefined)
      paths = yield* wait(checkpointCandidates(trainer, ckptPath));
    paths = yield* wait(strategy.broadcast(paths));
    context.ckptPath = undefined;
    let loaded: Loaded | undefined;
    if (paths.length > 0) {
      const resumes = request.fn === 'fit';
      loaded = yield* readCheckpoint(context, `Trainer.${request.fn}`, paths, resumes);
      context.ckptPath = loaded.path;
      yield* restoreModules(context, loaded, !resumes && context.hasFitted);
    }
    context.logbook.clear();
    yield* wait(strategy.setup());
    return loaded;
  }

  /** Tells everyone of `error` and undoes the rest. A further error must not hide the first. */
  *#fail(error: unknown): Task {
    const { strategy, hooks, datamodule } = this.context;
    const steps = [
      () => wait(strategy.onException(error)),
      ...[datamodule ?? [], hooks.callbacks]
        .flat()
        .map((owner) => () => hooks.callOn([owner], 'onException', [error])),
      ...this.#cleanUps.splice(0).reverse(),
    ];
    for (const step of steps) {
      try {
        yield* step(true);
      } catch (further) {
        warn(
          `Trainer.${this.request.fn}: while cleaning up after an error, there was another: ${messageOf(further)}`,
        );
      }
    }
  }
}

/** Sends the hyperparameters of the module and the data module to the loggers. */
export function* logHyperparams({ module, datamodule, loggers, settings, strategy }: Context): Task {
  const owners = [datamodule ?? [], module].flat().filter(logsHparams);
  if (!settings.enableAutologHparams || !strategy.isGlobalZero || owners.length === 0) return;
  const entries = owners.flatMap((owner) => Object.entries(keptHparams(owner)));
  for (const logger of loggers) {
    yield* wait(logger.logHyperparams(Object.fromEntries(entries)));
    yield* wait(logger.save?.());
  }
}
