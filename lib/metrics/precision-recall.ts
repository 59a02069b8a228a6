// Precision and recall, each in its general form and one for each task.
import { bindArguments, type Arguments } from '../common/arguments';
import type { Tensor } from '../tensor';
import { COUNT_DEFAULTS, CountMetric, type CountOptions, type Counts } from './counts';
import { forTask, type Binary, type Multiclass, type Multilabel } from './task';

/** The share of predicted positives that are positive: `tp / (tp + fp)`. */
export class Precision extends CountMetric {
  constructor(...args: Arguments<CountOptions, ['task']>) {
    super(bindArguments<CountOptions>(new.target.name, args, COUNT_DEFAULTS));
  }

  protected fraction({ tp, fp }: Counts): [Tensor, Tensor] {
    return [tp, tp.add(fp)];
  }
}

/** {@link Precision} with `task: 'binary'`. */
export class BinaryPrecision extends Precision {
  constructor(...args: Arguments<Binary<CountOptions>, []>) {
    super(forTask<CountOptions>(new.target.name, 'binary', args, COUNT_DEFAULTS));
  }
}

/** {@link Precision} with `task: 'multiclass'`. */
export class MulticlassPrecision extends Precision {
  constructor(...args: Arguments<Multiclass<CountOptions>, ['numClasses']>) {
    super(forTask<CountOptions>(new.target.name, 'multiclass', args, COUNT_DEFAULTS));
  }
}

/** {@link Precision} with `task: 'multilabel'`. */
export class MultilabelPrecision extends Precision {
  constructor(...args: Arguments<Multilabel<CountOptions>, ['numLabels']>) {
    super(forTask<CountOptions>(new.target.name, 'multilabel', args, COUNT_DEFAULTS));
  }
}

/** The share of positives that are predicted positive: `tp / (tp + fn)`. */
export class Recall extends CountMetric {
  constructor(...args: Arguments<CountOptions, ['task']>) {
    super(bindArguments<CountOptions>(new.target.name, args, COUNT_DEFAULTS));
  }

  protected fraction({ tp, fn }: Counts): [Tensor, Tensor] {
    return [tp, tp.add(fn)];
  }
}

/** {@link Recall} with `task: 'binary'`. */
export class BinaryRecall extends Recall {
  constructor(...args: Arguments<Binary<CountOptions>, []>) {
    super(forTask<CountOptions>(new.target.name, 'binary', args, COUNT_DEFAULTS));
  }
}

/** {@link Recall} with `task: 'multiclass'`. */
export class MulticlassRecall extends Recall {
  constructor(...args: Arguments<Multiclass<CountOptions>, ['numClasses']>) {
    super(forTask<CountOptions>(new.target.name, 'multiclass', args, COUNT_DEFAULTS));
  }
}

/** {@link Recall} with `task: 'multilabel'`. */
export class MultilabelRecall extends Recall {
  constructor(...args: Arguments<Multilabel<CountOptions>, ['numLabels']>) {
    super(forTask<CountOptions>(new.target.name, 'multilabel', args, COUNT_DEFAULTS));
  }
}
