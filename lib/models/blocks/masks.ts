// Which keys each query may attend to. A mask is added to the scores, and is made once for all layers.
import { checkOptions } from '../../common/arguments';
import * as torch from '../../tensor';
import { scope, type Tensor } from '../../tensor';

/** What attention may look at. */
export interface AttentionMask {
  /** 0 or -∞, in a shape that broadcasts to `[batch, heads, queries, keys]`. */
  mask: Tensor | null;
  /** Whether each query sees the keys up to its own, which fused kernels do without a mask. */
  isCausal: boolean;
}

function additive(isHidden: Tensor, like: Tensor): Tensor {
  return like.newZeros(isHidden.shape).maskedFill_(isHidden, -Infinity);
}

const isPadding = (attentionMask: Tensor): Tensor => attentionMask.eq(0).unsqueeze(1).unsqueeze(1);

/** Every query of `hidden` sees every key that is not padding. */
export function paddingMask(hidden: Tensor, attentionMask?: Tensor): AttentionMask {
  const mask = attentionMask ? scope(() => additive(isPadding(attentionMask), hidden)) : null;
  return { mask, isCausal: false };
}

/** How far each key lies after each query, `[queries, past + queries]`, where the queries follow `past` keys. */
export function relativePositions(hidden: Tensor, past: number): Tensor {
  return scope(() => {
    const queries = hidden.size(1);
    const keys = torch.arange(past + queries, { dtype: 'int64', device: hidden.device });
    return keys.sub(keys.narrow(0, past, queries).unsqueeze(1));
  });
}

/** Options of {@link causalMask}. */
export interface CausalMaskOptions {
  /** 1 for a token and 0 for padding, the cached tokens included. */
  attentionMask?: Tensor;
  /** The number of cached tokens that come before those of `hidden`. */
  past?: number;
  /** The most tokens that a query sees, its own included. */
  window?: number | null;
  /** Gives a mask even where `isCausal` would do, for a caller that adds a bias to it. */
  explicit?: boolean;
}

/** Each query of `hidden` sees the keys up to its own that are not padding. */
export function causalMask(hidden: Tensor, options: CausalMaskOptions = {}): AttentionMask {
  checkOptions('causalMask', options, ['attentionMask', 'past', 'window', 'explicit']);
  const { attentionMask, past = 0, window, explicit = false } = options;
  const queries = hidden.size(1);
  const slides = window != null && past + queries > window;
  if (queries === 1 && !slides) return paddingMask(hidden, attentionMask);
  if (past === 0 && !attentionMask && !slides && !explicit) return { mask: null, isCausal: true };
  const mask = scope(() => {
    const ahead = relativePositions(hidden, past);
    const isOutside = slides ? ahead.gt(0).logicalOr_(ahead.le(-window)) : ahead.gt(0);
    return additive(attentionMask ? isOutside.logicalOr(isPadding(attentionMask)) : isOutside, hidden);
  });
  return { mask, isCausal: false };
}
