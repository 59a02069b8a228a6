// Metrics that are a ratio of true and false positives and negatives: the counting, and the averaging over classes.
import { checkChoice } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { onesLike, where, zeros, zerosLike, type Tensor } from '../tensor';
import { ClassificationMetric, shapeError, TASK_DEFAULTS, type Rows, type ThresholdOptions } from './task';

/** The options of accuracy, precision, recall, specificity and F1. */
export interface CountOptions extends ThresholdOptions {
  /**
   * `'micro'` pools all classes' counts, `'macro'` averages their scores, `'weighted'` does so by their frequency,
   * and `'none'` or `null` gives a score for each. The default is `'micro'` with `task`, and `'macro'` in the
   * `Multiclass…` and `Multilabel…` forms.
   */
  average?: 'micro' | 'macro' | 'weighted' | 'none' | null;
  /** A multiclass sample is right if its class is among this many highest scores. */
  topK?: number;
  /** The score where it would be 0 / 0. */
  zeroDivision?: 0 | 1;
}

/** The defaults of {@link CountOptions}. */
export const COUNT_DEFAULTS: Required<CountOptions> = {
  ...TASK_DEFAULTS,
  threshold: 0.5,
  average: 'micro',
  topK: 1,
  zeroDivision: 0,
};

/** True and false positives and negatives, for each class or pooled. */
export type Counts = Record<'tp' | 'fp' | 'tn' | 'fn', Tensor>;

/** `numerator / denominator` in float32, and `otherwise` where the denominator is 0. */
export function ratio(numerator: Tensor, denominator: Tensor, otherwise = 0): Tensor {
  return numerator.float().div(denominator.float()).maskedFill_(denominator.eq(0), otherwise);
}

/** A metric that {@link fraction} defines from the four counts. */
export abstract class CountMetric extends ClassificationMetric {
  readonly threshold: number;
  readonly average: Required<CountOptions>['average'];
  readonly topK: number;
  readonly zeroDivision: number;
  tp = this.addState('tp', zeros([this.width], { dtype: 'int64' }), 'sum');
  fp = this.addState('fp', this.tp, 'sum');
  tn = this.addState('tn', this.tp, 'sum');
  fn = this.addState('fn', this.tp, 'sum');

  constructor(options: Required<CountOptions>) {
    super(options);
    const call = new.target.name;
    this.threshold = options.threshold;
    this.average = checkChoice(call, 'average', options.average ?? 'none', [
      'micro',
      'macro',
      'weighted',
      'none',
    ]);
    this.topK = checkWhole(call, 'topK', options.topK, 1, this.task === 'multiclass' ? this.width : 1);
    this.zeroDivision = checkRange(call, 'zeroDivision', options.zeroDivision, 0, 1);
    if (this.task !== 'multiclass') this.addLogitCorrection([2, this.width]);
  }

  /** Adds predictions (probabilities, logits or labels) and their true labels. */
  update(preds: Tensor, target: Tensor): void {
    const rows = this.rowsOf(preds, target);
    if (this.topK > 1 && rows.preds.dim() === 1) {
      throw shapeError(
        `${this.constructor.name}.update`,
        preds,
        target,
        `scores [N, ${this.width}, …] for topK`,
      );
    }
    const { tp, predicted, actual, total } =
      this.task === 'multiclass' ? this.byClass(rows) : this.byLabel(rows);
    const fp = predicted.sub(tp);
    this.tp.add_(tp);
    this.fp.add_(fp);
    this.fn.add_(actual.sub(tp));
    this.tn.add_(total.sub(actual).sub(fp));
  }

  compute(): Tensor {
    const { tp, fp, tn, fn } = this.finalCounts();
    const score = (counts: Counts): Tensor => ratio(...this.fraction(counts), this.zeroDivision);
    if (this.task === 'binary' || this.average === 'micro') {
      return score({ tp: tp.sum(), fp: fp.sum(), tn: tn.sum(), fn: fn.sum() });
    }
    const scores = score({ tp, fp, tn, fn });
    if (this.average === 'none') return scores;
    const weights =
      this.average === 'weighted' ? tp.add(fn) : this.task === 'multilabel' ? onesLike(tp) : this.present();
    return ratio(scores.mul(weights), weights.sum()).sum();
  }

  /** The numerator and denominator of the score. */
  protected abstract fraction(counts: Counts): [Tensor, Tensor];

  /** Which classes a macro average covers: those that occurred or, without `topK`, were predicted. */
  protected present(): Tensor {
    const actual = this.tp.add(this.fn);
    return (this.topK > 1 ? actual : actual.add(this.fp)).gt(0);
  }

  private finalCounts(): Counts {
    if (this.task === 'multiclass') return this;
    const [fp, tp] = this.correctionForLogits().unbind(0);
    return { tp: this.tp.add(tp), fp: this.fp.add(fp), tn: this.tn.sub(fp), fn: this.fn.sub(tp) };
  }

  private byClass(rows: Rows): Record<'tp' | 'predicted' | 'actual' | 'total', Tensor> {
    const { preds, target, counts } = rows;
    let decisions = this.decisionsOf(rows, this.threshold);
    if (this.topK > 1)
      decisions = where(preds.topk(this.topK, 1)[1].eq(target.unsqueeze(1)).any(1), target, decisions);
    const [none, ones] = [zerosLike(this.tp), counts.long()];
    const tally = (classes: Tensor, amounts: Tensor): Tensor => none.scatterAdd(0, classes, amounts);
    return {
      tp: tally(target, ones.mul(decisions.eq(target))),
      predicted: tally(decisions, ones),
      actual: tally(target, ones),
      total: ones.sum(),
    };
  }

  private byLabel(rows: Rows): Record<'tp' | 'predicted' | 'actual' | 'total', Tensor> {
    const { target, counts } = rows;
    const decisions = this.decisionsOf(rows, this.threshold);
    this.noteDecisionsAsLogits(rows, decisions, this.threshold);
    return {
      tp: decisions.mul(target).sum(0),
      predicted: decisions.sum(0),
      actual: target.sum(0),
      total: counts.sum(0),
    };
  }
}
