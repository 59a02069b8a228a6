// The program of a job's main process, which is rank 0 and starts any other ranks. Its arguments are the job's
// folder and, after a restart, the checkpoint to resume.
import path from 'node:path';
import { Worker } from 'node:worker_threads';
import {
  CSVLogger,
  ModelCheckpoint,
  Trainer,
  type FitResult,
  type RunOptions,
  type TrainerOptions,
} from '../..';
import { inheritCallbacks } from '../../callbacks/model-change';
import { encodeError } from '../../process';
import { save } from '../../serialization';
import { joinLocation, parentOf } from '../../storage';
import { unpack } from '../remote/envelope';
import { WEIGHTS_FILE, type Message, type Report } from './protocol';
import { Reporter } from './reporter';

const [folder, resumeFrom] = process.argv.slice(2);
const checkpoints = joinLocation(folder, 'checkpoints');

/** A service that has gone is the lifeline's business, so a failure to send is not an error. */
function send(report: Report, then = (): void => undefined): void {
  process.send!({ fulmen: report } satisfies Message, then);
}

/** The caller's Trainer, with its defaults pointed at the job's folder. */
class JobTrainer extends Trainer {
  readonly #reporter: Reporter;

  constructor(options: TrainerOptions) {
    const reporter = new Reporter(send, () => this);
    const hasDefaultLogger = (options.logger ?? !options.barebones) === true;
    super({
      ...options,
      defaultRootDir: folder,
      callbacks: [options.callbacks ?? [], reporter].flat(),
      // The folder counts as a version, so a restart adds to the same table.
      logger: hasDefaultLogger
        ? new CSVLogger(parentOf(folder), { name: '', version: path.basename(folder) })
        : options.logger,
    });
    this.context.setup.observer = this.#reporter = reporter;
    for (const callback of this.callbacks) {
      if (callback instanceof ModelCheckpoint) callback.defaultTo(checkpoints);
    }
  }

  /** The checkpoint to serve: the one that `fit` gave, if a metric chose it or it is of the last step, and otherwise a new one. */
  async finalCheckpoint({ checkpointPath: given }: FitResult): Promise<string> {
    const isBest = this.checkpointCallback?.bestModelScore !== undefined;
    if (given && (isBest || this.#reporter.wasSavedAt(given, this.globalStep))) return given;
    const file = joinLocation(checkpoints, 'final.ckpt');
    await this.saveCheckpoint(file);
    return file;
  }
}

async function train(signal: AbortSignal): Promise<Report> {
  const { model, args, trainerOptions, hasUsedCallbacks } = await unpack();
  const trainer = new JobTrainer(trainerOptions);
  if (hasUsedCallbacks) inheritCallbacks(trainer);
  send({ type: 'started' });
  const ckptPath = resumeFrom ?? (args.at(-1) as RunOptions).ckptPath;
  const options = { ...(args.at(-1) as RunOptions), ckptPath, signal };
  const result = await trainer.fit(model, ...(args.slice(0, -1) as []), options);

  const checkpointPath = await trainer.finalCheckpoint(result);
  await save(model.stateDict(), joinLocation(folder, WEIGHTS_FILE));
  const { compileStats } = trainer;
  const isCompiled = compileStats.replayed + compileStats.eager > 0;
  return { type: 'result', result: { ...result, checkpointPath, ...(isCompiled && { compileStats }) } };
}

/** It exits whatever the user's code has left open. */
function finish(report: Report): void {
  send(report, () => process.exit(report.type === 'result' ? 0 : 1));
}

function fail(error: unknown): void {
  console.error(error);
  finish({ type: 'failure', error: encodeError(error) });
}

new Worker(path.join(__dirname, 'lifeline.js'), { execArgv: [] });
const stop = new AbortController();
process.on('message', () => stop.abort());
process.on('warning', ({ name, message }) => name === 'FulmenWarning' && send({ type: 'warning', message }));
process.on('uncaughtException', fail);
train(stop.signal).then(finish, fail);
