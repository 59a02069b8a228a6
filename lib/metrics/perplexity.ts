// How surprised a language model is by a text.
import { bindArguments, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { zeros, type Tensor } from '../tensor';
import { Metric, type MetricOptions } from './metric';
import { meanOf } from './regression';
import { checkLabels, checkTensors, shapeError } from './task';

/** The options of {@link Perplexity}. */
export interface PerplexityOptions extends MetricOptions {
  /** A target, such as padding, whose tokens do not count. */
  ignoreIndex?: number | null;
}

/** The exponential of the mean cross-entropy of a token. */
export class Perplexity extends Metric {
  static override readonly fullStateUpdate: boolean = false;
  readonly ignoreIndex: number | null;
  protected surprise = this.addState('surprise', zeros([], { dtype: 'float64' }), 'sum');
  protected count = this.addState('count', zeros([], { dtype: 'int64' }), 'sum');

  constructor(...args: Arguments<PerplexityOptions, ['ignoreIndex']>) {
    const call = new.target.name;
    const options = bindArguments<PerplexityOptions>(call, args, { ignoreIndex: null, syncOnCompute: true });
    super(options);
    this.ignoreIndex =
      options.ignoreIndex === null ? null : checkWhole(call, 'ignoreIndex', options.ignoreIndex, -Infinity);
  }

  /** Adds logits `[batch, length, vocabulary]` and the true tokens `[batch, length]`. */
  update(preds: Tensor, target: Tensor): void {
    const call = `${this.constructor.name}.update`;
    checkTensors(call, preds, target);
    if (
      preds.dim() < 2 ||
      !preds.isFloatingPoint() ||
      preds.shape.slice(0, -1).join() !== target.shape.join()
    ) {
      throw shapeError(call, preds, target, 'logits [batch, length, vocabulary] and tokens [batch, length]');
    }
    const ignored = target.eq(this.ignoreIndex ?? NaN);
    const tokens = target.maskedFill(ignored, 0);
    checkLabels(call, 'target', tokens, preds.size(-1));
    const logits = preds.dtype === 'float64' ? preds : preds.float();
    const surprise = logits.logsumexp([-1]).sub(logits.gather(-1, tokens.long().unsqueeze(-1)).squeeze(-1));
    this.surprise.add_(surprise.maskedFill(ignored, 0).double().sum());
    this.count.add_(ignored.logicalNot().sum());
  }

  compute(): Tensor {
    return meanOf(this.surprise, this.count).exp();
  }
}
