// Waits for what another process or thread brings about.
import { setTimeout as sleep } from 'node:timers/promises';

/** Polls `isDone`, for which a throw means not yet, for at most `patience` milliseconds. */
export async function eventually(
  what: string,
  isDone: () => boolean | Promise<boolean>,
  patience = 300_000,
): Promise<void> {
  const deadline = Date.now() + patience;
  for (let interval = 10; Date.now() < deadline; interval = Math.min(2 * interval, 200)) {
    try {
      if (await isDone()) return;
    } catch {
      // Not yet.
    }
    await sleep(interval);
  }
  throw new Error(`Gave up waiting until ${what}.`);
}
