// Metrics that sweep a threshold over scores: exactly, from every score, or in constant memory at fixed thresholds.
import { checkChoice } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { isArray } from '../common/values';
import { arange, getDefaultDtype, linspace, searchsorted, tensor, where, zeros, zerosLike } from '../tensor';
import { Tensor } from '../tensor';
import { dimZeroCat } from './state';
import { areLogits, ClassificationMetric, TASK_DEFAULTS, type ClassificationOptions } from './task';

/** The options of the metrics that sweep a threshold. */
export interface CurveOptions extends ClassificationOptions {
  /** The thresholds at which to count, or how many even ones. With `null` every score is kept, and the result is exact. */
  thresholds?: number | readonly number[] | Tensor | null;
}

/** The defaults of {@link CurveOptions}. */
export const CURVE_DEFAULTS: Required<CurveOptions> = { ...TASK_DEFAULTS, thresholds: null };

/** @internal The negatives and positives at or above each threshold, from the highest down, and in all. */
export interface Curve {
  /** As probabilities. An exact curve starts with a point that no score reaches, which is given as 1. */
  thresholds: number[];
  fps: number[];
  tps: number[];
  negatives: number;
  positives: number;
}

/** @internal Every sample so far, with a column for each class. A hit is 1 for a positive, 0 for a negative and -1 to ignore. */
export interface Samples {
  scores: Tensor;
  hits: Tensor;
  areLogOdds: boolean;
}

const MAX_THRESHOLDS = 1e6;

/** The elements of a tensor, in order. */
export function numbersOf(values: Tensor): Float64Array {
  return values.cpu().double().toTypedArray() as Float64Array;
}

/** The curve with a point for each distinct score. */
function exactCurve(scores: Tensor, hits: Tensor, areLogOdds: boolean): Curve {
  const [sorted, order] = scores.sort(0, true);
  const [values, labels] = [numbersOf(sorted), numbersOf(hits.indexSelect(0, order))];
  const curve = { thresholds: [1], fps: [0], tps: [0], negatives: 0, positives: 0 };
  labels.forEach((label, i) => {
    if (label === 1) curve.positives++;
    else if (label === 0) curve.negatives++;
    const hasMoved = curve.negatives !== curve.fps.at(-1) || curve.positives !== curve.tps.at(-1);
    if (values[i] === values[i + 1] || !hasMoved) return;
    curve.thresholds.push(areLogOdds ? 1 / (1 + Math.exp(-values[i])) : values[i]);
    curve.fps.push(curve.negatives);
    curve.tps.push(curve.positives);
  });
  return curve;
}

/** The curve of `bins`, `[2, T + 1]`: the negatives and positives that reach exactly 0, 1, … T thresholds. */
function binnedCurve(bins: Tensor, thresholds: number[]): Curve {
  const [fps, tps] = bins
    .flip([1])
    .cumsum(1)
    .unbind(0)
    .map((counts) => [...numbersOf(counts)]);
  return { negatives: fps.pop()!, positives: tps.pop()!, thresholds, fps, tps };
}

/**
 * For each class of the logits `[N, C]`, the log of its odds against the rest. That ranks samples as the softmax
 * does, but never rounds to 0 or 1, where samples would tie.
 */
function logOddsOf(logits: Tensor): Tensor {
  const [largest, top] = logits.double().max(1, true);
  const shifted = logits.double().sub(largest);
  const isTop = arange(logits.size(1), { device: logits.device }).eq(top);
  const terms = shifted.exp();
  const restOfTop = shifted.maskedFill(isTop, -Infinity).logsumexp(1, true);
  return shifted.sub(where(isTop, restOfTop, terms.sum(1, true).sub(terms).log()));
}

function thresholdsOf(call: string, given: number | readonly number[] | Tensor): Tensor {
  const thresholds = given instanceof Tensor ? [...numbersOf(given)] : given;
  if (!isArray(thresholds))
    return linspace(0, 1, checkWhole(call, 'thresholds', thresholds, 2, MAX_THRESHOLDS));
  return tensor(
    thresholds.map((value) => checkRange(call, 'a threshold', value, 0, 1)).sort((a, b) => a - b),
  );
}

type Average = 'micro' | 'macro' | 'weighted' | 'none';

/** A metric of the curves of the classes, each taken against the rest. */
export abstract class CurveMetric<Result = Tensor> extends ClassificationMetric<Result> {
  readonly thresholds: Tensor | null;
  protected scores = this.addState('scores', [], 'cat');
  protected hits = this.addState('hits', [], 'cat');
  protected bins: Tensor;

