// F-scores, the weighted harmonic means of precision and recall.
import { bindArguments, type Arguments } from '../common/arguments';
import { checkRange } from '../common/ranges';
import type { Tensor } from '../tensor';
import { COUNT_DEFAULTS, CountMetric, type CountOptions, type Counts } from './counts';
import { forTask, type Binary, type Multiclass, type Multilabel } from './task';

/** The options of {@link FBetaScore}. */
export interface FBetaOptions extends CountOptions {
  /** How many times more recall matters than precision. */
  beta?: number;
}

const DEFAULTS: Required<FBetaOptions> = { ...COUNT_DEFAULTS, beta: 1 };

/** `(1 + β²)·tp / ((1 + β²)·tp + β²·fn + fp)`. */
export class FBetaScore extends CountMetric {
  readonly beta: number;

  constructor(...args: Arguments<FBetaOptions, ['task']>) {
    const options = bindArguments<FBetaOptions>(new.target.name, args, DEFAULTS);
    super(options);
    this.beta = checkRange(new.target.name, 'beta', options.beta);
  }

  protected fraction({ tp, fp, fn }: Counts): [Tensor, Tensor] {
    const hits = tp.mul(1 + this.beta ** 2);
    return [hits, hits.add(fn.mul(this.beta ** 2)).add(fp)];
  }

  protected override present(): Tensor {
    return this.tp.add(this.fn).add(this.fp).gt(0);
  }
}

/** {@link FBetaScore} with `task: 'binary'`. */
export class BinaryFBetaScore extends FBetaScore {
  constructor(...args: Arguments<Binary<FBetaOptions>, []>) {
    super(forTask<FBetaOptions>(new.target.name, 'binary', args, DEFAULTS));
  }
}

/** {@link FBetaScore} with `task: 'multiclass'`. */
export class MulticlassFBetaScore extends FBetaScore {
  constructor(...args: Arguments<Multiclass<FBetaOptions>, ['numClasses']>) {
    super(forTask<FBetaOptions>(new.target.name, 'multiclass', args, DEFAULTS));
  }
}

/** {@link FBetaScore} with `task: 'multilabel'`. */
export class MultilabelFBetaScore extends FBetaScore {
  constructor(...args: Arguments<Multilabel<FBetaOptions>, ['numLabels']>) {
    super(forTask<FBetaOptions>(new.target.name, 'multilabel', args, DEFAULTS));
  }
}

/** The harmonic mean of precision and recall. */
export class F1Score extends FBetaScore {
  constructor(...args: Arguments<CountOptions, ['task']>) {
    super(bindArguments<CountOptions>(new.target.name, args, COUNT_DEFAULTS));
  }
}

/** {@link F1Score} with `task: 'binary'`. */
export class BinaryF1Score extends F1Score {
  constructor(...args: Arguments<Binary<CountOptions>, []>) {
    super(forTask<CountOptions>(new.target.name, 'binary', args, COUNT_DEFAULTS));
  }
}

/** {@link F1Score} with `task: 'multiclass'`. */
export class MulticlassF1Score extends F1Score {
  constructor(...args: Arguments<Multiclass<CountOptions>, ['numClasses']>) {
    super(forTask<CountOptions>(new.target.name, 'multiclass', args, COUNT_DEFAULTS));
  }
}

/** {@link F1Score} with `task: 'multilabel'`. */
export class MultilabelF1Score extends F1Score {
  constructor(...args: Arguments<Multilabel<CountOptions>, ['numLabels']>) {
    super(forTask<CountOptions>(new.target.name, 'multilabel', args, COUNT_DEFAULTS));
  }
}
