// A gradient scaler's step, which must not happen if the gradients overflowed.
import { backendOf, scope, type Tensor } from '../tensor';
import { Adagrad } from './adagrad';
import { Adam, AdamW } from './adam';
import type { Optimizer } from './optimizer';
import { SGD } from './sgd';

/** The optimizers that obey `state.overflow`. A subclass may do more in a step, so it does not count. */
const FUSED = new Set<unknown>([Adam, AdamW, SGD, Adagrad]);

/**
 * Steps `optimizer` unless the scalar `overflow` is set. Reading it would make the host wait for the device, so
 * where a fused kernel can read it instead, the step is always queued.
 */
export function stepUnless(overflow: Tensor, optimizer: Optimizer): void {
  if (backendOf(overflow.device).isHost || !FUSED.has(optimizer.constructor)) {
    if (!overflow.item()) optimizer.step();
    return;
  }
  // The kernels compare the flag with exactly 1, and a reduction over ranks may have made it more.
  optimizer.state.overflow = scope(() => overflow.ne(0).float());
  try {
    optimizer.step();
  } finally {
    optimizer.state.overflow = undefined;
  }
}
