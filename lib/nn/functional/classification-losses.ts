// Losses between predicted distributions and classes, probabilities or label sequences.
import { isDeferredStep } from '../../capture';
import { bindArguments, checkChoice, required, type Arguments } from '../../common/arguments';
import { sameShape } from '../../common/shapes';
import { describe } from '../../common/values';
import { warnOnce } from '../../common/warn';
import * as torch from '../../tensor';
import { checkTensor, kernels, scope, Tensor } from '../../tensor';
import { checkIndices, checkRank, checkShape } from './checks';
import { reduce, reductionCode, REDUCTIONS, type Reduction, type ReductionOptions } from './reduction';

const IGNORE_INDEX = -100;

/** Options of the losses that can weigh their terms. */
export interface WeightedLossOptions extends ReductionOptions {
  /** A factor for each class, `[C]`; in the binary losses, factors that broadcast to the input. */
  weight?: Tensor | null;
}

/** Options of {@link nllLoss}. */
export interface NllLossOptions extends WeightedLossOptions {
  /** A target that counts for nothing, in the mean's divisor too. Default -100. */
  ignoreIndex?: number;
}

/** `-input[target]`, for log-probabilities `[N, C, *]` and int64 classes `[N, *]`. */
export function nllLoss(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<NllLossOptions, ['weight', 'ignoreIndex', 'reduction']>
): Tensor {
  const call = 'F.nllLoss';
  const { weight, ignoreIndex, reduction } = bindArguments<NllLossOptions>(call, args, {
    weight: null,
    ignoreIndex: IGNORE_INDEX,
    reduction: 'mean',
  });
  checkTensor(call, 'target', target);
  checkIndices(call, 'target', target);
  return kernels.nllLossNd(input, target, weight, reductionCode(call, reduction), ignoreIndex);
}

/** Options of {@link crossEntropy}. */
export interface CrossEntropyOptions extends NllLossOptions {
  /** The share of the target that is spread evenly over all classes. Default 0. */
  labelSmoothing?: number;
}

/** The cross entropy of logits `[N, C, *]` against int64 classes `[N, *]` or probabilities `[N, C, *]`. */
export function crossEntropy(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<CrossEntropyOptions, ['weight', 'ignoreIndex', 'reduction', 'labelSmoothing']>
): Tensor {
  const call = 'F.crossEntropy';
  const { weight, ignoreIndex, reduction, labelSmoothing } = bindArguments<CrossEntropyOptions>(call, args, {
    weight: null,
    ignoreIndex: IGNORE_INDEX,
    reduction: 'mean',
    labelSmoothing: 0,
  });
  checkTensor(call, 'input', input);
  checkTensor(call, 'target', target);
  if (target.dim() < input.dim()) checkIndices(call, 'target', target);
  if (
    weight &&
    labelSmoothing > 0 &&
    reduction === 'mean' &&
    target.dim() < input.dim() &&
    isDeferredStep()
  ) {
    // libtorch would select the targets that count, and XLA cannot have a shape that depends on values.
    const ignored = target.eq(ignoreIndex);
    const weights = weight.take(target.long().maskedFill(ignored, 0)).maskedFill(ignored, 0);
    return crossEntropy(input, target, weight, ignoreIndex, 'sum', labelSmoothing).div(weights.sum());
  }
  return kernels.crossEntropyLoss(
    input,
    target,
    weight,
    reductionCode(call, reduction),
    ignoreIndex,
    labelSmoothing,
  );
}

/** Options of {@link linearCrossEntropy}. */
export interface LinearCrossEntropyOptions extends Omit<CrossEntropyOptions, 'ignoreIndex'> {
  /** `[C, *]`. */
  linearBias?: Tensor | null;
  /** A class that counts for nothing; not for probabilities. Default -100. */
  ignoreIndex?: number | null;
}

/** {@link crossEntropy} of the logits that `linearWeight` `[C, *, features]` makes of `[N, features]`. */
export function linearCrossEntropy(
  input: Tensor,
  linearWeight: Tensor,
  target: Tensor,
  options: LinearCrossEntropyOptions = {},
): Tensor {
  const call = 'F.linearCrossEntropy';
  const { linearBias, ignoreIndex, ...rest } = bindArguments<LinearCrossEntropyOptions>(call, [options], {
    linearBias: null,
    weight: null,
    reduction: 'mean',
    ignoreIndex: null,
    labelSmoothing: 0,
  });
  checkTensor(call, 'linearWeight', linearWeight);
  checkTensor(call, 'target', target);
  const outputs = linearWeight.shape.slice(0, -1);
  checkRank(call, 'input', input, outputs.length > 1 ? [2] : [1, 2]);
  if (outputs.length === 0 || linearWeight.size(-1) !== input.size(-1)) {
    throw new RangeError(
      `${call}: 'linearWeight' must have shape [classes, …, ${input.size(-1)}], received ${describe(linearWeight.shape)}.`,
    );
  }
  if (linearBias !== null) checkShape(call, 'linearBias', linearBias, outputs);
  const shape = [...input.shape.slice(0, -1), ...outputs];
  if (ignoreIndex !== null && sameShape(target.shape, shape)) {
    throw new TypeError(`${call}: 'ignoreIndex' applies to classes, but the target holds probabilities.`);
  }
  return scope(() => {
    const logits = kernels.linear(input, linearWeight.flatten(0, -2), linearBias?.flatten() ?? null);
    return crossEntropy(logits.reshape(shape), target, { ...rest, ignoreIndex: ignoreIndex ?? IGNORE_INDEX });
  });
}

