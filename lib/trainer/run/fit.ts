// What `fit` does around its loop: optimizers, resuming, the sanity check, rehearsals and stopping on a signal.
import { drive, wait, type Task } from '../../common/task';
import type { Rehearsal } from '../../core';
import { markLive } from '../../serialization/live-tensors';
import { collectCopiesOf, Tensor } from '../../tensor';
import { saveInterrupted } from '../checkpoints/paths';
import { unlessInterrupted } from '../loops/data-waits';
import { VALIDATION } from '../loops/evaluation-loop';
import { readOptimizers } from '../optimization/configure';
import type { FitResult } from '../options/options';
import { requeueIfAsked, stopOnRequeueSignal } from '../requeue';
import { rehearseTraining } from './rehearsals';
import { Run } from './run';
import { listenForSignals } from './signals';

/** One call of `fit`. */
export class FitRun extends Run<FitResult> {
  readonly #startedAt = Date.now();
  /** The checkpoint that a signal has caused. */
  #interruptedPath: string | undefined;

  protected *body(): Task<FitResult> {
    const { strategy, random } = this.setup;
    const { runState } = this;
    if (yield* this.#prepare()) collectCopiesOf(this.#trainedTensors());
    const stopListening = listenForSignals((signal) => {
      runState.receivedSignal = true;
      runState.receivedSigterm ||= signal === 'SIGTERM';
    });
    const stopRequeuing = stopOnRequeueSignal(strategy, runState);
    const unmark = markLive({ list: () => this.#trainedTensors(), isInside: () => random.isInside });
    try {
      yield* this.#sanityCheck();
      yield* this.#train();
    } finally {
      unmark();
      stopRequeuing();
      stopListening();
    }

    yield* this.hooks.call('onFitEnd');
    return this.#result();
  }

  /** There are no optimizers yet, so there is nothing to save. */
  protected override interruptedEarly(): FitResult {
    this.setup.state.status = 'interrupted';
    return this.#result();
  }

  #result(): FitResult {
    const { trainer } = this.setup;
    const { bestModelPath, lastModelPath } = trainer.checkpointCallback ?? {};
    return {
      status: trainer.interrupted ? 'stopped' : 'finished',
      epochs: trainer.currentEpoch,
      steps: trainer.globalStep,
      metrics: { ...trainer.callbackMetrics },
      checkpointPath: this.#interruptedPath ?? (bestModelPath || lastModelPath || undefined),
    };
  }

  /** Readies the model, the optimizers and the place to start from. Gives whether it read a checkpoint, which is garbage now. */
  *#prepare(): Task<boolean> {
    const { hooks, feeds, reader, writer, history } = this;
    const loaded = yield* this.prepareModel();
    writer.loading = loaded?.checkpoint;
    this.cleanUps.push(() => wait((writer.loading = undefined)));
    // Loaded first, so that configureOptimizers can read estimatedSteppingBatches.
    yield* feeds.load('train');
    yield* this.configureOptimizers();
    yield* hooks.call('onPretrainRoutineStart');
    yield* this.logHyperparams();
    if (loaded) yield* reader.restoreOptimizers(loaded, history.optimizers!);
    hooks.module.zeroGrad();
    history.moveTo(loaded ? reader.resumePoint(loaded, feeds.numTrainingBatches) : history.continuation());
    writer.loading = undefined;
    return loaded !== undefined;
  }

  protected override *configureOptimizers(): Task {
    const { hooks, history } = this;
    const optimizers = readOptimizers(hooks.module, yield* hooks.callModule('configureOptimizers'));
    yield* wait(this.setup.strategy.setupOptimizers(optimizers.optimizers));
    Object.assign(history, { optimizers, hasFitted: true, hasFittedModule: true });
  }

  /** What a training step changes in place. */
  #trainedTensors(): Tensor[] {
    const { module } = this.hooks;
    const entries = this.history.optimizers!.optimizers.flatMap(({ state }) => [...state.values()]);
    const moments = entries
      .flatMap((entry) => Object.values<unknown>(entry))
      .filter((value) => value instanceof Tensor);
    return [...module.parameters(), ...module.buffers(), ...moments];
  }

  /** A few validation batches, so that a mistake there shows at once. A resumed run has it only if the saved one had not finished it. */
  *#sanityCheck(): Task {
    const { cursor, recorder, runState } = this;
    const { settings, state } = this.setup;
    if (!this.feeds.validates || settings.numSanityValSteps === 0 || runState.shouldStop) return;
    if (!recorder.resumeSanityCheck() && runState.ckptPath !== undefined) return;
    yield* recorder.beginValidation();
    state.stage = 'sanity_check';
    yield* cursor.call('onSanityCheckStart');
    yield* unlessInterrupted(this.evaluation.evaluate(VALIDATION, 'sanity_check', 0));
    yield* cursor.call('onSanityCheckEnd');
    this.logbook.clear();
    recorder.restoreRandom();
    recorder.endValidation();
  }

  /** Trains, and leaves in the history where each rank has ended. */
  *#train(): Task {
    const { history, recorder, writer } = this;
    const { state, strategy } = this.setup;
    yield* unlessInterrupted(recorder.resume());
    this.cleanUps.push(() => wait(recorder.close()));
    if (!this.runState.wasInterrupted) yield* unlessInterrupted(this.feeds.load('val'));
    const loop = this.fitLoop();
    state.stage = 'train';
    yield* loop.run(() => this.#saveInterrupted());
    if (strategy.worldSize === 1) return;
    history.ranks = yield* wait(strategy.allGatherObject(recorder.capture()));
    yield* writer.serveRequests();
  }

  *#saveInterrupted(): Task {
    const { trainer, state, settings, strategy } = this.setup;
    state.status = 'interrupted';
    const path = settings.enableCheckpointing
      ? yield* wait(saveInterrupted(trainer, this.#startedAt))
      : undefined;
    this.#interruptedPath =
      (yield* requeueIfAsked(strategy, () => this.writer.hpcSave(settings.defaultRootDir))) ?? path;
  }

  /** Whether {@link rehearse} may be called now. */
  get mayRehearse(): boolean {
    return this.history.optimizers !== undefined && this.setup.state.status === 'running';
  }

  /** Trains for a few steps from the start of the data, with parts of its own, and puts the weights back. */
  rehearse(rehearsal: Rehearsal): Promise<void> {
    return this.saves.add(() => drive(rehearseTraining(this, rehearsal)));
  }
}
