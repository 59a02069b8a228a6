// The life of a Fabric's ranks: from `launch`, through a failure if there is one, to `teardown`.
import { messageOf, MisconfigurationError } from '../common/errors';
import { keepAlive } from '../common/promises';
import { warn } from '../common/warn';
import type { Awaitable, Logger } from '../core';
import { setScriptRanks, withRanks } from '../metrics/ranks';
import { refuseDuringImport } from '../serialization';
import { ParallelStrategy, type Strategy } from '../strategies';
import { MetricSync } from '../strategies/processes/metric-sync';
import { emptyHostCache } from '../tensor';
import { FabricCompilation } from './compilation';
import { LoggerQueue } from './logging';
import { Placements } from './placements';
import { spawnCommand, type Launch } from './spawn';

const CALL = 'Fabric.launch';

/** Starts and ends a Fabric's ranks, and holds what lasts from one launch to the next. */
export class Lifecycle {
  /** The loggers that this rank calls. */
  readonly loggers: readonly LoggerQueue[];
  readonly compilation = new FabricCompilation();
  #placements: Placements | undefined;
  #launching: Promise<void> | undefined;
  /** Whether the ranks were launched for the rest of the script, and not for one function. */
  #spansScript = false;

  constructor(
    private readonly strategy: Strategy,
    loggers: readonly Logger[],
  ) {
    this.loggers = strategy.isGlobalZero ? loggers.map((logger) => new LoggerQueue(logger)) : [];
  }

  /** The placements of this launch. A strategy of one process needs no launch. */
  placements(call: string): Placements {
    if (this.#placements) return this.#placements;
    if (this.strategy instanceof ParallelStrategy) {
      throw new MisconfigurationError(
        `${call}: ${this.strategy.constructor.name} has no ranks now. Await fabric.launch() first.`,
      );
    }
    this.strategy.accelerator.setupDevice(this.strategy.rootDevice);
    return (this.#placements = new Placements(this.strategy, this.compilation));
  }

  /** Starts the ranks, for the rest of the script. */
  async launch(launch: Launch): Promise<void> {
    if (this.#launching) return this.#launching;
    await this.#start(launch);
    this.#spansScript = this.strategy.worldSize > 1;
    if (this.#spansScript) setScriptRanks(this.#metricRanks());
  }

  /** Starts the ranks, runs `main`, and ends them. Inside a launch it only runs `main`. */
  async run<T>(launch: Launch, main: () => Awaitable<T>): Promise<T> {
    if (this.#launching) return this.#launching.then(main);
    await this.#start(launch);
    const letProcessExit = this.strategy.worldSize > 1 ? keepAlive() : undefined;
    try {
      const result = await (letProcessExit ? withRanks(this.#metricRanks(), async () => main()) : main());
      await this.teardown();
      return result;
    } catch (error) {
      throw await this.#fail(error);
    } finally {
      letProcessExit?.();
    }
  }

  /** Waits for the other ranks and the loggers, and leaves ordinary modules. */
  async teardown(): Promise<void> {
    if (!this.#placements) return this.#finalizeLoggers('success');
    try {
      this.#placements.serveOthers();
      await this.strategy.waitForDevices();
      await this.#finalizeLoggers('success');
      await this.strategy.barrier('teardown');
      this.#close(false);
      await this.strategy.teardown();
    } catch (error) {
      throw await this.#fail(error);
    }
  }

  async #start(launch: Launch): Promise<void> {
    refuseDuringImport(CALL);
    this.#launching = this.#join(launch);
    await this.#launching.catch((error) => {
      this.#launching = undefined;
      throw error;
    });
  }

  async #join(launch: Launch): Promise<void> {
    const { strategy } = this;
    await strategy.launchRanks({
      call: CALL,
      prefersScript: !launch.main,
      spawnCommand: () => spawnCommand(CALL, launch),
    });
    try {
      this.#placements ??= new Placements(strategy, this.compilation);
      for (const logger of this.loggers) await logger.start();
    } catch (error) {
      throw await this.#fail(error);
    }
  }

  #metricRanks(): MetricSync {
    return new MetricSync({ currentHook: () => undefined, findMetrics: () => new Map() }, this.strategy);
  }

  async #finalizeLoggers(status: 'success' | 'failed'): Promise<void> {
    for (const logger of this.loggers) await logger.finalize(status);
  }

  /** Ends the launch. A strategy of one process has nothing to undo, so what it has set up stays usable. */
  #close(failed: boolean): void {
    const placements = this.#placements;
    if (this.#spansScript) setScriptRanks(undefined);
    this.#spansScript = false;
    this.#launching = undefined;
    if (!(this.strategy instanceof ParallelStrategy)) return;
    this.#placements = undefined;
    placements?.close(failed);
    emptyHostCache();
  }

  /** Tells the other ranks of `error` and ends the job. Gives the error to show, which may be another rank's. */
  async #fail(error: unknown): Promise<unknown> {
    const { strategy } = this;
    if (!this.#placements) return error;
    let shown = error;
    const steps = [
      // A lone rank has every shard, so its models can outlive the failure.
      () => strategy.worldSize === 1 && this.#close(false),
      () => (shown = strategy.fail(error)),
      () => this.#close(true),
      () => this.#finalizeLoggers('failed'),
      () => strategy.teardown(),
    ];
    for (const step of steps) {
      try {
        await step();
      } catch (further) {
        warn(`${CALL}: while cleaning up after an error, there was another: ${messageOf(further)}`);
      }
    }
    return shown;
  }
}
