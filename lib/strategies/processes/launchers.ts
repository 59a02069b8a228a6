// The two ways to start a further rank: run the user's script again, or rebuild the run from its objects.
import { existsSync } from 'node:fs';
import path from 'node:path';
import { isMainThread } from 'node:worker_threads';
import { Logger, type Callback, type TrainerView } from '../../core';
import { serialize } from '../../serialization';
import { builtInName } from '../../serialization/built-ins';
import { getDefaultDtype, getRngState, type FloatDType, type Tensor } from '../../tensor';
import type { RunRequest, Strategy } from '../strategy';
import type { Command } from './children';

const SPAWNED_RANK = path.join(__dirname, '..', '..', 'trainer', 'spawned-rank.js');

/** Node's options that say what to run, or that open a port. The first kind takes the next argument too. */
const WITH_VALUE = /^(-e|-p|-pe|--eval|--print|--input-type|--inspect-port)$/;
const NOT_INHERITED = /^(-i$|--interactive|--eval|--print|--input-type|--inspect|--test|--watch)/;

/** What a spawned rank is sent. */
export interface Assignment extends RunRequest {
  defaultDtype: FloatDType;
  /** So that it draws what the caller draws, as when one seeded script runs on every rank. */
  rngState: Tensor;
}

/** Stands for a user's logger on the ranks where the Trainer never calls it, so that the logger itself need not travel. */
export class AbsentLogger extends Logger {
  constructor(
    readonly name: string,
    readonly version: string | number,
  ) {
    super();
  }

  logMetrics(): void {}

  logHyperparams(): void {}
}

/** The options of this `node` that a process which it starts should have too. */
export function nodeOptions(): string[] {
  return process.execArgv.filter(
    (option, i, all) =>
      !WITH_VALUE.test(option) && !WITH_VALUE.test(all[i - 1] ?? '') && !NOT_INHERITED.test(option),
  );
}

/** The command that runs this script again. A test runner, a REPL, a worker or `node -e` has none. */
export function scriptCommand(): Command | undefined {
  const isTest = typeof Reflect.get(globalThis, 'describe') === 'function' || process.env.NODE_TEST_CONTEXT;
  // Jest runs Fulmen in another realm than Node's own modules, and other runners in a forked process.
  const isHosted = Object.getPrototypeOf(existsSync) !== Function.prototype || process.send !== undefined;
  const isInline = process.execArgv.some((option) => /^(-e|-p|-pe|--eval|--print)(=|$)/.test(option));
  if (!isMainThread || isTest || isHosted || isInline || !path.isAbsolute(process.argv[1] ?? ''))
    return undefined;
  return { args: [...nodeOptions(), ...process.argv.slice(1)] };
}

/** The command that rebuilds `request`. It rejects, naming what cannot travel, before anything has started. */
export async function spawnCommand(
  request: RunRequest,
  strategy: Strategy,
  trainer: TrainerView,
): Promise<Command> {
  const given = [request.trainerOptions.callbacks ?? []].flat() as Callback[];
  // The default checkpoint callback goes along, because what it remembers decides when all ranks save.
  const builtIn = trainer.checkpointCallbacks.filter(({ constructor }) => builtInName(constructor));
  const callbacks = [...new Set([...given, ...builtIn])];
  const assignment: Assignment = {
    ...request,
    trainerOptions: {
      ...request.trainerOptions,
      strategy,
      callbacks: callbacks.filter(({ rankZeroOnly, role }) => !rankZeroOnly && role !== 'progressBar'),
      enableProgressBar: false,
      // A step may use a built-in logger's own members, which write nothing there.
      logger: trainer.loggers.map((logger) =>
        builtInName(logger.constructor) ? logger : new AbsentLogger(logger.name, 0),
      ),
    },
    defaultDtype: getDefaultDtype(),
    rngState: getRngState(),
  };
  const input = await serialize(assignment, { call: `Trainer.${request.fn}`, name: 'run' });
  return { args: [...nodeOptions(), SPAWNED_RANK], input };
}
