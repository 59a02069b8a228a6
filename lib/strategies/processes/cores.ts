// Ranks on one machine share its cores. Left alone, each would start a thread for every one of them.
import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { availableCores } from '../../process';
import { getNumThreads, setNumThreads } from '../../tensor';

/** A name that two ranks have in common if they compete for the same cores. */
export function coresInUse(): string {
  const allowed = /^Cpus_allowed_list:\s*(.*)$/m.exec(readFileSync('/proc/self/status', 'utf8'))?.[1];
  return `${hostname()} ${allowed}`;
}

/** Takes this rank's part of the cores, unless the user has chosen. Gives a function that undoes it. */
export function shareCores(sharers: number): () => void {
  const before = getNumThreads();
  const share = Math.max(1, Math.floor(availableCores() / sharers));
  if (process.env.OMP_NUM_THREADS || share >= before) return () => undefined;
  setNumThreads(share);
  return () => setNumThreads(before);
}
