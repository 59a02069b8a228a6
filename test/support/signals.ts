// Waits for signals, which Node hands to listeners only on a later turn of the event loop.
import { once } from 'node:events';

/** Resolves after the listeners that were there first have heard `signal`. It keeps the process alive meanwhile. */
export async function heard(signal: NodeJS.Signals): Promise<void> {
  const keepAlive = setInterval(() => undefined, 1000);
  await once(process, signal);
  clearInterval(keepAlive);
}

/** Sends `signal` to this process, and resolves once it has been heard. */
export function raise(signal: NodeJS.Signals): Promise<void> {
  const hearing = heard(signal);
  process.kill(process.pid, signal);
  return hearing;
}
