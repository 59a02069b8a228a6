// How far a model's confidence is from how often it is right.
import { checkChoice, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { bucketize, getDefaultDtype, linspace, stack, where, zeros, type Tensor } from '../tensor';
import { areLogits, bindInOrder, ClassificationMetric, forTask, TASK_DEFAULTS } from './task';
import type { Binary, ClassificationOptions, Multiclass, Rows } from './task';

/** The options of {@link CalibrationError}. */
export interface CalibrationErrorOptions extends ClassificationOptions {
  /** How many even bins the confidences are sorted into. Default 15. */
  nBins?: number;
  /** How the bins' gaps combine: by their mean, the root of their mean square, or the largest. Default `'l1'`. */
  norm?: 'l1' | 'l2' | 'max';
}

const DEFAULTS: Required<CalibrationErrorOptions> = { ...TASK_DEFAULTS, nBins: 15, norm: 'l1' };
const MAX_BINS = 1e6;

/** The gap between confidence and accuracy, over bins of confidence. It takes constant memory, and has no multilabel form. */
export class CalibrationError extends ClassificationMetric {
  readonly nBins: number;
  readonly norm: 'l1' | 'l2' | 'max';
  /**
   * @internal `[2, 2, nBins + 1]`: with the scores read as probabilities and as logits, each bin's number of samples and its sum
   * of confidence less accuracy. A confidence of exactly 1 has a bin of its own, as in torchmetrics.
   */
  protected bins: Tensor;
  /** @internal */
  protected hasLogits = this.addState('hasLogits', zeros([], { dtype: 'bool' }), 'max');

  constructor(
    ...args: Arguments<CalibrationErrorOptions, ['task', 'nBins', 'norm', 'numClasses', 'ignoreIndex']>
  ) {
    const call = new.target.name;
    const options = bindInOrder<CalibrationErrorOptions>(call, args, DEFAULTS, [
      'task',
      'nBins',
      'norm',
      'numClasses',
      'ignoreIndex',
    ]);
    super(options);
    this.refuseMultilabel();
    this.nBins = checkWhole(call, 'nBins', options.nBins, 1, MAX_BINS);
    this.norm = checkChoice(call, 'norm', options.norm, ['l1', 'l2', 'max']);
    this.bins = this.addState('bins', zeros([2, 2, this.nBins + 1], { dtype: 'float64' }), 'sum');
  }

  /** Adds scores (probabilities or logits) and their true labels. */
  update(preds: Tensor, target: Tensor): void {
    const rows = this.scoredRowsOf(preds, target);
    const scores = rows.preds.maskedFill(rows.counts.reshape(-1, 1).logicalNot(), 0);
    const precise = scores.dtype === 'float64' ? scores : scores.float();
    const normalised = this.task === 'binary' ? precise.sigmoid() : precise.softmax(1);
    this.bins.add_(stack([this.binned(precise, rows), this.binned(normalised, rows)]));
    this.hasLogits.logicalOr_(areLogits(scores));
  }

  compute(): Tensor {
    const [counts, excess] = where(this.hasLogits, this.bins.select(0, 1), this.bins.select(0, 0)).unbind(0);
    const [gaps, shares] = [excess.abs().div(counts.clamp(1)), counts.div(counts.sum())];
    if (this.norm === 'max') return gaps.max().to(getDefaultDtype());
    return (this.norm === 'l1' ? gaps.dot(shares) : gaps.square().dot(shares).sqrt()).to(getDefaultDtype());
  }

  private binned(probabilities: Tensor, { target, counts }: Rows): Tensor {
    const [confidence, choice] = probabilities.max(1);
    const right = (this.task === 'binary' ? target : choice.eq(target)).reshape(-1).double();
    const edges = linspace(0, 1, this.nBins + 1, { dtype: confidence.dtype, device: confidence.device });
    const cells = bucketize(confidence, edges, { right: true }).sub(1).clamp(0);
    const weights = counts.reshape(-1).double();
    const amounts = stack([weights, confidence.double().sub(right).mul(weights)]);
    return amounts.newZeros([2, this.nBins + 1]).indexAdd_(1, cells, amounts);
  }
}

/** {@link CalibrationError} with `task: 'binary'`. */
export class BinaryCalibrationError extends CalibrationError {
  constructor(...args: Arguments<Binary<CalibrationErrorOptions>, ['nBins', 'norm', 'ignoreIndex']>) {
    super(
      forTask<CalibrationErrorOptions>(new.target.name, 'binary', args, DEFAULTS, [
        'nBins',
        'norm',
        'ignoreIndex',
      ]),
    );
  }
}

/** {@link CalibrationError} with `task: 'multiclass'`. */
export class MulticlassCalibrationError extends CalibrationError {
  constructor(
    ...args: Arguments<Multiclass<CalibrationErrorOptions>, ['numClasses', 'nBins', 'norm', 'ignoreIndex']>
  ) {
    super(
      forTask<CalibrationErrorOptions>(new.target.name, 'multiclass', args, DEFAULTS, [
        'nBins',
        'norm',
        'ignoreIndex',
      ]),
    );
  }
}
