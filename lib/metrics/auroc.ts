// The area under the ROC curve: exactly, from every score, or in constant memory from counts at fixed thresholds.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { isArray } from '../common/values';
import { warn } from '../common/warn';
import { arange, cat, linspace, searchsorted, tensor, where, zeros, zerosLike, type Tensor } from '../tensor';
import type { Metric } from './metric';
import { dimZeroCat, type MetricState } from './state';
import { areLogits, ClassificationMetric, forTask, shapeError, TASK_DEFAULTS } from './task';
import type { Binary, ClassificationOptions, Multiclass, Multilabel } from './task';

/** The options of {@link AUROC}. */
export interface AUROCOptions extends ClassificationOptions {
  /** How the areas of the classes combine. `'micro'`, which pools the labels, is for a multilabel task. */
  average?: 'micro' | 'macro' | 'weighted' | 'none' | null;
  /** The thresholds at which to count, or how many even ones. With `null` every score is kept, and the area is exact. */
  thresholds?: number | readonly number[] | null;
  /** For a binary task, the standardised area up to this false positive rate (McClish, 1989). */
  maxFpr?: number | null;
}

/** The negatives and positives at or above each threshold, from the highest down, and in all. */
interface Curve {
  fps: ArrayLike<number>;
  tps: ArrayLike<number>;
  negatives: number;
  positives: number;
}

const DEFAULTS: Required<AUROCOptions> = {
  ...TASK_DEFAULTS,
  average: 'macro',
  thresholds: null,
  maxFpr: null,
};
const MAX_THRESHOLDS = 1e6;

const numbersOf = (vector: Tensor): Float64Array => vector.cpu().double().toTypedArray() as Float64Array;

/** The curve with a point for each distinct score. A hit is 1 for a positive, 0 for a negative and -1 to ignore. */
function exactCurve(scores: Tensor, hits: Tensor): Curve {
  const [sorted, order] = scores.sort(0, true);
  const [values, labels] = [numbersOf(sorted), numbersOf(hits.indexSelect(0, order))];
  const curve = { fps: [0], tps: [0], negatives: 0, positives: 0 };
  labels.forEach((label, i) => {
    if (label === 1) curve.positives++;
    else if (label === 0) curve.negatives++;
    if (values[i] === values[i + 1]) return;
    curve.fps.push(curve.negatives);
    curve.tps.push(curve.positives);
  });
  return curve;
}

/** The curve of `bins`, `[2, T + 1]`: the negatives and positives that reach exactly 0, 1, … T thresholds. */
function binnedCurve(bins: Tensor): Curve {
  const [fps, tps] = bins.flip([1]).cumsum(1).unbind(0).map(numbersOf);
  const last = fps.length - 1;
  return {
    fps: fps.subarray(0, last),
    tps: tps.subarray(0, last),
    negatives: fps[last],
    positives: tps[last],
  };
}

