// Loss modules for predicted classes, distributions and label sequences.
import { checkChoice, required, type Arguments } from '../../common/arguments';
import { product } from '../../common/shapes';
import { scope, type Tensor } from '../../tensor';
import * as F from '../functional';
import { checkShape } from '../functional/checks';
import { REDUCTIONS } from '../functional/reduction';
import { keyOf } from '../members';
import { Module } from '../module';
import { settings } from '../printing';
import { bindLayer, checkCount, checkProbability, FACTORY, pytorchKey, type FactoryOptions } from './common';
import { Linear } from './linear';
import { Loss, WeightedLoss } from './loss';

/** The negative log likelihood of classes, from log-probabilities: see {@link F.nllLoss}. */
export class NLLLoss extends WeightedLoss {
  ignoreIndex: number;

  constructor(...args: Arguments<F.NllLossOptions, ['weight', 'ignoreIndex', 'reduction']>) {
    const options = bindLayer<F.NllLossOptions>(new.target, args, {
      weight: null,
      ignoreIndex: -100,
      reduction: 'mean',
    });
    super(options);
    this.ignoreIndex = options.ignoreIndex;
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.nllLoss(input, target, this.weight, this.ignoreIndex, this.reduction);
  }
}

/** The cross entropy of logits against classes or probabilities: see {@link F.crossEntropy}. */
export class CrossEntropyLoss extends WeightedLoss {
  ignoreIndex: number;
  labelSmoothing: number;

  constructor(
    ...args: Arguments<F.CrossEntropyOptions, ['weight', 'ignoreIndex', 'reduction', 'labelSmoothing']>
  ) {
    const options = bindLayer<F.CrossEntropyOptions>(new.target, args, {
      weight: null,
      ignoreIndex: -100,
      reduction: 'mean',
      labelSmoothing: 0,
    });
    super(options);
    this.ignoreIndex = options.ignoreIndex;
    this.labelSmoothing = options.labelSmoothing;
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.crossEntropy(input, target, this.weight, this.ignoreIndex, this.reduction, this.labelSmoothing);
  }
}

/** Arguments of {@link LinearCrossEntropyLoss}. */
export interface LinearCrossEntropyLossOptions
  extends Omit<F.LinearCrossEntropyOptions, 'linearBias'>, FactoryOptions {
  inFeatures: number;
  numClasses: number;
  /** Further dimensions of each sample's target. Default none. */
  outFeatures?: readonly number[];
  /** Default false. */
  bias?: boolean;
}

/** A `Linear` layer and the cross entropy of its logits: see {@link F.linearCrossEntropy}. */
export class LinearCrossEntropyLoss extends WeightedLoss {
  numClasses: number;
  outFeatures: readonly number[];
  ignoreIndex: number | null;
  labelSmoothing: number;
  linear: Linear;

  constructor(...args: Arguments<LinearCrossEntropyLossOptions, ['inFeatures', 'numClasses']>) {
    const options = bindLayer<LinearCrossEntropyLossOptions>(new.target, args, {
      inFeatures: required,
      numClasses: required,
      outFeatures: [],
      bias: false,
      ...FACTORY,
      reduction: 'mean',
      weight: null,
      ignoreIndex: null,
      labelSmoothing: 0,
    });
    const { inFeatures, numClasses, outFeatures, bias, device, dtype, weight } = options;
    if (weight !== null) checkShape(new.target.name, 'weight', weight, [numClasses]);
    super(options);
    this.numClasses = checkCount(new.target, 'numClasses', numClasses);
    this.outFeatures = outFeatures;
    this.ignoreIndex = options.ignoreIndex;
    this.labelSmoothing = checkProbability(new.target, 'labelSmoothing', options.labelSmoothing);
    this.linear = new Linear(inFeatures, numClasses * product(outFeatures), { bias, device, dtype });
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    const { linear, weight, reduction, ignoreIndex, labelSmoothing } = this;
    const outputs = [this.numClasses, ...this.outFeatures];
    return scope(() => {
      const options = {
        linearBias: linear.bias?.reshape(outputs),
        weight,
        reduction,
        ignoreIndex,
        labelSmoothing,
      };
      return F.linearCrossEntropy(input, linear.weight.unflatten(0, outputs), target, options);
    });
  }

