// Turns SIGINT and SIGTERM into a request to stop, for as long as some `fit` is running.
const SIGNALS = ['SIGINT', 'SIGTERM'] as const;

/** All runs share one listener, so that many at once do not look like a leak. */
const runs = new Set<(signal: NodeJS.Signals) => void>();
let interrupts = 0;

function onSignal(signal: NodeJS.Signals): void {
  for (const stop of runs) stop(signal);
  // A second Ctrl-C means now. It is raised again with nothing listening, unless the program listens itself.
  if (signal !== 'SIGINT' || ++interrupts < 2) return;
  process.off(signal, onSignal);
  if (process.listenerCount(signal) === 0) process.kill(process.pid, signal);
}

/** Calls `stop` on either signal, until the returned function is called. */
export function listenForSignals(stop: (signal: NodeJS.Signals) => void): () => void {
  if (runs.size === 0) for (const signal of SIGNALS) process.on(signal, onSignal);
  runs.add(stop);
  return () => {
    runs.delete(stop);
    if (runs.size > 0) return;
    for (const signal of SIGNALS) process.off(signal, onSignal);
    interrupts = 0;
  };
}
