// The ROC and precision-recall curves themselves.
import { checkChoice, type Arguments } from '../common/arguments';
import { cat, searchsorted, stack, where, type Tensor } from '../tensor';
import { CURVE_DEFAULTS, CurveMetric, type Curve, type CurveOptions } from './curve';
import { bindInOrder, forTask, type Binary, type Multiclass, type Multilabel } from './task';

/** The options of {@link ROC} and {@link PrecisionRecallCurve}. */
export interface PlottedCurveOptions extends CurveOptions {
  /** Makes one curve of a multiclass task: `'micro'` pools the classes, and `'macro'` averages their curves. */
  average?: 'micro' | 'macro' | null;
}

const DEFAULTS: Required<PlottedCurveOptions> = { ...CURVE_DEFAULTS, average: null };

/** The line through the points `(xs, ys)`, read at each of `at`. */
function interpolate(at: Tensor, xs: Tensor, ys: Tensor): Tensor {
  if (xs.numel() < 2) return at.newZeros(at.shape);
  const widths = xs.diff();
  const slopes = where(widths.eq(0), 0, ys.diff().div(widths));
  const reached = searchsorted(xs.sort()[0], at, { right: true });
  const segments = reached.sub(1).clamp(0, slopes.numel() - 1);
  return at.sub(xs.take(segments)).mul(slopes.take(segments)).add(ys.take(segments));
}

/**
 * Gives two coordinates and the thresholds. With several classes each is an array of a tensor for each class, or with
 * fixed thresholds the coordinates are `[C, T]`.
 */
abstract class PlottedCurve<Part> extends CurveMetric<[Part, Part, Part]> {
  readonly average: 'micro' | 'macro' | null;
  /** @internal Whether the thresholds are listed from the highest down. */
  protected abstract readonly descends: boolean;

  constructor(
    ...args: Arguments<PlottedCurveOptions, ['task', 'thresholds', 'numClasses', 'numLabels', 'ignoreIndex']>
  ) {
    const call = new.target.name;
    const options = bindInOrder<PlottedCurveOptions>(call, args, DEFAULTS, [
      'task',
      'thresholds',
      'numClasses',
      'numLabels',
      'ignoreIndex',
    ]);
    super(options);
    this.average = options.average && checkChoice(call, 'average', options.average, ['micro', 'macro']);
    if (this.average && this.task !== 'multiclass')
      throw new TypeError(`${call}: average is for a multiclass task.`);
  }

  compute(): [Part, Part, Part] {
    const plots = this.curves(this.average === 'micro').map((curve) => this.plot(curve));
    const dtype = (this.thresholds ?? this.scores.at(0))?.dtype;
    const [xs, ys] = [0, 1].map((axis) => plots.map((plot) => this.resultOf(plot[axis])));
    const thresholds = plots.map((plot) => xs[0].newTensor(plot[2], { dtype }));
    return this.arrange(xs, ys, thresholds) as [Part, Part, Part];
  }

  /** @internal The two coordinates of the points, and their thresholds. */
  protected abstract plot(curve: Curve): [number[], number[], number[]];

  private arrange(xs: Tensor[], ys: Tensor[], thresholds: Tensor[]): (Tensor | Tensor[])[] {
    if (this.task === 'binary' || this.average === 'micro') return [xs[0], ys[0], thresholds[0]];
    if (!this.average) return this.thresholds ? [stack(xs), stack(ys), thresholds[0]] : [xs, ys, thresholds];
    const [all] = cat(xs).sort();
    const mean = stack(xs.map((own, i) => interpolate(all, own, ys[i]))).mean(0);
    return [all, mean, cat(thresholds).sort(0, this.descends)[0]];
  }
}

/** The false and true positive rates at each threshold, from the highest down: `[fpr, tpr, thresholds]`. */
export class ROC<Part extends Tensor | Tensor[] = Tensor | Tensor[]> extends PlottedCurve<Part> {
  /** @internal */
  protected readonly descends = true;

  /** @internal */
  protected plot({ fps, tps, negatives, positives, thresholds }: Curve): [number[], number[], number[]] {
    return [fps.map((fp) => fp / (negatives || 1)), tps.map((tp) => tp / (positives || 1)), thresholds];
  }
}

