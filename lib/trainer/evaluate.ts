// What `validate`, `test` and `predict` do around their loop.
import type { Metrics } from '../core';
import type { Call } from './call-arguments';
import { restoreProgress, type Loaded } from './checkpoints/restore';
import type { Context } from './context';
import * as loop from './loops/evaluation-loop';
import { logHyperparams } from './run';
import type { Task } from './task';

/** The body of `validate`. */
export function validate(context: Context, loaded: Loaded | undefined, call: Call): Task<Metrics[]> {
  return report(context, loaded, call, 'validate');
}

/** The body of `test`. */
export function test(context: Context, loaded: Loaded | undefined, call: Call): Task<Metrics[]> {
  return report(context, loaded, call, 'test');
}

/** The body of `predict`. */
export function* predict(context: Context, _loaded: Loaded | undefined, { options }: Call): Task<unknown[]> {
  yield* logHyperparams(context);
  const outputs = yield* loop.predict(context, options.returnPredictions ?? true);
  return outputs.length === 1 ? outputs[0] : outputs;
}

function* report(
  context: Context,
  loaded: Loaded | undefined,
  { options }: Call,
  fn: 'validate' | 'test',
): Task<Metrics[]> {
  // A Trainer that has not trained logs under the checkpoint's step. One that has keeps its own place.
  if (loaded && !context.hasFittedModule) restoreProgress(context, loaded, Infinity);
  yield* logHyperparams(context);
  const results = yield* loop.evaluate(context, fn === 'test' ? loop.TEST : loop.VALIDATION, fn);
  const rows = Object.entries(Object.assign({}, ...results) as Metrics);
  if (
    rows.length > 0 &&
    context.strategy.isGlobalZero &&
    (options.verbose ?? context.settings.enableProgressBar)
  ) {
    const width = Math.max(...rows.map(([name]) => name.length));
    const lines = rows.map(([name, value]) => `  ${name.padEnd(width)}  ${Number(value.toPrecision(7))}`);
    context.trainer.print([`Results of ${fn}:`, ...lines].join('\n'));
  }
  return results;
}
