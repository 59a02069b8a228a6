// The Jaccard index, or intersection over union.
import type { Arguments } from '../common/arguments';
import { arange, type Tensor } from '../tensor';
import { COUNT_DEFAULTS, CountMetric, ratio, type CountOptions, type Counts } from './counts';
import { bindInOrder, forTask, type Binary, type Multiclass, type Multilabel } from './task';

/** The options of {@link JaccardIndex}. `average` is `'macro'` by default. */
export type JaccardOptions = Omit<CountOptions, 'topK'>;

const { topK, ...SHARED } = COUNT_DEFAULTS;
const DEFAULTS: Required<JaccardOptions> = { ...SHARED, average: 'macro' };

/** `tp / (tp + fp + fn)`. A class that is the `ignoreIndex` takes no part in an average. */
export class JaccardIndex extends CountMetric {
  constructor(
    ...args: Arguments<
      JaccardOptions,
      ['task', 'threshold', 'numClasses', 'numLabels', 'average', 'ignoreIndex']
    >
  ) {
    super({
      ...bindInOrder<JaccardOptions>(new.target.name, args, DEFAULTS, [
        'task',
        'threshold',
        'numClasses',
        'numLabels',
        'average',
        'ignoreIndex',
      ]),
      topK,
    });
  }

  override compute(): Tensor {
    if (this.task !== 'multiclass' || this.average !== 'micro') return super.compute();
    const [shared, either] = this.fraction(this);
    return ratio(shared.sum(), either.mul(this.present()).sum(), this.zeroDivision);
  }

  protected fraction({ tp, fp, fn }: Counts): [Tensor, Tensor] {
    return [tp, tp.add(fp).add(fn)];
  }

  protected override present(): Tensor {
    return super
      .present()
      .logicalAnd(arange(this.width, { device: this.tp.device }).ne(this.ignoreIndex ?? -1));
  }
}

/** {@link JaccardIndex} with `task: 'binary'`. */
export class BinaryJaccardIndex extends JaccardIndex {
  constructor(...args: Arguments<Binary<JaccardOptions>, ['threshold', 'ignoreIndex']>) {
    super(forTask<JaccardOptions>(new.target.name, 'binary', args, DEFAULTS, ['threshold', 'ignoreIndex']));
  }
}

/** {@link JaccardIndex} with `task: 'multiclass'`. */
export class MulticlassJaccardIndex extends JaccardIndex {
  constructor(...args: Arguments<Multiclass<JaccardOptions>, ['numClasses', 'average', 'ignoreIndex']>) {
    super(forTask<JaccardOptions>(new.target.name, 'multiclass', args, DEFAULTS, ['average', 'ignoreIndex']));
  }
}

/** {@link JaccardIndex} with `task: 'multilabel'`. */
export class MultilabelJaccardIndex extends JaccardIndex {
  constructor(
    ...args: Arguments<Multilabel<JaccardOptions>, ['numLabels', 'threshold', 'average', 'ignoreIndex']>
  ) {
    super(
      forTask<JaccardOptions>(new.target.name, 'multilabel', args, DEFAULTS, [
        'threshold',
        'average',
        'ignoreIndex',
      ]),
    );
  }
}
