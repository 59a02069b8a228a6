// How a SLURM job outlives its time limit: on a signal it stops, saves, and is queued again to go on from there.
import { isMainThread } from 'node:worker_threads';
import { messageOf } from '../common/errors';
import { wait, type Task } from '../common/task';
import { warn } from '../common/warn';
import type { Awaitable } from '../core';
import { SLURMEnvironment } from '../plugins';
import type { Strategy } from '../strategies';
import { hpcCheckpoints } from './checkpoints/hpc';
import type { RunState } from './state/run-state';

/** For each signal that is listened for, whether it has come and is yet to be acted on. */
const received = new Map<NodeJS.Signals, boolean>();
const runs = new Set<() => void>();

/** The listener is never removed: without one, SIGUSR1 would open Node's debugger or end the process. */
function listen(signal: NodeJS.Signals): void {
  if (received.has(signal) || !isMainThread) return;
  received.set(signal, false);
  process.on(signal, () => {
    received.set(signal, true);
    for (const check of runs) check();
  });
}

if (SLURMEnvironment.detect()) listen('SIGUSR1');

function requeuer({ clusterEnvironment }: Strategy): SLURMEnvironment | undefined {
  return clusterEnvironment instanceof SLURMEnvironment && clusterEnvironment.autoRequeue
    ? clusterEnvironment
    : undefined;
}

/** Stops `fit` on the requeue signal, even one that came earlier, until the returned function is called. */
export function stopOnRequeueSignal(strategy: Strategy, runState: RunState): () => void {
  const signal = requeuer(strategy)?.requeueSignal;
  if (!signal) return () => undefined;
  const check = (): void => void (runState.receivedSignal ||= received.get(signal) === true);
  listen(signal);
  check();
  runs.add(check);
  return () => runs.delete(check);
}

/** After `fit` was stopped: if any rank had the signal, saves and requeues. Gives the checkpoint's path. */
export function* requeueIfAsked(
  strategy: Strategy,
  hpcSave: () => Promise<string>,
): Task<string | undefined> {
  const slurm = requeuer(strategy);
  if (!slurm || !strategy.reduceBooleanDecision(received.get(slurm.requeueSignal) === true, false))
    return undefined;
  received.set(slurm.requeueSignal, false);
  const path = yield* wait(hpcSave());
  try {
    if (strategy.isGlobalZero) yield* wait(slurm.requeue());
  } catch (error) {
    warn(
      `Trainer.fit: saved '${path}', but could not requeue the job. Submit it again to go on. ${messageOf(error)}`,
    );
  }
  return path;
}

/** The checkpoint that a requeued `fit` goes on from. It overrules `ckptPath` only in a job that was restarted. */
export function requeuedFrom(
  strategy: Strategy,
  folder: string,
  ckptPath: unknown,
): Awaitable<string | undefined> {
  const slurm = requeuer(strategy);
  if (!slurm || (ckptPath != null && !slurm.wasRestarted)) return undefined;
  return hpcCheckpoints(folder, strategy).then(({ own, last }) => {
    // An array task that was restarted must have saved before, so a checkpoint with no task in its name is its own.
    if (own || !last || (slurm.wasRestarted && slurm.arrayTaskId !== undefined)) return last;
    warn(
      `Trainer.fit: '${last}' may be another job's, so it is not resumed. To resume it, pass ckptPath: 'hpc'.`,
    );
    return undefined;
  });
}
