// Lets one process at a time fill a folder.
import { mkdir } from 'node:fs/promises';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { lock } from 'proper-lockfile';
import { codeOf } from '../../common/errors';
import { SetupError } from '../errors';

/** The holder touches its lock every few seconds. One left untouched this long has lost its holder. */
const staleMs = 30_000;
const pollMs = 200;

/**
 * Runs `work` while holding `<folder>.lock`, after waiting for any other holder. The signal that `work`
 * gets aborts with `signal`, and also if the lock is lost, as when the machine was suspended.
 */
export async function withLock<T>(
  folder: string,
  signal: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const lost = new AbortController();
  const onCompromised = () => lost.abort(new SetupError(`Another process took over ${folder}. Try again.`));
  await mkdir(path.dirname(folder), { recursive: true });

  let release: (() => Promise<void>) | undefined;
  for (let attempt = 0; !release; attempt++) {
    try {
      release = await lock(folder, { realpath: false, stale: staleMs, update: 3000, onCompromised });
    } catch (error) {
      if (codeOf(error) !== 'ELOCKED') throw error;
      if (attempt === 0) console.log(`Waiting for another process that is filling ${folder}`);
      await sleep(pollMs, undefined, { signal });
    }
  }

  try {
    return await work(AbortSignal.any(signal ? [signal, lost.signal] : [lost.signal]));
  } catch (error) {
    throw lost.signal.aborted ? lost.signal.reason : error;
  } finally {
    if (!lost.signal.aborted) await release();
  }
}