function areaUnder({ fps, tps, negatives, positives }: Curve, maxFpr: number): number {
  if (negatives === 0 || positives === 0) return 0;
  const limit = maxFpr * negatives;
  let area = 0;
  for (let i = 1; i < fps.length && fps[i - 1] < limit; i++) {
    const width = Math.min(fps[i], limit) - fps[i - 1];
    if (width > 0) area += width * (tps[i - 1] + ((tps[i] - tps[i - 1]) * width) / (fps[i] - fps[i - 1]) / 2);
  }
  area /= negatives * positives;
  const chance = maxFpr ** 2 / 2;
  return maxFpr === 1 ? area : (1 + (area - chance) / (maxFpr - chance)) / 2;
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

function thresholdsOf(call: string, thresholds: number | readonly number[]): Tensor {
  if (!isArray(thresholds)) {
    return linspace(0, 1, checkWhole(call, 'thresholds', thresholds, 2, MAX_THRESHOLDS), {
      dtype: 'float32',
    });
  }
  return tensor(
    Float32Array.from(thresholds, (value) => checkRange(call, 'a threshold', value, 0, 1)).sort(),
  );
}

/** The chance that a positive sample scores above a negative one. Each class is taken against the rest. */
export class AUROC extends ClassificationMetric {
  readonly average: 'micro' | 'macro' | 'weighted' | 'none';
  readonly thresholds: Tensor | null;
  readonly maxFpr: number;
  protected scores = this.addState('scores', [], 'cat');
  protected hits = this.addState('hits', [], 'cat');
  protected bins: Tensor;
  /** The samples of a checkpoint of format 1, which holds probabilities also where the inputs were logits. */
  private restoredProbabilities = this.addState('restoredProbabilities', [], 'cat');
  private restoredHits = this.addState('restoredHits', [], 'cat');
  private warned = false;

  constructor(...args: Arguments<AUROCOptions, ['task']>) {
    const call = new.target.name;
    const options = bindArguments<AUROCOptions>(call, args, DEFAULTS);
    super(options);
    const averages = [
      'macro',
      'weighted',
      'none',
      ...(this.task === 'multiclass' ? [] : ['micro' as const]),
    ] as const;
    this.average = checkChoice(call, 'average', options.average ?? 'none', averages);
    this.thresholds = options.thresholds === null ? null : thresholdsOf(call, options.thresholds).keep();
    this.maxFpr = checkRange(
      call,
      'maxFpr',
      options.maxFpr ?? 1,
      this.task === 'binary' ? Number.MIN_VALUE : 1,
      1,
    );
    const shape = [this.width, 2, (this.thresholds?.numel() ?? 0) + 1];
    this.bins = this.addState('bins', zeros(shape, { dtype: 'int64' }), 'sum');
    if (this.thresholds) this.addLogitCorrection(shape);
  }

  /** Adds scores (probabilities or logits) and their true labels. */
  update(preds: Tensor, target: Tensor): void {
    const rows = this.rowsOf(preds, target);
    if (!preds.isFloatingPoint() || rows.preds.dim() === 1) {
      throw shapeError(
        `${this.constructor.name}.update`,
        preds,
        target,
        'a floating-point score for each class',
      );
    }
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

  compute(): Tensor {
    const curves = this.curves();
    if (curves.some(({ negatives, positives }) => negatives === 0 || positives === 0) && !this.warned) {
      this.warned = true;
      warn(
        `${this.constructor.name}: a class has no positive or no negative samples, so its area counts as 0.`,
      );
    }
    const areas = curves.map((curve) => areaUnder(curve, this.maxFpr));
    const weights = curves.map(({ positives }) => (this.average === 'weighted' ? positives : 1));
    const total = weights.reduce((sum, weight) => sum + weight, 0) || 1;
    const mean = areas.reduce((sum, area, i) => sum + (area * weights[i]) / total, 0);
    const each = this.average === 'none' && this.task !== 'binary';
    return tensor(each ? areas : mean, { dtype: 'float32', device: this.device });
  }

  /** @internal */
  override mergeState(other: Metric | MetricState): void {
    const { values } = (other ?? {}) as Partial<MetricState>;
    if (!values?.scores || values.restoredHits) return super.mergeState(other);
    const restored = {
      restoredProbabilities: values.scores,
      restoredHits: values.hits,
      scores: [],
      hits: [],
    };
    super.mergeState({ ...(other as MetricState), values: { ...values, ...restored } });
  }

  /** @internal */
  protected override isOptionalState(name: string): boolean {
    return name.startsWith('restored') || super.isOptionalState(name);
  }

  /** Every sample's scores on one scale, the restored ones first. */
  private rankedScores(): Tensor {
    if (this.scores.length === 0) return dimZeroCat(this.restoredProbabilities);
    const scores = dimZeroCat(this.scores);
    if (!areLogits(scores).item()) return cat([...this.restoredProbabilities, scores]);
    // A sigmoid keeps the order of scores, so only the logits of a softmax need converting.
    const logOdds = this.task === 'multiclass' ? logOddsOf(scores) : scores;
    return cat([...this.restoredProbabilities.map((each) => each.double().logit()), logOdds]);
  }

  private curves(): Curve[] {
    const pooled = this.average === 'micro';
    const allHits = [...this.restoredHits, ...this.hits];
    if (this.thresholds || allHits.length === 0) {
      const bins = this.thresholds ? this.bins.add(this.correctionForLogits()) : this.bins;
      return (pooled ? [bins.sum(0)] : bins.unbind(0)).map(binnedCurve);
    }
    const columnsOf = (rows: Tensor): Tensor[] => (pooled ? [rows.reshape(-1)] : rows.unbind(1));
    const hits = columnsOf(dimZeroCat(allHits));
    return columnsOf(this.rankedScores()).map((column, i) => exactCurve(column, hits[i]));
  }
}

/** {@link AUROC} with `task: 'binary'`. */
export class BinaryAUROC extends AUROC {
  constructor(...args: Arguments<Binary<AUROCOptions>, []>) {
    super(forTask<AUROCOptions>(new.target.name, 'binary', args, DEFAULTS));
  }
}

/** {@link AUROC} with `task: 'multiclass'`. */
export class MulticlassAUROC extends AUROC {
  constructor(...args: Arguments<Multiclass<AUROCOptions>, ['numClasses']>) {
    super(forTask<AUROCOptions>(new.target.name, 'multiclass', args, DEFAULTS));
  }
}

/** {@link AUROC} with `task: 'multilabel'`. */
export class MultilabelAUROC extends AUROC {
  constructor(...args: Arguments<Multilabel<AUROCOptions>, ['numLabels']>) {
    super(forTask<AUROCOptions>(new.target.name, 'multilabel', args, DEFAULTS));
  }
}
