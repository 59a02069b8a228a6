// Softmax and its relatives.
import { bindArguments, type Arguments } from '../../common/arguments';
import { warnOnce } from '../../common/warn';
import * as torch from '../../tensor';
import { checkTensor, scope, type DType, type Tensor } from '../../tensor';

/** Options of {@link softmax}, {@link softmin} and {@link logSoftmax}. */
export interface SoftmaxOptions {
  /** The dimension whose slices are normalised. Leaving it out is deprecated. */
  dim?: number | null;
  /** Converts the input first, which keeps half precision from overflowing. */
  dtype?: DType | null;
}

type SoftmaxArguments = Arguments<SoftmaxOptions, ['dim', 'dtype']>;

function bindSoftmax(
  call: string,
  input: Tensor,
  args: SoftmaxArguments,
): [dim: number, dtype: DType | null] {
  checkTensor(call, 'input', input);
  const { dim, dtype } = bindArguments<SoftmaxOptions>(call, args, { dim: null, dtype: null });
  if (dim !== null) return [dim, dtype];
  warnOnce(`${call}: the dimension was guessed from the input's rank, which is deprecated. Pass 'dim'.`);
  return [[0, 1, 3].includes(input.dim()) ? 0 : 1, dtype];
}

/** `exp(x) / sum(exp(x))` along `dim`. */
export function softmax(input: Tensor, ...args: SoftmaxArguments): Tensor {
  return torch.softmax(input, ...bindSoftmax('F.softmax', input, args));
}

/** `softmax(-x)`. */
export function softmin(input: Tensor, ...args: SoftmaxArguments): Tensor {
  const [dim, dtype] = bindSoftmax('F.softmin', input, args);
  return scope(() => torch.softmax(input.neg(), dim, dtype));
}

/** `log(softmax(x))`, without the underflow of computing it in two steps. */
export function logSoftmax(input: Tensor, ...args: SoftmaxArguments): Tensor {
  return torch.logSoftmax(input, ...bindSoftmax('F.logSoftmax', input, args));
}

/** Options of {@link gumbelSoftmax}. */
export interface GumbelSoftmaxOptions {
  /** The temperature. Default 1. */
  tau?: number;
  /** Returns one-hot vectors that have the soft sample's gradient. Default false. */
  hard?: boolean;
  /** @deprecated Has no effect. */
  eps?: number;
  /** Default -1. */
  dim?: number;
}

/** A differentiable sample from the categorical distributions that `logits` describe. */
export function gumbelSoftmax(
  logits: Tensor,
  ...args: Arguments<GumbelSoftmaxOptions, ['tau', 'hard', 'eps', 'dim']>
): Tensor {
  checkTensor('F.gumbelSoftmax', 'logits', logits);
  const { tau, hard, dim } = bindArguments<GumbelSoftmaxOptions>('F.gumbelSoftmax', args, {
    tau: 1,
    hard: false,
    eps: 1e-10,
    dim: -1,
  });
  return scope(() => {
    const noise = logits.newEmpty(logits.shape).exponential_().log_();
    const soft = logits.sub(noise).div(tau).softmax(dim);
    if (!hard) return soft;
    const oneHot = logits.newZeros(logits.shape).scatter_(dim, soft.argmax(dim, true), 1);
    return oneHot.sub(soft.detach()).add(soft);
  });
}
