// Agreement between predicted and true classes, beyond what chance would give.
import { checkChoice, type Arguments } from '../common/arguments';
import { arange, finfo, where, type Tensor } from '../tensor';
import { ConfusionMetric } from './confusion-matrix';
import { bindInOrder, forTask, TASK_DEFAULTS } from './task';
import type { Binary, Multiclass, Multilabel, ThresholdOptions } from './task';

const DEFAULTS: Required<ThresholdOptions> = { ...TASK_DEFAULTS, threshold: 0.5 };

/** The coefficient of a two-by-two table with an empty row or column, where it is 0 / 0 (Chicco and Jurman, 2020). */
function limitOf(counts: Tensor): Tensor {
  const { eps } = finfo('float32');
  const [right, wrong] = [counts.trace(), counts.sum().sub(counts.trace())];
  const margins = counts.sum(0).add(eps).prod().mul(counts.sum(1).add(eps).prod());
  const limit = right.sub(wrong).mul(Math.sqrt(eps)).div(margins.sqrt());
  return where(right.mul(wrong).eq(0), right.sub(wrong).sign(), limit);
}

/** The correlation between predicted and true classes, from −1 to 1. The labels of a multilabel task are pooled. */
export class MatthewsCorrCoef extends ConfusionMetric {
  constructor(
    ...args: Arguments<ThresholdOptions, ['task', 'threshold', 'numClasses', 'numLabels', 'ignoreIndex']>
  ) {
    super(
      bindInOrder<ThresholdOptions>(new.target.name, args, DEFAULTS, [
        'task',
        'threshold',
        'numClasses',
        'numLabels',
        'ignoreIndex',
      ]),
    );
  }

  compute(): Tensor {
    const counts = (this.task === 'multilabel' ? this.counts().sum(0) : this.counts()).double();
    const [actual, predicted, total] = [counts.sum(1), counts.sum(0), counts.sum()];
    const spread = (margin: Tensor): Tensor => total.square().sub(margin.dot(margin));
    const scale = spread(actual).mul(spread(predicted)).sqrt();
    const coefficient = counts.trace().mul(total).sub(actual.dot(predicted)).div(scale);
    return where(scale.eq(0), counts.size(0) === 2 ? limitOf(counts) : scale, coefficient).float();
  }
}

/** {@link MatthewsCorrCoef} with `task: 'binary'`. */
export class BinaryMatthewsCorrCoef extends MatthewsCorrCoef {
  constructor(...args: Arguments<Binary<ThresholdOptions>, ['threshold', 'ignoreIndex']>) {
    super(forTask<ThresholdOptions>(new.target.name, 'binary', args, DEFAULTS, ['threshold', 'ignoreIndex']));
  }
}

/** {@link MatthewsCorrCoef} with `task: 'multiclass'`. */
export class MulticlassMatthewsCorrCoef extends MatthewsCorrCoef {
  constructor(...args: Arguments<Multiclass<ThresholdOptions>, ['numClasses', 'ignoreIndex']>) {
    super(forTask<ThresholdOptions>(new.target.name, 'multiclass', args, DEFAULTS, ['ignoreIndex']));
  }
}

/** {@link MatthewsCorrCoef} with `task: 'multilabel'`. */
export class MultilabelMatthewsCorrCoef extends MatthewsCorrCoef {
  constructor(...args: Arguments<Multilabel<ThresholdOptions>, ['numLabels', 'threshold', 'ignoreIndex']>) {
    super(
      forTask<ThresholdOptions>(new.target.name, 'multilabel', args, DEFAULTS, ['threshold', 'ignoreIndex']),
    );
  }
}

/** The options of {@link CohenKappa}. */
export interface CohenKappaOptions extends ThresholdOptions {
  /** For ordered classes: a mistake costs the distance between the two, or its square. */
  weights?: 'linear' | 'quadratic' | 'none' | null;
}

const KAPPA_DEFAULTS: Required<CohenKappaOptions> = { ...DEFAULTS, weights: null };

/** One minus the ratio of the mistakes to those that chance would make. It has no multilabel form. */
export class CohenKappa extends ConfusionMetric {
  readonly weights: 'linear' | 'quadratic' | 'none';

  constructor(
    ...args: Arguments<CohenKappaOptions, ['task', 'threshold', 'numClasses', 'weights', 'ignoreIndex']>
  ) {
    const call = new.target.name;
    const options = bindInOrder<CohenKappaOptions>(call, args, KAPPA_DEFAULTS, [
      'task',
      'threshold',
      'numClasses',
      'weights',
      'ignoreIndex',
    ]);
    super(options);
    this.refuseMultilabel();
    this.weights = checkChoice(call, 'weights', options.weights ?? 'none', ['linear', 'quadratic', 'none']);
  }

  compute(): Tensor {
    const counts = this.counts().double();
    const classes = arange(counts.size(0), { device: counts.device });
    const distances = classes.unsqueeze(1).sub(classes).abs();
    const costs =
      this.weights === 'none' ? distances.sign() : distances.pow(this.weights === 'linear' ? 1 : 2);
    const byChance = counts.sum(1).outer(counts.sum(0)).div(counts.sum());
    return costs.mul(counts).sum().div(costs.mul(byChance).sum()).neg().add(1).float();
  }
}

/** {@link CohenKappa} with `task: 'binary'`. */
export class BinaryCohenKappa extends CohenKappa {
  constructor(...args: Arguments<Binary<CohenKappaOptions>, ['threshold', 'ignoreIndex', 'weights']>) {
    super(
      forTask<CohenKappaOptions>(new.target.name, 'binary', args, KAPPA_DEFAULTS, [
        'threshold',
        'ignoreIndex',
        'weights',
      ]),
    );
  }
}

/** {@link CohenKappa} with `task: 'multiclass'`. */
export class MulticlassCohenKappa extends CohenKappa {
  constructor(...args: Arguments<Multiclass<CohenKappaOptions>, ['numClasses', 'ignoreIndex', 'weights']>) {
    super(
      forTask<CohenKappaOptions>(new.target.name, 'multiclass', args, KAPPA_DEFAULTS, [
        'ignoreIndex',
        'weights',
      ]),
    );
  }
}
