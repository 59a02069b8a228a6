// Errors of real-valued predictions, relative to the size or the spread of the true values.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { warnOnce } from '../common/warn';
import { getDefaultDtype, where, zeros, type Tensor } from '../tensor';
import { Metric, type MetricOptions } from './metric';
import { MeanError } from './regression';
import { checkSameShape, shapeError } from './task';

/** What torchmetrics divides by in place of a smaller target. */
const LEAST_TARGET = 1.17e-6;
/** The sum of squares up to which torchmetrics takes a fit as perfect, or the targets as constant. */
const NEGLIGIBLE_SQUARES = 1e-4;

/** The mean of `|preds − target| / |target|`, as a fraction and not in per cent. */
export class MeanAbsolutePercentageError extends MeanError {
  static override readonly isDifferentiable: boolean = true;

  constructor(...args: Arguments<MetricOptions, []>) {
    super({ ...bindArguments<MetricOptions>(new.target.name, args, { syncOnCompute: true }), numOutputs: 1 });
  }

  protected errorOf(difference: Tensor, target: Tensor): Tensor {
    return difference.abs().div(target.double().abs().clamp(LEAST_TARGET));
  }
}

/** The options of {@link R2Score}. */
export interface R2ScoreOptions extends MetricOptions {
  /** The number of regressors, for the adjusted score. Default 0. */
  adjusted?: number;
  /** How the scores of the columns combine. Default `'uniform_average'`. */
  multioutput?: 'uniform_average' | 'raw_values' | 'variance_weighted';
}

/** The share of the targets' variance that the predictions explain. Inputs are `[N]` or `[N, outputs]`. */
export class R2Score extends Metric {
  static override readonly isDifferentiable: boolean = true;
  static override readonly fullStateUpdate: boolean = false;
  readonly adjusted: number;
  readonly multioutput: Required<R2ScoreOptions>['multioutput'];
  /** @internal The sums take the shape of a row at the first update. */
  protected sum = this.addState('sum', zeros([], { dtype: 'float64' }), 'sum');
  /** @internal */
  protected squares = this.addState('squares', this.sum, 'sum');
  /** @internal */
  protected residuals = this.addState('residuals', this.sum, 'sum');
  /** @internal */
  protected total = this.addState('total', this.sum, 'sum');
  /** @internal Whether any input was float64, which the score then is too. */
  protected isDouble = this.addState('isDouble', zeros([], { dtype: 'bool' }), 'max');

  constructor(...args: Arguments<R2ScoreOptions, ['adjusted', 'multioutput']>) {
    const call = new.target.name;
    const defaults = { adjusted: 0, multioutput: 'uniform_average', syncOnCompute: true } as const;
    const options = bindArguments<R2ScoreOptions>(call, args, defaults);
    super(options);
    this.adjusted = checkWhole(call, 'adjusted', options.adjusted);
    const ways = ['uniform_average', 'raw_values', 'variance_weighted'] as const;
    this.multioutput = checkChoice(call, 'multioutput', options.multioutput, ways);
  }

  /** Adds predictions and the true values. */
  update(preds: Tensor, target: Tensor): void {
    const call = `${this.constructor.name}.update`;
    checkSameShape(call, preds, target);
    if (preds.dim() !== 1 && preds.dim() !== 2) throw shapeError(call, preds, target, '[N] or [N, outputs]');
    if (this.updates > 0 && (preds.shape[1] ?? 1) !== this.sum.numel()) {
      throw shapeError(call, preds, target, `${this.sum.numel()} outputs, as before`);
    }
    const truth = target.double();
    this.sum = this.sum.add(truth.sum(0));
    this.squares = this.squares.add(truth.square().sum(0));
    this.residuals = this.residuals.add(truth.sub(preds).square().sum(0));
    this.total.add_(truth.size(0));
    if (preds.dtype === 'float64' || target.dtype === 'float64') this.isDouble.fill_(1);
  }

  compute(): Tensor {
    const [call, count] = [this.constructor.name, this.total.item()];
    if (count < 2) throw new RangeError(`${call}.compute: needs two or more samples, and has ${count}.`);
    const spread = this.squares.sub(this.sum.square().div(count));
    const explained = where(spread.le(NEGLIGIBLE_SQUARES), 0, this.residuals.div(spread).neg().add(1));
    let score = where(this.residuals.le(NEGLIGIBLE_SQUARES), 1, explained);
    if (this.multioutput === 'uniform_average') score = score.mean();
    if (this.multioutput === 'variance_weighted') score = score.mul(spread).sum().div(spread.sum());
    const freedom = count - this.adjusted - 1;
    if (freedom > 0)
      score = score
        .sub(1)
        .mul((count - 1) / freedom)
        .add(1);
    else
      warnOnce(
        `${call}: there are too few samples for ${this.adjusted} regressors, so the score is not adjusted.`,
      );
    return this.isDouble.item() ? score : score.to(getDefaultDtype());
  }
}
