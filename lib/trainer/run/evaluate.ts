// What `validate`, `test` and `predict` do around their loop.
import type { Task } from '../../common/task';
import type { Metrics } from '../../core';
import { TEST, VALIDATION } from '../loops/evaluation-loop';
import { Run } from './run';

/** One call of `validate` or `test`. */
export class EvaluationRun extends Run<Metrics[]> {
  protected *body(): Task<Metrics[]> {
    const { trainer, settings } = this.setup;
    const { fn, options } = this.call;
    const [kind, stage] = fn === 'test' ? ([TEST, 'test'] as const) : ([VALIDATION, 'validate'] as const);
    yield* this.#prepare();
    yield* this.logHyperparams();
    const results = yield* this.evaluation.evaluate(kind, stage, this.history.progress.loggerStep);
    const rows = Object.entries(Object.assign({}, ...results) as Metrics);
    if (rows.length > 0 && trainer.isGlobalZero && (options.verbose ?? settings.enableProgressBar)) {
      const width = Math.max(...rows.map(([name]) => name.length));
      const lines = rows.map(([name, value]) => `  ${name.padEnd(width)}  ${Number(value.toPrecision(7))}`);
      trainer.print([`Results of ${fn}:`, ...lines].join('\n'));
    }
    return results;
  }

  /** A Trainer that has not trained the model logs under the checkpoint's step. One that has keeps its counters. */
  *#prepare(): Task {
    const { progress, hasFittedModule } = this.history;
    const loaded = yield* this.prepareModel();
    if (loaded && !hasFittedModule)
      Object.assign(progress, this.reader.resumePoint(loaded, Infinity).progress);
  }
}

/** One call of `predict`. */
export class PredictionRun extends Run<unknown[]> {
  protected *body(): Task<unknown[]> {
    yield* this.prepareModel();
    yield* this.logHyperparams();
    const outputs = yield* this.evaluation.predict(this.call.options.returnPredictions ?? true);
    return outputs.length === 1 ? outputs[0] : outputs;
  }
}
