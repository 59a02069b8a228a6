// Promises that are awaited late, or not to their end.
import { MAX_TIMEOUT } from './duration';
import type { Eventually } from './task';
import { isThenable } from './values';

/** Keeps a rejection from counting as unhandled. Whoever awaits `value` later still receives it. */
export function markHandled<T>(value: Eventually<T>): Eventually<T> {
  if (isThenable(value)) value.then(undefined, () => {});
  return value;
}

/** Waits for `work`, but for no longer than `milliseconds`: after that it carries on unobserved. */
export async function atMost(milliseconds: number, work: Eventually<unknown>): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  try {
    await Promise.race([work, new Promise((resolve) => (timer = setTimeout(resolve, milliseconds)))]);
  } finally {
    clearTimeout(timer);
  }
}

/** Keeps the process from exiting until the returned function is called. A pending promise alone does not. */
export function keepAlive(): () => void {
  const timer = setInterval(() => {}, MAX_TIMEOUT);
  return () => clearInterval(timer);
}

let areStallsReported = false;

/** Declares that this process reports a run that nothing can advance, which it learns from an empty event loop. */
export function reportStalls(): void {
  areStallsReported = true;
}

/** {@link keepAlive} for a whole run. It does nothing after {@link reportStalls}, where it would hide the stall. */
export function keepRunAlive(): () => void {
  return areStallsReported ? () => {} : keepAlive();
}
