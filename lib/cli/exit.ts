// How the command ends: what it prints of an error, and its exit status.
import { constants } from 'node:os';
import { CommanderError } from 'commander';
import { reportStalls } from '../common/promises';

const FAILURE = 1;
const USAGE = 2;

/** How long what the user's code left open may keep a finished command alive, in milliseconds. */
const LINGER = 3000;

/** Errors whose message says everything, by name: their classes need libtorch. */
const SELF_EXPLAINING = ['UsageError', 'SetupError', 'MisconfigurationError', 'FileFormatError'];

/** The end of every help page. */
export const EXIT_STATUS_HELP = `
Exit status: 0 done, ${FAILURE} failed, ${USAGE} wrong arguments or config, 128 + n stopped by signal n.`;

/** The arguments or a config are wrong, and nothing was run. */
export class UsageError extends Error {
  override name = 'UsageError';
}

/** The status of a command that `signal` stopped, as a shell would report it. */
export function statusAfter(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}

/** Ends the process once `command` has settled, with a status that tells how it did. */
export function exitAfter(command: Promise<unknown>): void {
  // With nothing left to wait for, Node would exit with 0 in the middle of the run.
  const stalled = (): void => {
    console.error('fulmen: the run waits for a promise that nothing can settle. Check your async hooks.');
    process.exitCode = FAILURE;
  };
  reportStalls();
  process.once('beforeExit', stalled);
  void command.catch(report).then(() => {
    process.off('beforeExit', stalled);
    setTimeout(() => process.exit(), LINGER).unref();
  });
}

function report(error: unknown): void {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : USAGE;
    return;
  }
  const explainsItself = error instanceof Error && SELF_EXPLAINING.includes(error.name);
  console.error(explainsItself ? error.message : error);
  process.exitCode = error instanceof UsageError ? USAGE : FAILURE;
}
