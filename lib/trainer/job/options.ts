// The options that `Trainer.start` has besides those of `fit`, and their checks.
import { MAX_TIMEOUT } from '../../common/duration';
import { checkRange, checkWhole } from '../../common/ranges';
import { describe } from '../../common/values';
import type { StartOptions } from './types';

const CALL = 'Trainer.start';

/** Their names. They concern the service's side of the job, so they do not travel with the run. */
export const JOB_OPTIONS = ['maxRestarts', 'stopTimeoutMs', 'output', 'env', 'numThreads'] as const;

/** The options, checked and with their defaults. */
export interface JobSettings {
  maxRestarts: number;
  stopTimeoutMs: number;
  output: StartOptions['output'];
  env: NodeJS.ProcessEnv;
  /** Absent where the job takes the caller's count. */
  numThreads: number | undefined;
}

function checkEnv(env: unknown): NodeJS.ProcessEnv {
  if (typeof env !== 'object' || env === null || Symbol.iterator in env)
    throw new TypeError(`${CALL}: env must be an object of variables, received ${describe(env)}.`);
  for (const [name, value] of Object.entries(env)) {
    if (!/^[^=\0]+$/.test(name))
      throw new TypeError(`${CALL}: ${describe(name)} cannot name a variable in env.`);
    // The value may be a secret, so it is not shown.
    if (value !== undefined && (typeof value !== 'string' || value.includes('\0')))
      throw new TypeError(
        `${CALL}: env.${name} must be a string with no NUL in it, or undefined to unset it.`,
      );
  }
  return { ...env };
}

/** Checks the options of `Trainer.start`. */
export function settleJob(options: StartOptions): JobSettings {
  const { maxRestarts = 0, stopTimeoutMs = 60_000, output } = options;
  if (stopTimeoutMs !== Infinity) checkRange(CALL, 'stopTimeoutMs', stopTimeoutMs, 0, MAX_TIMEOUT);
  if (output != null && output !== 'inherit' && typeof output !== 'function') {
    throw new TypeError(
      `${CALL}: output must be 'inherit' or a function that takes each line, received ${describe(output)}.`,
    );
  }
  const env = checkEnv(options.env ?? {});
  const numThreads = options.numThreads ?? (env.OMP_NUM_THREADS ? Number(env.OMP_NUM_THREADS) : undefined);
  // Ranks take the variable for the user's choice, and do not divide the cores among themselves.
  if (numThreads !== undefined)
    env.OMP_NUM_THREADS = String(checkWhole(CALL, 'numThreads', numThreads, 1, 1024));
  return {
    maxRestarts: checkWhole(CALL, 'maxRestarts', maxRestarts),
    stopTimeoutMs,
    output,
    env,
    numThreads,
  };
}
