// A `fit` in other processes, as the service that started it holds it: its attempts, events and result.
import { EventEmitter } from 'node:events';
import { messageOf, MisconfigurationError } from '../../common/errors';
import { markHandled } from '../../common/promises';
import { warn } from '../../common/warn';
import type { LightningModule } from '../../core';
import { buildModel } from '../../core/build-model';
import type { PrecisionPlugin } from '../../plugins';
import { load } from '../../serialization';
import { joinLocation, removeFile } from '../../storage';
import type { StateDict } from '../../nn';
import type { Call } from '../options/call-arguments';
import { Attempt } from './attempt';
import { jobChannels, type JobEndMessage } from './diagnostics';
import { makeJobFolder, newJobFolder } from './folder';
import { History } from './history';
import { settleJob, type JobSettings } from './options';
import { packJob, type JobSetup } from './pack';
import { WEIGHTS_FILE } from './protocol';
import { JobError, type JobEvent, type JobEvents, type JobResult } from './types';

const inJobs = new WeakSet<LightningModule>();

/** Whether a job is training a copy of `model`, and will overwrite its weights. */
export function isInJob(model: LightningModule): boolean {
  return inJobs.has(model);
}

/**
 * What `Trainer.start` returns. Listen for its events, or iterate over them.
 *
 * @example
 * const job = trainer.start(model, loader, { maxRestarts: 2 });
 * for await (const event of job) if (event.type === 'metrics') console.log(event.step, event.metrics);
 * const { checkpointPath } = await job.result;
 */
export class TrainingJob extends EventEmitter<JobEvents> implements AsyncIterable<JobEvent> {
  /** The job's own folder, for its checkpoints, its default logs and its processes' output. It may be a URL. */
  readonly folder: string;
  readonly #result: Promise<JobResult>;
  readonly #history = new History();
  readonly #started: Promise<void>;
  readonly #settings: JobSettings;
  readonly #since = performance.now();
  #startupMs: number | undefined;
  #onStarted: (() => void) | undefined;
  #restarts = 0;
  /** The packed run. It holds a copy of the model and the data, so it is kept only while a restart may need it. */
  #input: Uint8Array | undefined;
  #attempt: Attempt | undefined;
  #lastCheckpoint: string | undefined;
  #isStopping = false;
  #isWatched = false;

