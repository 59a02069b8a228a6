// Accuracy and specificity, each in its general form and one for each task.
import { bindArguments, type Arguments } from '../common/arguments';
import type { Tensor } from '../tensor';
import { COUNT_DEFAULTS, CountMetric, type CountOptions, type Counts } from './counts';
import { forTask, type Binary, type Multiclass, type Multilabel } from './task';

/** The share of decisions that are right. For one class of many, that is its recall. */
export class Accuracy extends CountMetric {
  constructor(...args: Arguments<CountOptions, ['task']>) {
    super(bindArguments<CountOptions>(new.target.name, args, COUNT_DEFAULTS));
  }

  protected fraction({ tp, fp, tn, fn }: Counts): [Tensor, Tensor] {
    return this.task === 'multiclass' ? [tp, tp.add(fn)] : [tp.add(tn), tp.add(tn).add(fp).add(fn)];
  }
}

/** {@link Accuracy} with `task: 'binary'`. */
export class BinaryAccuracy extends Accuracy {
  constructor(...args: Arguments<Binary<CountOptions>, []>) {
    super(forTask<CountOptions>(new.target.name, 'binary', args, COUNT_DEFAULTS));
  }
}

/** {@link Accuracy} with `task: 'multiclass'`. */
export class MulticlassAccuracy extends Accuracy {
  constructor(...args: Arguments<Multiclass<CountOptions>, ['numClasses']>) {
    super(forTask<CountOptions>(new.target.name, 'multiclass', args, COUNT_DEFAULTS));
  }
}

/** {@link Accuracy} with `task: 'multilabel'`. */
export class MultilabelAccuracy extends Accuracy {
  constructor(...args: Arguments<Multilabel<CountOptions>, ['numLabels']>) {
    super(forTask<CountOptions>(new.target.name, 'multilabel', args, COUNT_DEFAULTS));
  }
}

/** The share of negatives that are predicted negative: `tn / (tn + fp)`. */
export class Specificity extends CountMetric {
  constructor(...args: Arguments<CountOptions, ['task']>) {
    super(bindArguments<CountOptions>(new.target.name, args, COUNT_DEFAULTS));
  }

  protected fraction({ fp, tn }: Counts): [Tensor, Tensor] {
    return [tn, tn.add(fp)];
  }
}

/** {@link Specificity} with `task: 'binary'`. */
export class BinarySpecificity extends Specificity {
  constructor(...args: Arguments<Binary<CountOptions>, []>) {
    super(forTask<CountOptions>(new.target.name, 'binary', args, COUNT_DEFAULTS));
  }
}

/** {@link Specificity} with `task: 'multiclass'`. */
export class MulticlassSpecificity extends Specificity {
  constructor(...args: Arguments<Multiclass<CountOptions>, ['numClasses']>) {
    super(forTask<CountOptions>(new.target.name, 'multiclass', args, COUNT_DEFAULTS));
  }
}

/** {@link Specificity} with `task: 'multilabel'`. */
export class MultilabelSpecificity extends Specificity {
  constructor(...args: Arguments<Multilabel<CountOptions>, ['numLabels']>) {
    super(forTask<CountOptions>(new.target.name, 'multilabel', args, COUNT_DEFAULTS));
  }
}
