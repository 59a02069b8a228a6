// Tries a request again while its failure is one that passes.
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf } from '../common/errors';
import { HttpError } from './http';

const FIRST_DELAY_MS = 250;
const MAX_DELAY_MS = 8000;

const NETWORK_FAILURES = new Set([
  'EAI_AGAIN',
  'ECONNABORTED',
  'ECONNREFUSED',
  'ECONNRESET',
  'EHOSTUNREACH',
  'ENETDOWN',
  'ENETUNREACH',
  'ENOTFOUND',
  'EPIPE',
  'ETIMEDOUT',
]);

/** Whether `error`, or its cause, says that a server is out of reach or busy. */
export function isTransient(error: unknown): boolean {
  const passes = (each: unknown): boolean =>
    each instanceof HttpError ? each.isTransient : NETWORK_FAILURES.has(codeOf(each) ?? '');
  return passes(error) || passes((error as Error | undefined)?.cause);
}

/** An attempt that has failed in a way that may pass. */
export interface Setback {
  error: unknown;
  /** The failures so far, this one included. */
  failures: number;
  /** The time from the first attempt to the next one. */
  elapsedMs: number;
}

/** Calls `attempt` until it succeeds, fails for good, or `goesOn` says no. The pauses double, and honour `Retry-After`. */
export async function retrying<T>(
  attempt: () => Promise<T>,
  goesOn: (setback: Setback) => boolean,
  signal?: AbortSignal,
): Promise<T> {
  const startedAt = performance.now();
  for (let failures = 1; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      const backoff = Math.min(FIRST_DELAY_MS * 2 ** (failures - 1), MAX_DELAY_MS);
      const delay = Math.max(backoff, error instanceof HttpError ? error.retryAfterMs : 0);
      const elapsedMs = performance.now() - startedAt + delay;
      if (signal?.aborted || !isTransient(error) || !goesOn({ error, failures, elapsedMs })) throw error;
      await sleep(delay, undefined, { signal });
    }
  }
}
