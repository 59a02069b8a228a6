// What the Trainer's tests share: a Trainer that prints and writes nothing, callbacks and a logger.
import { Callback, Logger, Trainer, type Metrics, type TrainerOptions } from 'fulmen';

/** A Trainer on the CPU with no default logger, checkpoints or output, for one epoch unless told otherwise. */
export function quietTrainer(options: TrainerOptions = {}): Trainer {
  return new Trainer({
    logger: false,
    enableCheckpointing: false,
    enableProgressBar: false,
    enableModelSummary: false,
    accelerator: 'cpu',
    maxEpochs: 1,
    ...options,
  });
}

/** A callback made of the given hooks. */
export function callback(hooks: Partial<Callback>): Callback {
  return Object.assign(new Callback(), hooks);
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
