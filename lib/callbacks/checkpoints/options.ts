// The options of ModelCheckpoint, and their checks.
import { bindArguments } from '../../common/arguments';
import { checkDuration, type Duration } from '../../common/duration';
import { MisconfigurationError } from '../../common/errors';
import { checkWhole } from '../../common/ranges';
import { describe } from '../../common/values';
import { checkMonitor, type MonitorMode } from '../monitoring';
import { fillTemplate } from './filename';

/** Options of `ModelCheckpoint`. At most one of the three triggers may be set. */
export interface ModelCheckpointOptions {
  /** Default: `checkpoints` in the Trainer's `logDir`. */
  dirpath?: string | null;
  /**
   * A template such as `'{epoch}-{val_loss:.2f}'`, without the extension. A format may have a `+`, zero padding, a
   * width, a precision, and `d`, `e`, `f`, `g` or `%`. Default: `'{epoch}-{step}'`.
   */
  filename?: string | null;
  /** The logged metric that ranks checkpoints. With none, the newest is the best. */
  monitor?: string | null;
  /** Print each decision. Default: false. */
  verbose?: boolean;
  /** Also keep `last.ckpt`: the latest state, or with `'link'` a link to the latest file. Default: false. */
  saveLast?: boolean | 'link' | null;
  /** How many of the best to keep; `-1` for all. Default: 1. */
  saveTopK?: number;
  /** Also save when training fails after it has started, unless there are several ranks. Default: false. */
  saveOnException?: boolean;
  /** Leave out what only resuming needs. Default: false. */
  saveWeightsOnly?: boolean;
  /** Default: `'min'`. */
  mode?: MonitorMode;
  /** Write `epoch=3` rather than `3`. Default: true. */
  autoInsertMetricName?: boolean;
  /** Trigger: every so many optimizer steps. */
  everyNTrainSteps?: number | null;
  /** Trigger: after so much time. */
  trainTimeInterval?: Duration | null;
  /** Trigger: every so many epochs. Default: 1, unless another trigger is set. */
  everyNEpochs?: number | null;
  /** Save at an epoch's end, and not after each validation. Default: true, unless you changed how often that runs. */
  saveOnTrainEpochEnd?: boolean | null;
  /** Add `-v1`, `-v2`, … rather than overwrite a file. Default: true. */
  enableVersionCounter?: boolean;
}

/** The options with their defaults. A trigger that is off is 0 or `null`, and the time is in seconds. */
export type Settings = Required<ModelCheckpointOptions> & {
  everyNTrainSteps: number;
  everyNEpochs: number;
  seconds: number | null;
};

/** Binds and checks the constructor's arguments. */
export function readOptions(call: string, args: readonly unknown[]): Settings {
  const options = bindArguments<ModelCheckpointOptions>(call, args, {
    dirpath: null,
    filename: null,
    monitor: null,
    verbose: false,
    saveLast: null,
    saveTopK: 1,
    saveOnException: false,
    saveWeightsOnly: false,
    mode: 'min',
    autoInsertMetricName: true,
    everyNTrainSteps: null,
    trainTimeInterval: null,
    everyNEpochs: null,
    saveOnTrainEpochEnd: null,
    enableVersionCounter: true,
  });
  const { monitor, saveTopK, saveLast, trainTimeInterval: interval } = options;
  checkMonitor(call, monitor ?? 'step', options.mode);
  if (options.filename) fillTemplate(call, options.filename, {});
  if (![null, true, false, 'link'].includes(saveLast)) {
    throw new TypeError(`${call}: saveLast must be true, false or 'link', received ${describe(saveLast)}.`);
  }
  if (checkWhole(call, 'saveTopK', saveTopK, -1) > 1 && monitor === null) {
    throw new MisconfigurationError(
      `${call}: saveTopK is ${saveTopK}, but there is no monitor to rank checkpoints by. ` +
        "Name a metric, or keep the newest with monitor: 'step', mode: 'max'.",
    );
  }

  const byDefault = Number(options.everyNTrainSteps === null && interval === null);
  const everyNEpochs = checkWhole(call, 'everyNEpochs', options.everyNEpochs ?? byDefault);
  const everyNTrainSteps = checkWhole(call, 'everyNTrainSteps', options.everyNTrainSteps ?? 0);
  const seconds = interval === null ? null : checkDuration(call, 'trainTimeInterval', interval);
  if ([everyNEpochs, everyNTrainSteps, interval].filter(Boolean).length > 1) {
    throw new MisconfigurationError(
      `${call}: everyNEpochs, everyNTrainSteps and trainTimeInterval exclude each other. ` +
        'Use one ModelCheckpoint for each.',
    );
  }
  return { ...options, everyNEpochs, everyNTrainSteps, seconds };
}

/** Python's `repr` of a `timedelta`, which is part of the state key. */
export function timedelta(seconds: number): string {
  const parts = {
    days: Math.floor(seconds / 86_400),
    seconds: Math.floor(seconds % 86_400),
    microseconds: Math.round((seconds % 1) * 1e6),
  };
  const shown = Object.entries(parts).flatMap(([unit, count]) => (count ? `${unit}=${count}` : []));
  return `datetime.timedelta(${shown.join(', ') || 0})`;
}
