// The callbacks, logger and profiler that a Trainer has without being given them.
import { ModelCheckpoint, ModelSummary, ProgressBar, Timer } from '../../callbacks';
import { TimeLimit } from '../../callbacks/timer';
import { MisconfigurationError } from '../../common/errors';
import { Callback, type CallbackRole, type Logger, type Profiler } from '../../core';
import { CSVLogger } from '../../loggers';
import { ChromeTraceProfiler, PyTorchProfiler, SimpleProfiler } from '../../profilers';
import type { Settings } from './settings';

/** The option that turns each kind of default callback off. */
const SWITCHES = {
  progressBar: 'enableProgressBar',
  summary: 'enableModelSummary',
  checkpoint: 'enableCheckpointing',
} as const satisfies Partial<Record<CallbackRole, keyof Settings>>;

/** The user's callbacks, with the defaults that they do not replace. */
export function chooseCallbacks(settings: Settings, summaryDepth: number): Callback[] {
  const given = [settings.callbacks ?? []].flat();
  for (const role of ['progressBar', 'checkpoint'] as const) {
    const callback = given.find((candidate) => candidate.role === role);
    if (callback && !settings[SWITCHES[role]]) {
      throw new MisconfigurationError(
        `new Trainer: ${SWITCHES[role]} is off, but callbacks has a ${callback.constructor.name}. Remove one of the two.`,
      );
    }
  }
  const wants = (role: keyof typeof SWITCHES): boolean =>
    settings[SWITCHES[role]] && !given.some((callback) => callback.role === role);
  const defaults: Callback[] = [];
  const Limit = given.some((callback) => callback instanceof Timer) ? TimeLimit : Timer;
  if (settings.maxTime !== undefined) defaults.push(new Limit({ duration: settings.maxTime }));
  if (wants('progressBar')) defaults.push(new ProgressBar());
  if (wants('summary')) defaults.push(new ModelSummary(summaryDepth));
  if (wants('checkpoint')) defaults.push(new ModelCheckpoint());
  return mergeCallbacks([...given, ...defaults], []);
}

/** `callbacks` with a module's `own`, which replace those of their class. Checkpoints come last. */
export function mergeCallbacks(callbacks: readonly Callback[], own: readonly Callback[]): Callback[] {
  const replaces = (other: Callback, { constructor }: Callback): boolean =>
    constructor !== Callback && other instanceof constructor;
  const kept = callbacks.filter(
    (callback) => !own.some((other) => other === callback || replaces(other, callback)),
  );
  const isCheckpoint = ({ role }: Callback): number => Number(role === 'checkpoint');
  return [...kept, ...own].sort((a, b) => isCheckpoint(a) - isCheckpoint(b));
}

/** A module's `own` callbacks after `fit`: each checkpoint callback is the one in use, which knows the best file. */
export function keepCheckpointCallbacks(
  callbacks: readonly Callback[],
  own: readonly Callback[],
): Callback[] {
  const known = callbacks.filter(({ role }) => role === 'checkpoint');
  return own.map((callback) => known.find(({ stateKey }) => stateKey === callback.stateKey) ?? callback);
}

/** The user's loggers, or the default one. A fast development run has none. */
export function chooseLoggers({ logger = true, fastDevRun, defaultRootDir }: Settings): Logger[] {
  if (fastDevRun || logger === false) return [];
  return logger === true ? [new CSVLogger(defaultRootDir)] : [logger].flat();
}

/** The profiler that the option names. */
export function chooseProfiler({ profiler }: Settings): Profiler | undefined {
  if (profiler === 'simple') return new SimpleProfiler();
  if (profiler === 'pytorch') return new PyTorchProfiler();
  return profiler === 'trace' ? new ChromeTraceProfiler() : profiler;
}