  constructor(options: Required<CurveOptions>) {
    super(options);
    const { thresholds } = options;
    this.thresholds = thresholds === null ? null : thresholdsOf(new.target.name, thresholds).keep();
    const shape = [this.width, 2, (this.thresholds?.numel() ?? 0) + 1];
    this.bins = this.addState('bins', zeros(shape, { dtype: 'int64' }), 'sum');
    if (this.thresholds) this.addLogitCorrection(shape);
  }

  /** Adds scores (probabilities or logits) and their true labels. */
  update(preds: Tensor, target: Tensor): void {
    const rows = this.scoredRowsOf(preds, target);
    const columns = arange(this.width, { device: preds.device });
    const multiclass = this.task === 'multiclass';
    const hits = multiclass ? rows.target.unsqueeze(1).eq(columns).long() : rows.target;
    const counts = multiclass ? rows.counts.unsqueeze(1).expandAs(hits) : rows.counts;
    const ignored = counts.logicalNot();
    const scores = this.task === 'multilabel' ? rows.preds.clone() : rows.preds.maskedFill(ignored, 0);
    if (!this.thresholds) {
      this.scores.push(scores);
      this.hits.push(hits.to('int8').maskedFill_(ignored, -1));
      return;
    }
    const thresholds = this.thresholds.to(scores.device).double();
    const firstCells = columns.mul(2).add(hits).mul(this.bins.size(2));
    const binned = (values: Tensor, limits: Tensor): Tensor => {
      const cells = firstCells.add(searchsorted(limits, values.contiguous(), { right: true }));
      const bins = zerosLike(this.bins);
      bins.view(-1).scatterAdd_(0, cells.reshape(-1), counts.long().reshape(-1));
      return bins;
    };
    const asLogits = binned(multiclass ? logOddsOf(scores) : scores.double(), thresholds.logit());
    const counted = where(areLogits(scores), asLogits, binned(scores.double(), thresholds));
    this.bins.add_(counted);
    this.noteLogitCorrection(scores, asLogits.sub(counted));
  }

  /** @internal The curve of each class, or the one of all of them `pooled`. */
  protected curves(pooled: boolean): Curve[] {
    const samples = this.samples();
    if (!samples) {
      const bins = this.thresholds ? this.bins.add(this.correctionForLogits()) : this.bins;
      const thresholds = this.thresholds ? [...numbersOf(this.thresholds)].reverse() : [];
      return (pooled ? [bins.sum(0)] : bins.unbind(0)).map((each) => binnedCurve(each, thresholds));
    }
    const columnsOf = (rows: Tensor): Tensor[] => (pooled ? [rows.reshape(-1)] : rows.unbind(1));
    const hits = columnsOf(samples.hits);
    return columnsOf(samples.scores).map((column, i) => exactCurve(column, hits[i], samples.areLogOdds));
  }

  /** @internal The samples that have been kept, if there are any. */
  protected samples(): Samples | null {
    if (this.scores.length === 0) return null;
    const [scores, hits] = [dimZeroCat(this.scores), dimZeroCat(this.hits)];
    const areLogOdds = Boolean(areLogits(scores).item());
    // The logits of a sigmoid are log-odds already, so only those of a softmax need converting.
    return {
      scores: areLogOdds && this.task === 'multiclass' ? logOddsOf(scores) : scores,
      hits,
      areLogOdds,
    };
  }

  /** @internal Returns the option `average` of a metric that gives one number for a curve. */
  protected checkAverage(average: Average | null): Average {
    const choices: Average[] = ['macro', 'weighted', 'none'];
    if (this.task !== 'multiclass') choices.push('micro');
    return checkChoice(this.constructor.name, 'average', average ?? 'none', choices);
  }

  /** @internal The `score` of each curve, or their average. A score of NaN takes no part in an average. */
  protected averaged(curves: Curve[], score: (curve: Curve) => number, average: Average): Tensor {
    const scores = curves.map(score);
    if (average === 'none' && this.task !== 'binary') return this.resultOf(scores);
    const weights = curves.map(({ positives }, i) =>
      Number.isNaN(scores[i]) ? 0 : average === 'weighted' ? positives : 1,
    );
    const total = weights.reduce((sum, weight) => sum + weight, 0) || 1;
    return this.resultOf(
      weights.reduce((sum, weight, i) => sum + (weight && (scores[i] * weight) / total), 0),
    );
  }

  /** @internal `values` in torchmetrics' dtype: the default one if they are exact, and float32 if they are binned. */
  protected resultOf(values: number | number[]): Tensor {
    return tensor(values, { dtype: this.thresholds ? 'float32' : getDefaultDtype(), device: this.device });
  }
}
