// Sends a Fabric's values to its loggers. A loop does not wait for them, so their work is kept track of here.
import { messageOf } from '../common/errors';
import { isThenable } from '../common/values';
import { warn } from '../common/warn';
import type { Awaitable, Logger, LoggerStatus, Metrics } from '../core';

/** One logger's calls, in order. */
export class LoggerQueue {
  #isStarted = false;
  /** Resolves once the logger can take values, if it cannot yet. */
  #starting: Promise<void> | undefined;
  readonly #pending = new Set<Promise<void>>();

  constructor(private readonly logger: Logger) {}

  /** Runs the logger's `setup`, unless that has been done. */
  start(): Awaitable<void> {
    if (this.#isStarted) return this.#starting;
    const started = this.logger.setup?.();
    this.#isStarted = true;
    if (isThenable(started))
      this.#starting = Promise.resolve(started).finally(() => (this.#starting = undefined));
    return this.#starting;
  }

  log(metrics: Metrics, step: number | undefined): void {
    const { logger } = this;
    const send = (): Awaitable<void> => {
      const logged = logger.logMetrics(metrics, step);
      return isThenable(logged) ? logged.then(() => logger.save?.()) : logger.save?.();
    };
    const starting = this.start();
    const sent = isThenable(starting) ? starting.then(send) : send();
    if (!isThenable(sent)) return;
    const pending = Promise.resolve(sent)
      .catch((error) => warn(`${logger.constructor.name} could not log: ${messageOf(error)}`))
      .finally(() => this.#pending.delete(pending));
    this.#pending.add(pending);
  }

  /** Waits for all that was logged, and ends the logger's run. */
  async finalize(status: LoggerStatus): Promise<void> {
    if (!this.#isStarted) return;
    await Promise.all(this.#pending);
    this.#isStarted = false;
    await this.logger.finalize?.(status);
  }
}