type WeightedArguments = Arguments<WeightedLossOptions, ['weight', 'reduction']>;

/** `-(t · log(p) + (1 - t) · log(1 - p))`, for probabilities and targets of one shape. */
export function binaryCrossEntropy(input: Tensor, target: Tensor, ...args: WeightedArguments): Tensor {
  const call = 'F.binaryCrossEntropy';
  const { weight, reduction } = bindArguments<WeightedLossOptions>(call, args, {
    weight: null,
    reduction: 'mean',
  });
  checkTensor(call, 'input', input);
  checkShape(call, 'target', target, input.shape);
  const code = reductionCode(call, reduction);
  if (weight === null) return kernels.binaryCrossEntropy(input, target, null, code);
  return scope(() => kernels.binaryCrossEntropy(input, target, torch.broadcastTo(weight, input.shape), code));
}

/** Options of {@link binaryCrossEntropyWithLogits}. */
export interface BinaryCrossEntropyWithLogitsOptions extends WeightedLossOptions {
  /** Factors for the positive term alone, which broadcast to the input. */
  posWeight?: Tensor | null;
}

/** {@link binaryCrossEntropy} of `sigmoid(input)`, in one stable step. */
export function binaryCrossEntropyWithLogits(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<BinaryCrossEntropyWithLogitsOptions, ['weight', 'reduction', 'posWeight']>
): Tensor {
  const call = 'F.binaryCrossEntropyWithLogits';
  const { weight, reduction, posWeight } = bindArguments<BinaryCrossEntropyWithLogitsOptions>(call, args, {
    weight: null,
    reduction: 'mean',
    posWeight: null,
  });
  checkTensor(call, 'input', input);
  checkShape(call, 'target', target, input.shape);
  return torch.binaryCrossEntropyWithLogits(input, target, weight, posWeight, reductionCode(call, reduction));
}

/** The binary cross entropy of logits `[N, C]`, averaged over the classes of each sample. */
export function multilabelSoftMarginLoss(input: Tensor, target: Tensor, ...args: WeightedArguments): Tensor {
  const call = 'F.multilabelSoftMarginLoss';
  const { weight, reduction } = bindArguments<WeightedLossOptions>(call, args, {
    weight: null,
    reduction: 'mean',
  });
  checkTensor(call, 'input', input);
  checkTensor(call, 'target', target);
  return scope(() => {
    const positive = target.mul(kernels.logSigmoid(input));
    const negative = torch.rsub(target, 1).mul(kernels.logSigmoid(input.neg()));
    const terms = positive.add(negative).neg();
    const losses = (weight ? terms.mul(weight) : terms).sum(input.dim() - 1).div(input.size(-1));
    return reduce(call, losses, reduction);
  });
}

/** Options of {@link klDiv}. */
export interface KlDivOptions {
  /** 'batchmean', the sum over the batch size, is the divergence proper. Default 'mean', over all elements. */
  reduction?: Reduction | 'batchmean';
  /** Whether the target holds log-probabilities too. Default false. */
  logTarget?: boolean;
}

/** The Kullback-Leibler divergence `target · (log(target) - input)`, for log-probabilities `input`. */
export function klDiv(
  input: Tensor,
  target: Tensor,
  ...args: Arguments<KlDivOptions, ['reduction', 'logTarget']>
): Tensor {
  const call = 'F.klDiv';
  const { reduction, logTarget } = bindArguments<KlDivOptions>(call, args, {
    reduction: 'mean',
    logTarget: false,
  });
  checkChoice(call, 'reduction', reduction, [...REDUCTIONS, 'batchmean']);
  if (reduction === 'mean') {
    warnOnce(
      `${call}: the reduction 'mean' also divides by the number of classes. 'batchmean' gives the divergence.`,
    );
  }
  if (reduction !== 'batchmean')
    return torch.klDiv(input, target, reductionCode(call, reduction), { logTarget });
  return scope(() =>
    torch.klDiv(input, target, reductionCode(call, 'sum'), { logTarget }).div(input.shape[0] ?? 1),
  );
}

/** The length of each sequence of a batch. */
export type Lengths = Tensor | readonly number[];

/** Options of {@link ctcLoss}. */
export interface CtcLossOptions extends ReductionOptions {
  inputLengths: Lengths;
  targetLengths: Lengths;
  /** The class that stands for no label. Default 0. */
  blank?: number;
  /** Zeroes the loss and gradient of a target that its input is too short for. Default false. */
  zeroInfinity?: boolean;
}

/**
 * Connectionist temporal classification of `logProbs` `[T, N, C]` against `targets`, padded to `[N, S]` or
 * concatenated. The mean first divides each loss by its target's length.
 */
export function ctcLoss(
  logProbs: Tensor,
  targets: Tensor,
  ...args: Arguments<CtcLossOptions, ['inputLengths', 'targetLengths', 'blank', 'reduction', 'zeroInfinity']>
): Tensor {
  const call = 'F.ctcLoss';
  const { inputLengths, targetLengths, blank, reduction, zeroInfinity } = bindArguments<CtcLossOptions>(
    call,
    args,
    { inputLengths: required, targetLengths: required, blank: 0, reduction: 'mean', zeroInfinity: false },
  );
  const code = reductionCode(call, reduction);
  const asTensor = (lengths: Lengths) =>
    lengths instanceof Tensor ? lengths : torch.tensor(lengths, { dtype: 'int64' });
  return scope(() =>
    torch.ctcLoss(
      logProbs,
      targets,
      asTensor(inputLengths),
      asTensor(targetLengths),
      blank,
      code,
      zeroInfinity,
    ),
  );
}
