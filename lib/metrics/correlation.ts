// Correlations between predictions and true values.
import { bindArguments, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { cat, getDefaultDtype, searchsorted, stack, type Tensor } from '../tensor';
import { Metric, type MetricOptions } from './metric';
import { dimZeroCat } from './state';
import { checkSameShape, shapeError } from './task';

/** The options of {@link PearsonCorrCoef} and {@link SpearmanCorrCoef}. */
export interface CorrelationOptions extends MetricOptions {
  /** With more than one, the inputs are `[N, numOutputs]` and each column has its own coefficient. Default 1. */
  numOutputs?: number;
}

/**
 * Summarises groups of samples as one, `[1, 6, outputs]`. A summary holds the count, the two means, the two sums of
 * squared deviations and the sum of their products. Unlike raw sums, these lose nothing to a large common offset.
 */
function pooled(summaries: Tensor): Tensor {
  const [counts, xs, ys, xx, yy, xy] = summaries.unbind(1);
  const count = counts.sum(0);
  const [x, y] = [xs, ys].map((means) => means.mul(counts).sum(0).div(count.clamp(1)));
  const [dx, dy] = [xs.sub(x), ys.sub(y)];
  const around = (within: Tensor, a: Tensor, b: Tensor): Tensor => within.add(a.mul(b).mul(counts)).sum(0);
  return stack([count, x, y, around(xx, dx, dx), around(yy, dy, dy), around(xy, dx, dy)]).unsqueeze(0);
}

/** A summary for each sample of `pairs`, `[N, 2, outputs]`. */
function summariesOf(pairs: Tensor): Tensor {
  const [count, , outputs] = pairs.shape;
  return cat([pairs.newOnes([count, 1, outputs]), pairs, pairs.newZeros([count, 3, outputs])], 1);
}

abstract class Correlation extends Metric {
  readonly numOutputs: number;

  constructor(...args: Arguments<CorrelationOptions, ['numOutputs']>) {
    const call = new.target.name;
    const options = bindArguments<CorrelationOptions>(call, args, { numOutputs: 1, syncOnCompute: true });
    super(options);
    this.numOutputs = checkWhole(call, 'numOutputs', options.numOutputs, 1);
  }

  /** @internal The inputs side by side, `[N, 2, numOutputs]`, in float64. */
  protected pairsOf(preds: Tensor, target: Tensor): Tensor {
    const [call, { numOutputs }] = [`${this.constructor.name}.update`, this];
    checkSameShape(call, preds, target);
    if (preds.dim() > 2 || (preds.shape[1] ?? 1) !== numOutputs) {
      throw shapeError(call, preds, target, `[N, ${numOutputs}], as numOutputs says`);
    }
    return stack(
      [preds, target].map((values) => values.double().reshape(-1, numOutputs)),
      1,
    );
  }

  /** @internal The coefficient of `summaries`. `eps` is added to the product of the standard deviations. */
  protected coefficientOf(summaries: Tensor, eps = 0): Tensor {
    const [count, , , xx, yy, xy] = pooled(summaries).squeeze(0).unbind(0);
    return xy
      .div(xx.mul(yy).sqrt().add(count.mul(eps)))
      .clamp(-1, 1)
      .squeeze()
      .to(getDefaultDtype());
  }
}

/** The linear correlation, from −1 to 1, in constant memory. It is NaN if either side is constant. */
export class PearsonCorrCoef extends Correlation {
  static override readonly isDifferentiable: boolean = true;
  /** @internal */
  protected summaries = this.addState('summaries', [], 'cat');

  /** Adds predictions and the true values. */
  update(preds: Tensor, target: Tensor): void {
    this.summaries = [pooled(cat([...this.summaries, summariesOf(this.pairsOf(preds, target))]))];
  }

  compute(): Tensor {
    return this.coefficientOf(dimZeroCat(this.summaries));
  }
}

/** The correlation of the ranks, from −1 to 1. Ties share their mean rank, and a NaN makes it NaN. It keeps every sample. */
export class SpearmanCorrCoef extends Correlation {
  static override readonly fullStateUpdate: boolean = false;
  /** @internal */
  protected pairs = this.addState('pairs', [], 'cat');

  /** Adds predictions and the true values. */
  update(preds: Tensor, target: Tensor): void {
    this.pairs.push(this.pairsOf(preds, target));
  }

  compute(): Tensor {
    const values = dimZeroCat(this.pairs).movedim(0, -1).contiguous();
    const [sorted] = values.sort(-1);
    const ranks = searchsorted(sorted, values)
      .add(searchsorted(sorted, values, { right: true }))
      .double()
      .div(2)
      .maskedFill(values.isnan(), NaN);
    return this.coefficientOf(summariesOf(ranks.movedim(-1, 0)), 1e-6);
  }
}
