// The options of a Predictor and of its calls, and their checks.
import { availableParallelism } from 'node:os';
import { bindArguments, checkChoice } from '../../common/arguments';
import { MAX_TIMEOUT } from '../../common/duration';
import { checkRange, checkWhole } from '../../common/ranges';
import { map } from '../../common/tree';
import { describe } from '../../common/values';
import type { PerField } from '../../data/collate';
import type { Module } from '../../nn/module';
import type { PrecisionName } from '../../plugins';
import { precisionPluginFor, type PrecisionOption } from '../../plugins/precision/names';
import type { PathLike } from '../../serialization';
import { checkPath } from '../../serialization/input-file';
import { backendOf, dtypes, getDefaultDtype, getNumThreads, isDevice } from '../../tensor';
import type { Device, DType, FloatDType } from '../../tensor';

/** Options of {@link Predictor.create}. */
export interface PredictorOptions<Input = unknown> {
  /** The most samples in one batch. Default 32. */
  maxBatchSize?: number;
  /** How long a call may wait for others to fill its batch. Default 0: batches form while the model is busy. */
  maxWaitMs?: number;
  /** The most predictions that may wait. One more is refused at once. Default 1,024. */
  maxQueueSize?: number;
  /** The most streams that may be open. One more is refused. Default 64. */
  maxStreams?: number;
  /** Where the model runs. Default: where its weights are. */
  device?: Device | null;
  /** As the Trainer's. Default: the model as it is. */
  precision?: PrecisionOption | null;
  /** A file of weights to serve in place of the model's own, as `update` takes. */
  ckptPath?: PathLike | null;
  /** The dtype of each field of a sample, as in `'int64'` or `{ tokens: 'int64' }`. */
  dtypes?: PerField<DType>;
  /** The value with which each field of sequences is padded, so that different lengths share a batch. */
  padding?: PerField<number>;
  /** Joins samples into a batch, in place of the default collation. It runs on the caller's thread. */
  collateFn?: ((samples: Input[]) => unknown) | null;
  /** The model's generator method that `stream` reads. Default `'generate'`. */
  streamMethod?: string;
  /** The threads that one operator may use. Default: the caller's count, leaving a core for the event loop. */
  numThreads?: number;
}

/** Options of {@link Predictor.predict}. */
export interface PredictorCallOptions {
  /** Gives the call up. It then rejects with the signal's reason. */
  signal?: AbortSignal | null;
}

/** Options of {@link Predictor.stream}. */
export interface PredictorStreamOptions extends PredictorCallOptions {
  /** The generator method's arguments after the input. */
  args?: readonly unknown[];
  /** Makes the stream's random draws repeat, whatever else the Predictor is serving. */
  seed?: number | null;
}

/** What the model's thread needs to know. */
export interface ThreadSettings {
  device: Device;
  precision: PrecisionName;
  defaultDtype: FloatDType;
  dtypes: PerField<DType>;
  padding: PerField<number>;
  streamMethod: string;
  numThreads: number;
}

/** When calls are joined, and when they are refused. */
export interface Batching {
  maxBatchSize: number;
  maxWaitMs: number;
  maxQueueSize: number;
  pads: boolean;
  collateFn: ((samples: never) => unknown) | null;
}

/** The options, checked and with their defaults. */
export interface Settings {
  batching: Batching;
  thread: ThreadSettings;
  maxStreams: number;
  ckptPath: string | undefined;
}

const CALL = 'Predictor.create';

function checkFields<T>(setting: PerField<T>, check: (leaf: unknown) => void): PerField<T> {
  map(setting, (leaf) => leaf == null || check(leaf));
  return setting;
}

function checkDevice(device: unknown): Device {
  if (!isDevice(device) || device === 'meta') {
    throw new TypeError(
      `${CALL}: device must be 'cpu' or a GPU such as 'cuda:0', received ${describe(device)}.`,
    );
  }
  // The current GPU belongs to a thread, so `'cuda'` is settled on the caller's.
  return backendOf(device).resolve(CALL, device);
}

/** Checks the options of `Predictor.create`. */
export function settle(model: Module, given: unknown): Settings {
  if (typeof given !== 'object' || given === null)
    throw new TypeError(`${CALL}: expected an object of options, received ${describe(given)}.`);
  const options = bindArguments<PredictorOptions<never>>(CALL, [{ ...given }], {
    maxBatchSize: 32,
    maxWaitMs: 0,
    maxQueueSize: 1024,
    maxStreams: 64,
    device: null,
    precision: null,
    ckptPath: null,
    dtypes: null,
    padding: null,
    collateFn: null,
    streamMethod: 'generate',
    numThreads: Math.max(1, Math.min(getNumThreads(), availableParallelism() - 1)),
  });
  const { collateFn, streamMethod, ckptPath } = options;
  if (collateFn !== null && typeof collateFn !== 'function')
    throw new TypeError(
      `${CALL}: collateFn must be a function of the samples, received ${describe(collateFn)}.`,
    );
  if (collateFn && (options.dtypes ?? options.padding) !== null) {
    throw new TypeError(
      `${CALL}: dtypes and padding do not go with a collateFn, which can pass them to defaultCollate.`,
    );
  }
  if (typeof streamMethod !== 'string')
    throw new TypeError(`${CALL}: streamMethod must be a method's name, received ${describe(streamMethod)}.`);

  const { precision } = precisionPluginFor(CALL, options.precision);
  const held = [...model.parameters(), ...model.buffers()].find(({ device }) => device !== 'meta');
  return {
    batching: {
      maxBatchSize: checkWhole(CALL, 'maxBatchSize', options.maxBatchSize, 1),
      maxWaitMs: checkRange(CALL, 'maxWaitMs', options.maxWaitMs, 0, MAX_TIMEOUT),
      maxQueueSize: checkWhole(CALL, 'maxQueueSize', options.maxQueueSize, 1),
      pads: options.padding !== null,
      collateFn,
    },
    thread: {
      device: checkDevice(options.device ?? held?.device ?? 'cpu'),
      precision,
      defaultDtype: precision === '64-true' ? 'float64' : getDefaultDtype(),
      dtypes: checkFields(options.dtypes, (leaf) => checkChoice(CALL, 'dtype', leaf, dtypes)),
      padding: checkFields(options.padding, (leaf) => checkRange(CALL, 'padding', leaf, -Infinity)),
      streamMethod,
      numThreads: checkWhole(CALL, 'numThreads', options.numThreads, 1, 1024),
    },
    maxStreams: checkWhole(CALL, 'maxStreams', options.maxStreams, 1),
    ckptPath: ckptPath === null ? undefined : checkPath(CALL, ckptPath),
  };
}
