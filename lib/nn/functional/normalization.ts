// Normalisation over batches, instances, layers, groups, neighbouring channels and vectors.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { checkWhole } from '../../common/ranges';
import { product } from '../../common/shapes';
import { describe } from '../../common/values';
import * as torch from '../../tensor';
import { checkTensor, kernels, scope, type Tensor } from '../../tensor';
import { type Size } from './checks';

const { cudnn } = torch.backends;

/** What every normalisation with learnt parameters takes. */
export interface AffineOptions {
  /** Scales the normalised values. */
  weight?: Tensor | null;
  /** Shifts the scaled values. */
  bias?: Tensor | null;
  /** Added to the variance. Default 1e-5. */
  eps?: number;
}

function checkSampleCount(call: string, input: Tensor, count: number, unit: string): void {
  if (count !== 1) return;
  throw new RangeError(
    `${call}: expected more than 1 value per ${unit} to take statistics from, received shape ${describe(input.shape)}.`,
  );
}

/** Options of {@link batchNorm}. */
export interface BatchNormOptions extends AffineOptions {
  runningMean: Tensor | null;
  runningVar: Tensor | null;
  /** Normalises by the batch's statistics, and updates the running ones in place. Default false. */
  training?: boolean;
  /** The batch's share in that update. Default 0.1. */
  momentum?: number;
}

/** Normalises each channel of `[N, C, *]` over the batch. */
export function batchNorm(
  input: Tensor,
  ...args: Arguments<
    BatchNormOptions,
    ['runningMean', 'runningVar', 'weight', 'bias', 'training', 'momentum', 'eps']
  >
): Tensor {
  const call = 'F.batchNorm';
  checkTensor(call, 'input', input);
  const { runningMean, runningVar, weight, bias, training, momentum, eps } = bindArguments<BatchNormOptions>(
    call,
    args,
    {
      runningMean: required,
      runningVar: required,
      weight: null,
      bias: null,
      training: false,
      momentum: 0.1,
      eps: 1e-5,
    },
  );
  if (training) checkSampleCount(call, input, product(input.shape.toSpliced(1, 1)), 'channel');
  if (training ? eps <= 0 : eps < 0) {
    throw new RangeError(
      `${call}: 'eps' must be ${training ? 'positive' : 'zero or more'}, received ${eps}.`,
    );
  }
  return torch.batchNorm(
    input,
    weight,
    bias,
    runningMean,
    runningVar,
    training,
    momentum,
    eps,
    cudnn.enabled,
  );
}

/** Options of {@link instanceNorm}. */
export interface InstanceNormOptions extends AffineOptions {
  runningMean?: Tensor | null;
  runningVar?: Tensor | null;
  /** Normalises by the input's statistics, and updates the running ones in place. Default true. */
  useInputStats?: boolean;
  /** The input's share in that update. Default 0.1. */
  momentum?: number;
}

/** Normalises each channel of each sample of `[N, C, *]`. */
export function instanceNorm(
  input: Tensor,
  ...args: Arguments<
    InstanceNormOptions,
    ['runningMean', 'runningVar', 'weight', 'bias', 'useInputStats', 'momentum', 'eps']
  >
): Tensor {
  const call = 'F.instanceNorm';
  checkTensor(call, 'input', input);
  const { runningMean, runningVar, weight, bias, useInputStats, momentum, eps } =
    bindArguments<InstanceNormOptions>(call, args, {
      runningMean: null,
      runningVar: null,
      weight: null,
      bias: null,
      useInputStats: true,
      momentum: 0.1,
      eps: 1e-5,
    });
  if (useInputStats) checkSampleCount(call, input, product(input.shape.slice(2)), 'channel of a sample');
  return torch.instanceNorm(
    input,
    weight,
    bias,
    runningMean,
    runningVar,
    useInputStats,
    momentum,
    eps,
    cudnn.enabled,
  );
}

/** Normalises over the last dimensions, which must be `normalizedShape`, then scales and shifts. */
export const layerNorm = torch.layerNorm;

/** Options of {@link groupNorm}. */
export interface GroupNormOptions extends AffineOptions {
  /** Must divide the number of channels. */
  numGroups: number;
}

/** Normalises each group of channels of each sample of `[N, C, *]`. */
export function groupNorm(
  input: Tensor,
  ...args: Arguments<GroupNormOptions, ['numGroups', 'weight', 'bias', 'eps']>
): Tensor {
  const call = 'F.groupNorm';
  const { numGroups, weight, bias, eps } = bindArguments<GroupNormOptions>(call, args, {
    numGroups: required,
    weight: null,
    bias: null,
    eps: 1e-5,
  });
  checkLeastRank(call, input, 2);
  checkWhole(call, 'numGroups', numGroups, 1);
  checkSampleCount(call, input, input.numel() / numGroups, 'group');
  return torch.groupNorm(input, numGroups, weight, bias, eps, cudnn.enabled);
}

function checkLeastRank(call: string, input: Tensor, rank: number): void {
  checkTensor(call, 'input', input);
  if (input.dim() >= rank) return;
  throw new RangeError(
    `${call}: 'input' must have at least ${rank} dimensions, received shape ${describe(input.shape)}.`,
  );
}

/** Options of {@link localResponseNorm}. */
export interface LocalResponseNormOptions {
  /** How many neighbouring channels count. */
  size: number;
  /** Default 1e-4. */
  alpha?: number;
  /** Default 0.75. */
  beta?: number;
  /** Default 1. */
  k?: number;
}

/** `x / (k + alpha · mean(x²))^beta`, with the mean over neighbouring channels of `[N, C, *]`. */
export function localResponseNorm(
  input: Tensor,
  ...args: Arguments<LocalResponseNormOptions, ['size', 'alpha', 'beta', 'k']>
): Tensor {
  const call = 'F.localResponseNorm';
  const { size, alpha, beta, k } = bindArguments<LocalResponseNormOptions>(call, args, {
    size: required,
    alpha: 1e-4,
    beta: 0.75,
    k: 1,
  });
  checkLeastRank(call, input, 3);
  if (input.numel() === 0) return input.clone();
  return scope(() => {
    // As images of one channel, whose rows are the input's channels.
    const squares = input.mul(input).flatten(2).unsqueeze(1);
    const padded = kernels.pad(squares, [0, 0, Math.floor(size / 2), Math.floor((size - 1) / 2)]);
    const mean = kernels.avgPool2d(padded, [size, 1], 1).view(input.shape);
    return input.div(mean.mul(alpha).add(k).pow(beta));
  });
}

/** Options of {@link normalize}. */
export interface NormalizeOptions {
  /** The order of the norm. Default 2. */
  p?: number;
  /** Default 1. */
  dim?: Size;
  /** The least norm divided by. Default 1e-12. */
  eps?: number;
  /** Receives the result. */
  out?: Tensor | null;
}

/** Scales the vectors along `dim` to a `p`-norm of one. */
export function normalize(
  input: Tensor,
  ...args: Arguments<NormalizeOptions, ['p', 'dim', 'eps', 'out']>
): Tensor {
  checkTensor('F.normalize', 'input', input);
  const { p, dim, eps, out } = bindArguments<NormalizeOptions>('F.normalize', args, {
    p: 2,
    dim: 1,
    eps: 1e-12,
    out: null,
  });
  return scope(() => {
    const norm = torch.linalg.vectorNorm(input, p, dim, true).clampMin(eps);
    return out ? torch.div(input, norm, { out }) : input.div(norm);
  });
}
