// Dropout of elements and of whole channels.
import { isMainThread } from 'node:worker_threads';
import { bindArguments, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import { warnOnce } from '../../common/warn';
import * as torch from '../../tensor';
import { checkTensor, scope, type Tensor } from '../../tensor';
import { hasStandIn } from '../../tensor/random';
import type { InplaceOptions } from './activations';
import { checkRank } from './checks';

/** Options of every kind of dropout. */
export interface DropoutOptions extends InplaceOptions {
  /** The probability of dropping. Default 0.5. */
  p?: number;
  /** When false, nothing is dropped. Default true, but false for the two alpha dropouts. */
  training?: boolean;
}

type DropoutArguments = Arguments<DropoutOptions, ['p', 'training', 'inplace']>;

function bindDropout(call: string, args: DropoutArguments, training: boolean): Required<DropoutOptions> {
  const options = bindArguments<DropoutOptions>(call, args, { p: 0.5, training, inplace: false });
  if (options.p >= 0 && options.p <= 1) return options;
  throw new RangeError(
    `${call}: the probability 'p' must be between 0 and 1, received ${describe(options.p)}.`,
  );
}

function dropChannels(
  input: Tensor,
  batched: boolean,
  { p, training, inplace }: Required<DropoutOptions>,
): Tensor {
  if (batched)
    return inplace ? torch.featureDropout_(input, p, training) : torch.featureDropout(input, p, training);
  return scope(() => {
    if (!inplace) return torch.featureDropout(input.unsqueeze(0), p, training).squeeze(0);
    torch.featureDropout_(input.unsqueeze(0), p, training);
    return input;
  });
}

/** Zeroes each element with probability `p`, and scales the rest by `1 / (1 - p)`. */
export function dropout(input: Tensor, ...args: DropoutArguments): Tensor {
  const { p, training, inplace } = bindDropout('F.dropout', args, true);
  if (!isMainThread && training && p > 0 && p < 1 && hasStandIn()) {
    // libtorch's dropout takes no generator, so in a loader's or a Predictor's thread it would move that of a run.
    const mask = () =>
      torch
        .emptyLike(input)
        .bernoulli_(1 - p)
        .div_(1 - p);
    return scope(() => (inplace ? input.mul_(mask()) : input.mul(mask())));
  }
  return inplace ? torch.dropout_(input, p, training) : torch.dropout(input, p, training);
}

/** Zeroes whole channels of `[N, C, L]` or `[C, L]`. */
export function dropout1d(input: Tensor, ...args: DropoutArguments): Tensor {
  checkRank('F.dropout1d', 'input', input, [2, 3]);
  return dropChannels(input, input.dim() === 3, bindDropout('F.dropout1d', args, true));
}

/** Zeroes whole channels of `[N, C, H, W]`. Three dimensions are read as `[N, C, L]`. */
export function dropout2d(input: Tensor, ...args: DropoutArguments): Tensor {
  checkTensor('F.dropout2d', 'input', input);
  const rank = input.dim();
  if (rank !== 4) {
    const instead = rank === 3 ? 'F.dropout1d' : 'F.dropout';
    warnOnce(`F.dropout2d: read ${rank} dimensions as [N, C, …], which is deprecated. Use ${instead}.`);
  }
  return dropChannels(input, true, bindDropout('F.dropout2d', args, true));
}

/** Zeroes whole channels of `[N, C, D, H, W]` or `[C, D, H, W]`. */
export function dropout3d(input: Tensor, ...args: DropoutArguments): Tensor {
  checkTensor('F.dropout3d', 'input', input);
  const rank = input.dim();
  if (rank !== 4 && rank !== 5) {
    warnOnce(`F.dropout3d: read ${rank} dimensions as [C, …], which is deprecated. Use F.dropout.`);
  }
  return dropChannels(input, rank === 5, bindDropout('F.dropout3d', args, true));
}

/** Dropout that keeps the mean and variance of `selu` activations. */
export function alphaDropout(input: Tensor, ...args: DropoutArguments): Tensor {
  const { p, training, inplace } = bindDropout('F.alphaDropout', args, false);
  return inplace ? torch.alphaDropout_(input, p, training) : torch.alphaDropout(input, p, training);
}

/** {@link alphaDropout} of whole channels. */
export function featureAlphaDropout(input: Tensor, ...args: DropoutArguments): Tensor {
  const { p, training, inplace } = bindDropout('F.featureAlphaDropout', args, false);
  return inplace
    ? torch.featureAlphaDropout_(input, p, training)
    : torch.featureAlphaDropout(input, p, training);
}
