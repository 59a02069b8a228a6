// Ways to wait for other processes that leave the event loop free, and that can be given up.
import { setTimeout as sleep } from 'node:timers/promises';
import { MAX_TIMEOUT } from '../common/duration';
import { keepAlive } from '../common/promises';
import { describe } from '../common/values';
import type { Done } from './native';

const MAX_POLL_INTERVAL = 50;

/** How long a collective waits for the other ranks unless told otherwise: half an hour, in milliseconds. */
export const DEFAULT_TIMEOUT = 30 * 60_000;

/** Returns `timeout` if it is a usable number of milliseconds. */
export function checkTimeout(call: string, timeout: unknown): number {
  if (typeof timeout === 'number' && timeout >= 1 && timeout <= MAX_TIMEOUT) return Math.round(timeout);
  throw new RangeError(
    `${call}: timeout must be from 1 to ${MAX_TIMEOUT} milliseconds, received ${describe(timeout)}.`,
  );
}

/** Awaits a native task. Once `signal` aborts, the task is left to itself and no longer holds the process. */
export async function inBackground<T>(start: (done: Done<T>) => void, signal?: AbortSignal): Promise<T> {
  signal?.throwIfAborted();
  const letProcessExit = keepAlive();
  let giveUp = (): void => undefined;
  try {
    return await new Promise<T>((resolve, reject) => {
      giveUp = () => reject(signal?.reason as Error);
      signal?.addEventListener('abort', giveUp);
      start((error, result) => (error ? reject(error) : resolve(result)));
    });
  } finally {
    letProcessExit();
    signal?.removeEventListener('abort', giveUp);
  }
}

/** Asks `isReady`, ever less often, until it agrees. Gives false if `timeout` passes first. */
export async function until(isReady: () => boolean, timeout: number, signal?: AbortSignal): Promise<boolean> {
  const deadline = performance.now() + timeout;
  for (let interval = 1; ; interval = Math.min(2 * interval, MAX_POLL_INTERVAL)) {
    signal?.throwIfAborted();
    if (isReady()) return true;
    if (performance.now() > deadline) return false;
    await sleep(interval);
  }
}
