// Packs a launch for the ranks that cannot run the script again, leaving out what only rank 0 uses.
import path from 'node:path';
import { MisconfigurationError } from '../common/errors';
import { loggerForOtherRanks } from '../loggers/absent-logger';
import type { Command } from '../process';
import { packEnvelope, type Envelope } from '../strategies/processes/envelope';
import { getRngState } from '../tensor';
import type { FabricOptions } from './options';

/** A call of `launch`, or of the `run` of a subclass. */
export interface Launch {
  /** The class of the Fabric, and the fields that a subclass has added. */
  subclass: object;
  fields: object;
  options: FabricOptions;
  /** With none, the script goes on after `launch`. */
  main: ((...args: never) => unknown) | 'run' | undefined;
  args: readonly unknown[];
}

/** What a spawned rank receives. */
export type LaunchEnvelope = Launch & Envelope;

/** The command of a rank that repeats `launch`. It rejects, naming what cannot travel, before anything has started. */
export async function spawnCommand(call: string, launch: Launch): Promise<Command> {
  const { options, main } = launch;
  if (!main) {
    throw new MisconfigurationError(
      `${call}: the other ranks cannot run this script again, because of the strategy, or because this is a test, ` +
        'a REPL or a service. Pass launch an exported function that has its file as its `source`, for them to run.',
    );
  }
  const callbacks = [options.callbacks ?? []].flat().filter((each) => !Reflect.get(each, 'rankZeroOnly'));
  const loggers = [options.loggers ?? []].flat().map(loggerForOtherRanks);
  const envelope: LaunchEnvelope = {
    ...launch,
    options: { ...options, callbacks, loggers },
    rngState: getRngState(),
  };
  return {
    args: [path.join(__dirname, 'spawned-rank.js')],
    input: await packEnvelope(call, 'launch', envelope),
  };
}
