// Packs a call of `Trainer.start` for the process that will run it.
import { warn } from '../../common/warn';
import { messageOf } from '../../common/errors';
import type { Callback } from '../../core';
import { serialize } from '../../serialization';
import { getDefaultDtype, getNumThreads, getRngState } from '../../tensor';
import type { Call } from '../options/call-arguments';
import type { TrainerSetup } from '../state/setup';
import type { Order } from './protocol';

const call = 'Trainer.start';

/** What a job takes from the Trainer that starts it. */
export type JobSetup = Pick<TrainerSetup, 'options' | 'settings' | 'strategy' | 'state'>;

/** The bytes of the {@link Order}. It rejects, naming what cannot travel. */
export async function packOrder(
  { options, settings, strategy, state: { status } }: JobSetup,
  { model, args }: Call,
): Promise<Uint8Array> {
  const { maxEpochs, maxSteps, accumulateGradBatches } = settings;
  const callbacks = new Set([options.callbacks ?? []].flat());
  const state = {
    hasRun: status !== 'initializing',
    defaultDtype: getDefaultDtype(),
    rngState: getRngState().keep(),
    numThreads: getNumThreads(),
  };
  try {
    for (const callback of callbacks) {
      if (callback.rankZeroOnly && !(await travels(callback))) callbacks.delete(callback);
    }
    // The strategy goes as an object, because the name that selected it may be registered in this process only.
    const changed = { maxEpochs, maxSteps, accumulateGradBatches, strategy, callbacks: [...callbacks] };
    const order: Order = { model, args, trainerOptions: { ...options, ...changed }, ...state };
    return await serialize(order, { call, name: 'run' });
  } finally {
    state.rngState.dispose();
  }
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
