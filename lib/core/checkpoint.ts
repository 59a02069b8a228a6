// The layout of a checkpoint. It is Lightning's, so the keys are in Python's spelling.
import { MisconfigurationError, messageOf } from '../common/errors';
import { describe, isPlainObject } from '../common/values';
import type { Tensor } from '../tensor';
import type { State } from './types';

/** A checkpoint as hooks and `CheckpointIO` see it. `onSaveCheckpoint` may add keys of its own. */
export interface Checkpoint {
  /** The Trainer's `currentEpoch` when it saved. */
  epoch: number;
  /** Optimizer steps so far. */
  global_step: number;
  /** The version of Lightning whose layout this is. */
  'pytorch-lightning_version': string;
  /** The model's parameters and persistent buffers. */
  state_dict: Record<string, Tensor>;
  /** The counters from which Lightning resumes. */
  loops?: State;
  /** Each callback's state, under its `stateKey`. */
  callbacks?: Record<string, State>;
  /** Each optimizer's `stateDict()`. A checkpoint with only weights has none. */
  optimizer_states?: State[];
  /** Each scheduler's `stateDict()`. */
  lr_schedulers?: State[];
  /** The model's `hparams` that are plain data. */
  hyper_parameters?: State;
  /** The same of the data module. */
  datamodule_hyper_parameters?: State;
  /** What Lightning does not save: random state, the position in the data, and a format version. */
  fulmen?: State;
  [key: string]: unknown;
}

/** Returns `value`, read from `path`, if it is a checkpoint. `call` opens the error otherwise. */
export function checkCheckpoint(call: string, path: string, value: unknown): Checkpoint {
  if (isPlainObject(value) && isPlainObject(value.state_dict)) return value as Checkpoint;
  throw new MisconfigurationError(
    `${call}: '${path}' is not a Trainer checkpoint: it has no 'state_dict', and holds ${describe(value, 1)}. ` +
      'For a file of bare weights, use model.loadStateDict(await torch.load(path)).',
  );
}

/** The state that `checkpoint` holds for `callback`. Lightning before 1.5 keys it by `module.Class`. */
export function callbackState({ callbacks }: Checkpoint, callback: { stateKey: string }): State | undefined {
  const byClass = Object.keys(callbacks ?? {}).find((key) => key.endsWith(`.${callback.constructor.name}`));
  return callbacks?.[callback.stateKey] ?? (byClass ? callbacks?.[byClass] : undefined);
}

/** The error for weights that do not fit the module named `model`. */
export function otherModelError(call: string, path: string, model: string, cause: unknown): Error {
  return new MisconfigurationError(
    `${call}: the weights in '${path}' do not fit this ${model}. Build the model that was saved, for instance ` +
      `with loadFromCheckpoint, or set strictLoading = false to load what matches.\n${messageOf(cause)}`,
    { cause },
  );
}