/** {@link ROC} with `task: 'binary'`. */
export class BinaryROC extends ROC<Tensor> {
  constructor(...args: Arguments<Binary<PlottedCurveOptions>, ['thresholds', 'ignoreIndex']>) {
    super(
      forTask<PlottedCurveOptions>(new.target.name, 'binary', args, DEFAULTS, ['thresholds', 'ignoreIndex']),
    );
  }
}

/** {@link ROC} with `task: 'multiclass'`. */
export class MulticlassROC extends ROC {
  constructor(
    ...args: Arguments<
      Multiclass<PlottedCurveOptions>,
      ['numClasses', 'thresholds', 'average', 'ignoreIndex']
    >
  ) {
    super(
      forTask<PlottedCurveOptions>(new.target.name, 'multiclass', args, DEFAULTS, [
        'thresholds',
        'average',
        'ignoreIndex',
      ]),
    );
  }
}

/** {@link ROC} with `task: 'multilabel'`. */
export class MultilabelROC extends ROC {
  constructor(
    ...args: Arguments<Multilabel<PlottedCurveOptions>, ['numLabels', 'thresholds', 'ignoreIndex']>
  ) {
    super(
      forTask<PlottedCurveOptions>(new.target.name, 'multilabel', args, DEFAULTS, [
        'thresholds',
        'ignoreIndex',
      ]),
    );
  }
}

/**
 * The precision and recall at each threshold, from the lowest up: `[precision, recall, thresholds]`. A last point with
 * no threshold has precision 1 and recall 0.
 */
export class PrecisionRecallCurve<
  Part extends Tensor | Tensor[] = Tensor | Tensor[],
> extends PlottedCurve<Part> {
  /** @internal */
  protected readonly descends = false;

  /** @internal */
  protected plot({ fps, tps, positives, thresholds }: Curve): [number[], number[], number[]] {
    const rising = (values: number[]): number[] => values.slice(this.thresholds ? 0 : 1).reverse();
    // With no positives the recall is 0 / 0, which torchmetrics calls 1 on an exact curve of yes or no.
    const isAllFound = positives === 0 && !this.thresholds && this.task !== 'multiclass';
    const precisions = rising(tps.map((tp, i) => tp / (tp + fps[i])));
    const recalls = rising(tps.map((tp) => (isAllFound ? 1 : tp / positives)));
    return [[...precisions, 1], [...recalls, 0], rising(thresholds)];
  }
}

/** {@link PrecisionRecallCurve} with `task: 'binary'`. */
export class BinaryPrecisionRecallCurve extends PrecisionRecallCurve<Tensor> {
  constructor(...args: Arguments<Binary<PlottedCurveOptions>, ['thresholds', 'ignoreIndex']>) {
    super(
      forTask<PlottedCurveOptions>(new.target.name, 'binary', args, DEFAULTS, ['thresholds', 'ignoreIndex']),
    );
  }
}

/** {@link PrecisionRecallCurve} with `task: 'multiclass'`. */
export class MulticlassPrecisionRecallCurve extends PrecisionRecallCurve {
  constructor(
    ...args: Arguments<
      Multiclass<PlottedCurveOptions>,
      ['numClasses', 'thresholds', 'average', 'ignoreIndex']
    >
  ) {
    super(
      forTask<PlottedCurveOptions>(new.target.name, 'multiclass', args, DEFAULTS, [
        'thresholds',
        'average',
        'ignoreIndex',
      ]),
    );
  }
}

/** {@link PrecisionRecallCurve} with `task: 'multilabel'`. */
export class MultilabelPrecisionRecallCurve extends PrecisionRecallCurve {
  constructor(
    ...args: Arguments<Multilabel<PlottedCurveOptions>, ['numLabels', 'thresholds', 'ignoreIndex']>
  ) {
    super(
      forTask<PlottedCurveOptions>(new.target.name, 'multilabel', args, DEFAULTS, [
        'thresholds',
        'ignoreIndex',
      ]),
    );
  }
}
