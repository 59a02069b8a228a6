// The area under the curve of precision against recall.
import type { Arguments } from '../common/arguments';
import type { Tensor } from '../tensor';
import { CURVE_DEFAULTS, CurveMetric, type Curve, type CurveOptions } from './curve';
import { bindInOrder, forTask, type Binary, type Multiclass, type Multilabel } from './task';

/** The options of {@link AveragePrecision}. */
export interface AveragePrecisionOptions extends CurveOptions {
  /**
   * How the scores of the classes combine. `'micro'`, which pools the labels, is for a multilabel task.
   * Default `'macro'`.
   */
  average?: 'micro' | 'macro' | 'weighted' | 'none' | null;
}

const DEFAULTS: Required<AveragePrecisionOptions> = { ...CURVE_DEFAULTS, average: 'macro' };

/** The precision at each threshold, weighted by the recall that the threshold adds. */
export class AveragePrecision extends CurveMetric {
  readonly average: 'micro' | 'macro' | 'weighted' | 'none';

  constructor(
    ...args: Arguments<
      AveragePrecisionOptions,
      ['task', 'thresholds', 'numClasses', 'numLabels', 'average', 'ignoreIndex']
    >
  ) {
    const options = bindInOrder<AveragePrecisionOptions>(new.target.name, args, DEFAULTS, [
      'task',
      'thresholds',
      'numClasses',
      'numLabels',
      'average',
      'ignoreIndex',
    ]);
    super(options);
    this.average = this.checkAverage(options.average);
  }

  compute(): Tensor {
    // As in torchmetrics, only an exact multiclass average leaves out a class that never occurs.
    const ofAbsentClass = this.task === 'multiclass' && !this.thresholds ? NaN : 0;
    const score = ({ fps, tps, positives }: Curve): number => {
      const gains = tps.map((tp, i) => tp && ((tp - (tps[i - 1] ?? 0)) * tp) / (tp + fps[i]));
      return positives === 0 ? ofAbsentClass : gains.reduce((sum, gain) => sum + gain, 0) / positives;
    };
    return this.averaged(this.curves(this.average === 'micro'), score, this.average);
  }
}

/** {@link AveragePrecision} with `task: 'binary'`. */
export class BinaryAveragePrecision extends AveragePrecision {
  constructor(...args: Arguments<Binary<AveragePrecisionOptions>, ['thresholds', 'ignoreIndex']>) {
    super(
      forTask<AveragePrecisionOptions>(new.target.name, 'binary', args, DEFAULTS, [
        'thresholds',
        'ignoreIndex',
      ]),
    );
  }
}

/** {@link AveragePrecision} with `task: 'multiclass'`. */
export class MulticlassAveragePrecision extends AveragePrecision {
  constructor(
    ...args: Arguments<
      Multiclass<AveragePrecisionOptions>,
      ['numClasses', 'average', 'thresholds', 'ignoreIndex']
    >
  ) {
    super(
      forTask<AveragePrecisionOptions>(new.target.name, 'multiclass', args, DEFAULTS, [
        'average',
        'thresholds',
        'ignoreIndex',
      ]),
    );
  }
}

/** {@link AveragePrecision} with `task: 'multilabel'`. */
export class MultilabelAveragePrecision extends AveragePrecision {
  constructor(
    ...args: Arguments<
      Multilabel<AveragePrecisionOptions>,
      ['numLabels', 'average', 'thresholds', 'ignoreIndex']
    >
  ) {
    super(
      forTask<AveragePrecisionOptions>(new.target.name, 'multilabel', args, DEFAULTS, [
        'average',
        'thresholds',
        'ignoreIndex',
      ]),
    );
  }
}