  override extraRepr(): string {
    const { linear, numClasses, outFeatures, reduction, ignoreIndex, labelSmoothing } = this;
    return settings([], {
      inFeatures: linear.inFeatures,
      numClasses,
      outFeatures,
      bias: linear.bias !== null,
      reduction,
      ignoreIndex,
      labelSmoothing,
    });
  }
}

/** The binary cross entropy of probabilities: see {@link F.binaryCrossEntropy}. */
export class BCELoss extends WeightedLoss {
  constructor(...args: Arguments<F.WeightedLossOptions, ['weight', 'reduction']>) {
    super(bindLayer<F.WeightedLossOptions>(new.target, args, { weight: null, reduction: 'mean' }));
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.binaryCrossEntropy(input, target, this.weight, this.reduction);
  }
}

/** The binary cross entropy of logits: see {@link F.binaryCrossEntropyWithLogits}. */
export class BCEWithLogitsLoss extends WeightedLoss {
  declare posWeight: Tensor | null;

  constructor(
    ...args: Arguments<F.BinaryCrossEntropyWithLogitsOptions, ['weight', 'reduction', 'posWeight']>
  ) {
    const options = bindLayer<F.BinaryCrossEntropyWithLogitsOptions>(new.target, args, {
      weight: null,
      reduction: 'mean',
      posWeight: null,
    });
    super(options);
    this.registerBuffer('posWeight', options.posWeight);
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.binaryCrossEntropyWithLogits(input, target, this.weight, this.reduction, this.posWeight);
  }

  override [keyOf](field: string): string {
    return pytorchKey(field, ['posWeight']);
  }
}

/** One binary cross entropy for each class: see {@link F.multilabelSoftMarginLoss}. */
export class MultiLabelSoftMarginLoss extends WeightedLoss {
  constructor(...args: Arguments<F.WeightedLossOptions, ['weight', 'reduction']>) {
    super(bindLayer<F.WeightedLossOptions>(new.target, args, { weight: null, reduction: 'mean' }));
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.multilabelSoftMarginLoss(input, target, this.weight, this.reduction);
  }
}

/** The Kullback-Leibler divergence, from log-probabilities: see {@link F.klDiv}. */
export class KLDivLoss extends Module {
  reduction: F.Reduction | 'batchmean';
  logTarget: boolean;

  constructor(...args: Arguments<F.KlDivOptions, ['reduction', 'logTarget']>) {
    super();
    const options = bindLayer<F.KlDivOptions>(new.target, args, { reduction: 'mean', logTarget: false });
    this.reduction = checkChoice(new.target.name, 'reduction', options.reduction, [
      ...REDUCTIONS,
      'batchmean',
    ]);
    this.logTarget = options.logTarget;
  }

  override forward(input: Tensor, target: Tensor): Tensor {
    return F.klDiv(input, target, this.reduction, this.logTarget);
  }
}

/** Arguments of {@link CTCLoss}. */
export type CTCLossOptions = Omit<F.CtcLossOptions, 'inputLengths' | 'targetLengths'>;

/** Connectionist temporal classification: see {@link F.ctcLoss}. */
export class CTCLoss extends Loss {
  blank: number;
  zeroInfinity: boolean;

  constructor(...args: Arguments<CTCLossOptions, ['blank', 'reduction', 'zeroInfinity']>) {
    const options = bindLayer<CTCLossOptions>(new.target, args, {
      blank: 0,
      reduction: 'mean',
      zeroInfinity: false,
    });
    super(options);
    this.blank = options.blank;
    this.zeroInfinity = options.zeroInfinity;
  }

  override forward(
    logProbs: Tensor,
    targets: Tensor,
    inputLengths: F.Lengths,
    targetLengths: F.Lengths,
  ): Tensor {
    return F.ctcLoss(
      logProbs,
      targets,
      inputLengths,
      targetLengths,
      this.blank,
      this.reduction,
      this.zeroInfinity,
    );
  }
}