  /** @internal */
  constructor(setup: JobSetup, call: Call) {
    super();
    this.#settings = settleJob(call.options);
    this.folder = newJobFolder(setup.settings.defaultRootDir);
    this.#result = this.#run(setup, call);
    this.#started = new Promise((resolve, reject) => {
      this.#onStarted = resolve;
      this.#result.catch(reject);
    });
    void markHandled(this.#started);
    // An unhandled rejection would end the service, so a failure that nobody has asked about is only a warning.
    this.#result.catch((error) => setImmediate(() => this.#isWatched || warn(messageOf(error))));
  }

  /**
   * Resolves once the job's process has rebuilt the model, the data and the Trainer. If one of them cannot travel,
   * it rejects as `result` does, so a service can await it before it answers that the job was accepted.
   */
  get started(): Promise<void> {
    return this.#started.catch(async () => void (await this.result));
  }

  /** Settles once no process of the job is left. If it resolves, the caller's model has the trained weights. */
  get result(): Promise<JobResult> {
    this.#isWatched = true;
    return this.#result;
  }

  /** The id of the job's main process, while it has one. */
  get pid(): number | undefined {
    return this.#attempt?.pid;
  }

  /** Stops training after the current step, with a checkpoint. It gives {@link result}. */
  stop(): Promise<JobResult> {
    this.#requestStop();
    return this.result;
  }

  /** The job's events from its start, until it ends. It throws if the job fails. Leaving early stops nothing. */
  async *[Symbol.asyncIterator](): AsyncGenerator<JobEvent, void> {
    yield* this.#history.read();
    await this.result;
  }

  readonly #requestStop = (): void => {
    this.#isStopping = true;
    this.#attempt?.stop(this.#settings.stopTimeoutMs);
  };

  async #run(setup: JobSetup, call: Call): Promise<JobResult> {
    const { model } = call;
    const { signal } = call.options;
    inJobs.add(model);
    this.#isStopping = signal?.aborted ?? false;
    signal?.addEventListener('abort', this.#requestStop);
    const identity = { folder: this.folder, name: model.constructor.name };
    let ending: Pick<JobEndMessage, 'outcome' | 'error'> | undefined;
    try {
      await this.#prepare(setup, call);
      ending = { outcome: 'failed' };
      jobChannels.start.publish(identity);
      const result = await this.#train();
      await this.#takeWeights(model, setup.strategy.precisionPlugin, result);
      ending.outcome = result.status;
      return result;
    } catch (error) {
      if (ending) ending.error = error;
      else jobChannels.refusal.publish({ error });
      throw error;
    } finally {
      inJobs.delete(model);
      signal?.removeEventListener('abort', this.#requestStop);
      this.#attempt = undefined;
      this.#input = undefined;
      this.#history.close();
      const times = { startupMs: this.#startupMs, durationMs: performance.now() - this.#since };
      if (ending) jobChannels.end.publish({ ...identity, ...ending, ...times, restarts: this.#restarts });
    }
  }

  async #prepare(setup: JobSetup, call: Call): Promise<void> {
    this.#input = await packJob(setup, call, this.#settings.numThreads);
    await makeJobFolder(this.folder);
  }

  async #train(): Promise<JobResult> {
    const { maxRestarts, env, output } = this.#settings;
    const options = { folder: this.folder, env, output, onStarted: this.#noteStart, onEvent: this.#tell };
    for (;;) {
      this.#attempt = new Attempt({ ...options, input: this.#input!, resumeFrom: this.#lastCheckpoint });
      if (this.#restarts === maxRestarts) this.#input = undefined;
      if (this.#isStopping) this.#requestStop();
      const ending = await this.#attempt.ending;
      if (!(ending instanceof JobError)) return { ...ending, restarts: this.#restarts };
      const checkpointPath = (ending.checkpointPath = this.#lastCheckpoint);
      const wouldRecur = (ending.cause as Error | undefined)?.name === MisconfigurationError.name;
      if (this.#isStopping || wouldRecur || this.#restarts === maxRestarts) throw ending;
      this.#tell({ type: 'restart', restarts: ++this.#restarts, reason: ending.message, checkpointPath });
    }
  }

  readonly #noteStart = (): void => {
    this.#startupMs ??= performance.now() - this.#since;
    this.#onStarted?.();
  };

  readonly #tell = (event: JobEvent): void => {
    if (event.type === 'checkpoint' && !event.weightsOnly) this.#lastCheckpoint = event.path;
    this.#history.add(event);
    (this as EventEmitter).emit(event.type, event);
  };

  /** Leaves `model` as `fit` would have, in one synchronous step, so that no request sees half of the weights. */
  async #takeWeights(model: LightningModule, precision: PrecisionPlugin, result: JobResult): Promise<void> {
    const file = joinLocation(this.folder, WEIGHTS_FILE);
    try {
      const weights = await load<StateDict>(file, { mapLocation: 'cpu' });
      const own = model.stateDict({ keepVars: true });
      if (Object.keys(weights).some((key) => !Object.hasOwn(own, key))) await buildModel(model);
      precision.convertModule(model);
      model.loadStateDict(weights);
    } catch (cause) {
      const message =
        `Trainer.start: the job saved '${result.checkpointPath}', but this ${model.constructor.name} could not ` +
        `take its weights. Make every layer in the constructor or in configureModel. ${messageOf(cause)}`;
      throw Object.assign(new JobError(message, { cause }), { checkpointPath: this.#lastCheckpoint });
    } finally {
      await removeFile(file).catch((error: unknown) => warn(messageOf(error)));
    }
  }
}
