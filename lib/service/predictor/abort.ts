// Listens to callers' signals. One signal may cover thousands of calls, and Node warns at its eleventh listener.

const listeners = new WeakMap<AbortSignal, Set<(reason: unknown) => void>>();

/** Calls `listener` when `signal` aborts, until the returned function is called. */
export function onAbort(signal: AbortSignal, listener: (reason: unknown) => void): () => void {
  const all = listeners.get(signal) ?? new Set();
  if (!listeners.has(signal)) {
    listeners.set(signal, all);
    signal.addEventListener('abort', () => all.forEach((each) => each(signal.reason)), { once: true });
  }
  all.add(listener);
  return () => void all.delete(listener);
}
