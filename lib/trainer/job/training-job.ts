// A `fit` in other processes, as the service that started it holds it: its attempts, events and result.
import { randomBytes } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { mkdir, rm } from 'node:fs/promises';
import path from 'node:path';
import { MAX_TIMEOUT } from '../../common/duration';
import { messageOf, MisconfigurationError } from '../../common/errors';
import { checkRange, checkWhole } from '../../common/ranges';
import { warn } from '../../common/warn';
import type { LightningModule } from '../../core';
import { buildModel } from '../../core/build-model';
import type { PrecisionPlugin } from '../../plugins';
import { load } from '../../serialization';
import type { StateDict } from '../../nn';
import type { Call } from '../options/call-arguments';
import { Attempt } from './attempt';
import { History } from './history';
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
  /** The job's own folder, for its checkpoints, its default logs and its processes' output. */
  readonly folder: string;
  readonly #result: Promise<JobResult>;
  readonly #history = new History();
  readonly #maxRestarts: number;
  readonly #stopTimeout: number;
  #attempt: Attempt | undefined;
  #lastCheckpoint: string | undefined;
  #isStopping = false;
  #isWatched = false;

  /** @internal */
  constructor(setup: JobSetup, call: Call) {
    super();
    const { maxRestarts = 0, stopTimeoutMs = 60_000 } = call.options;
    this.#maxRestarts = checkWhole('Trainer.start', 'maxRestarts', maxRestarts);
    if (stopTimeoutMs !== Infinity)
      checkRange('Trainer.start', 'stopTimeoutMs', stopTimeoutMs, 0, MAX_TIMEOUT);
    this.#stopTimeout = stopTimeoutMs;
    this.folder = path.join(setup.settings.defaultRootDir, 'lightning_logs', folderName());
    this.#result = this.#run(setup, call);
    // An unhandled rejection would end the service, so a failure that nobody has asked about is only a warning.
    this.#result.catch((error) => setImmediate(() => this.#isWatched || warn(messageOf(error))));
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
    this.#attempt?.stop(this.#stopTimeout);
  };

  async #run(setup: JobSetup, call: Call): Promise<JobResult> {
    const { model } = call;
    const { signal } = call.options;
    inJobs.add(model);
    this.#isStopping = signal?.aborted ?? false;
    signal?.addEventListener('abort', this.#requestStop);
    try {
      const result = await this.#train(() => packJob(setup, call));
      await this.#takeWeights(model, setup.strategy.precisionPlugin, result);
      return result;
    } finally {
      inJobs.delete(model);
      signal?.removeEventListener('abort', this.#requestStop);
      this.#attempt = undefined;
      this.#history.close();
    }
  }

  async #train(pack: () => Promise<Uint8Array>): Promise<JobResult> {
    const { folder } = this;
    let input = await pack();
    await mkdir(folder, { recursive: true }).catch((cause: unknown) => {
      const message = `Trainer.start: cannot make the job's folder. Choose another defaultRootDir. ${messageOf(cause)}`;
      throw new MisconfigurationError(message, { cause });
    });
    for (let restarts = 0; ;) {
      this.#attempt = new Attempt({ folder, input, resumeFrom: this.#lastCheckpoint, onEvent: this.#tell });
      // It holds a copy of the model and the data, which only a restart would need again.
      if (restarts === this.#maxRestarts) input = new Uint8Array();
      if (this.#isStopping) this.#requestStop();
      const ending = await this.#attempt.ending;
      if (!(ending instanceof JobError)) return { ...ending, restarts };
      const checkpointPath = (ending.checkpointPath = this.#lastCheckpoint);
      const wouldRecur = (ending.cause as Error | undefined)?.name === MisconfigurationError.name;
      if (this.#isStopping || wouldRecur || restarts++ === this.#maxRestarts) throw ending;
      this.#tell({ type: 'restart', restarts, reason: ending.message, checkpointPath });
    }
  }

  readonly #tell = (event: JobEvent): void => {
    if (event.type === 'checkpoint' && !event.weightsOnly) this.#lastCheckpoint = event.path;
    this.#history.add(event);
    (this as EventEmitter).emit(event.type, event);
  };

  /** Leaves `model` as `fit` would have, in one synchronous step, so that no request sees half of the weights. */
  async #takeWeights(model: LightningModule, precision: PrecisionPlugin, result: JobResult): Promise<void> {
    const file = path.join(this.folder, WEIGHTS_FILE);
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
      await rm(file, { force: true });
    }
  }
}

/** Names sort by time, and are unique among services that share a disk. */
function folderName(): string {
  const time = new Date().toISOString().replace(/[-:]|\..*/g, '');
  return `job_${time}_${randomBytes(4).toString('hex')}`;
}
