// What the Trainer's tests share: a Trainer that prints and writes nothing, temporary folders and a logger.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { Callback, Logger, Trainer, type Metrics, type TrainerOptions } from 'fulmen';

/** A Trainer on the CPU with no default logger, checkpoints or output, for one epoch unless told otherwise. */
export function quietTrainer(options: TrainerOptions = {}): Trainer {
  const quiet = {
    logger: false,
    enableCheckpointing: false,
    enableProgressBar: false,
    enableModelSummary: false,
  };
  return new Trainer({ ...quiet, accelerator: 'cpu', maxEpochs: 1, ...options });
}

/** A callback made of the given hooks. */
export function callback(hooks: Partial<Callback>): Callback {
  return Object.assign(new Callback(), hooks);
}

/** Gives each test of the file a new folder, and a function that makes paths in it. */
export function useFolder(): (...names: string[]) => string {
  let folder: string;
  beforeEach(() => void (folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'))));
  afterEach(() => rmSync(folder, { recursive: true, force: true }));
  return (...names) => path.join(folder, ...names);
}

/** Collects the warnings of each test of the file, in place of printing them. */
export function useWarnings(): string[] {
  const warnings: string[] = [];
  beforeEach(() => {
    warnings.length = 0;
    jest.spyOn(process, 'emitWarning').mockImplementation((warning) => void warnings.push(String(warning)));
  });
  afterEach(() => jest.restoreAllMocks());
  return warnings;
}

/** Keeps what it is given. */
export class MemoryLogger extends Logger {
  readonly name = 'memory';
  readonly version = 0;
  readonly rows: Metrics[] = [];
  hparams = {};
  status: string | undefined;

  logMetrics(metrics: Metrics, step = 0): void {
    this.rows.push({ step, ...metrics });
  }

  logHyperparams(params: object): void {
    this.hparams = params;
  }

  override finalize(status: string): void {
    this.status = status;
  }
}
