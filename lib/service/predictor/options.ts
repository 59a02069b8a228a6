// The options of a Predictor and of its calls, and their checks.
import { bindArguments, checkChoice } from '../../common/arguments';
import { MAX_TIMEOUT } from '../../common/duration';
import { checkRange, checkWhole } from '../../common/ranges';
import { describe } from '../../common/values';
import type { Module } from '../../nn/module';
import type { PrecisionName } from '../../plugins';
import { precisionPluginFor, type PrecisionOption } from '../../plugins/precision/names';
import { availableCores } from '../../process';
import type { PathLike } from '../../serialization';
import { checkPath } from '../../serialization/input-file';
import { backendOf, getDefaultDtype, getNumThreads, isDevice } from '../../tensor';
import type { Device, FloatDType } from '../../tensor';
import { checkHasMethods, checkMethod, checkMethods } from './methods';
import type { PredictorCollation, ServedMethod } from './methods';

/** Options of {@link Predictor.create}. */
export interface PredictorOptions<Input = unknown> extends PredictorCollation<Input> {
  /** What its diagnostics call it. Default: the name of the model's class. */
  name?: string;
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
  /**
   * Whose hyperparameters are served with a checkpoint's weights. With `'checkpoint'` the model is constructed
   * anew from the file's, as by `loadFromCheckpoint`. Default: the model's, with a warning where they differ.
   */
  hparams?: 'model' | 'checkpoint' | null;
  /** Further methods of the model that a call may name, alone or each with a collation of its own. */
  methods?: readonly string[] | Readonly<Record<string, PredictorCollation>>;
  /** The model's generator method that `stream` reads. Default `'generate'`, or a language model's `'stream'`. */
  streamMethod?: string;
  /** The threads that one operator may use. Default: the caller's count, leaving a core for the event loop. */
  numThreads?: number;
}

/** Options of {@link Predictor.predict}. */
export interface PredictorCallOptions {
  /** Gives the call up. It then rejects with the signal's reason. */
  signal?: AbortSignal | null;
  /** The model's method to call, one of the Predictor's `methods`. */
  method?: string | null;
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
  hparams: 'model' | 'checkpoint' | null;
  numThreads: number;
}

/** When calls are joined, and when they are refused. */
export interface Batching {
  maxBatchSize: number;
  maxWaitMs: number;
  maxQueueSize: number;
}

/** The options, checked and with their defaults. */
export interface Settings {
  name: string;
  /** What `predict` calls by default. */
  defaultMethod: ServedMethod;
  methods: ReadonlyMap<string, ServedMethod>;
  streamMethod: string;
  batching: Batching;
  thread: ThreadSettings;
  maxStreams: number;
  ckptPath: string | undefined;
}

const CALL = 'Predictor.create';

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
    name: model.constructor.name,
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
    hparams: null,
    methods: [],
    streamMethod: (model.constructor as { streamMethod?: string }).streamMethod ?? 'generate',
    numThreads: Math.max(1, Math.min(getNumThreads(), availableCores() - 1)),
  });
  const { name, hparams, streamMethod, ckptPath } = options;
  const defaultMethod = checkMethod(CALL, null, options);
  const methods = checkMethods(CALL, options.methods, defaultMethod);
  checkHasMethods(CALL, model, methods.keys());
  if (typeof name !== 'string')
    throw new TypeError(`${CALL}: name must be a string, received ${describe(name)}.`);
  if (typeof streamMethod !== 'string')
    throw new TypeError(`${CALL}: streamMethod must be a method's name, received ${describe(streamMethod)}.`);

  const { precision } = precisionPluginFor(CALL, options.precision);
  const held = [...model.parameters(), ...model.buffers()].find(({ device }) => device !== 'meta');
  return {
    name,
    defaultMethod,
    methods,
    streamMethod,
    batching: {
      maxBatchSize: checkWhole(CALL, 'maxBatchSize', options.maxBatchSize, 1),
      maxWaitMs: checkRange(CALL, 'maxWaitMs', options.maxWaitMs, 0, MAX_TIMEOUT),
      maxQueueSize: checkWhole(CALL, 'maxQueueSize', options.maxQueueSize, 1),
    },
    thread: {
      device: checkDevice(options.device ?? held?.device ?? 'cpu'),
      precision,
      defaultDtype: precision === '64-true' ? 'float64' : getDefaultDtype(),
      hparams: hparams === null ? null : checkChoice(CALL, 'hparams', hparams, ['model', 'checkpoint']),
      numThreads: checkWhole(CALL, 'numThreads', options.numThreads, 1, 1024),
    },
    maxStreams: checkWhole(CALL, 'maxStreams', options.maxStreams, 1),
    ckptPath: ckptPath === null ? undefined : checkPath(CALL, ckptPath),
  };
}
