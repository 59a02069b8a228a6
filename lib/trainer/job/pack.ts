// Packs a call of `Trainer.start` for the process that will run it.
import { messageOf, MisconfigurationError } from '../../common/errors';
import { warn } from '../../common/warn';
import type { Callback } from '../../core';
import { currentWorld } from '../../distributed';
import { serialize } from '../../serialization';
import type { Strategy } from '../../strategies';
import { wasLaunched } from '../../strategies/processes/children';
import { getRngState } from '../../tensor';
import type { Call } from '../options/call-arguments';
import { adjustableOf } from '../options/settings';
import { pack } from '../remote/envelope';
import type { TrainerSetup } from '../state/setup';

const call = 'Trainer.start';

/** What a job takes from the Trainer that starts it. */
export type JobSetup = Pick<TrainerSetup, 'options' | 'settings' | 'strategy' | 'state'>;

/** The bytes of the job's run. It rejects, naming what cannot travel. */
export async function packJob(
  { options, settings, strategy, state }: JobSetup,
  { model, args }: Call,
  numThreads: number | undefined,
): Promise<Uint8Array> {
  refuseInRank(strategy);
  const callbacks: Callback[] = [];
  const trainerOptions = { ...options, ...adjustableOf(settings), strategy, callbacks };
  const hasUsedCallbacks = state.status !== 'initializing';
  const rngState = getRngState().keep();
  for (const callback of new Set([options.callbacks ?? []].flat())) {
    if (!callback.rankZeroOnly || (await travels(callback))) callbacks.push(callback);
  }
  return pack(call, { fn: 'fit', model, args, trainerOptions, rngState, hasUsedCallbacks, numThreads });
}

/** A job inherits this process's variables, so it would join the run that they describe, and end it. */
function refuseInRank({ worldSize, clusterEnvironment }: Strategy): void {
  const isRank = wasLaunched() || (currentWorld()?.group.size() ?? 1) > 1;
  if (worldSize === 1 || !isRank || !clusterEnvironment.createsProcessesExternally) return;
  throw new MisconfigurationError(
    `${call}: this process was started as a rank of another run, so it cannot start a job of ${worldSize} ranks. ` +
      'Give the job one device, or start it from a program that runs only once.',
  );
}

/** Rank 0 is now another process, so a callback that is meant for it goes along if it can. */
async function travels(callback: Callback): Promise<boolean> {
  try {
    await serialize(callback, { call, name: 'a rankZeroOnly callback' });
    return true;
  } catch (refusal) {
    warn(`${messageOf(refusal)} It stays behind and is not called. The job's events reach this process.`);
    return false;
  }
}
