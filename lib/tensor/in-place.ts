// In-place changes that optimizers and modules make to parameters and their gradients.
import { native } from './native';
import type { Tensor } from './tensor';

/** Fills the gradient of `leaf`, if it has one, with zeros that have no history. It stays the same tensor. */
export function zeroGradient({ grad }: Tensor): void {
  if (!grad) return;
  // A view cannot be detached in place, and a gradient may be one of a flat buffer.
  if (grad.isLeaf) grad.requiresGrad = false;
  else grad.detach_();
  grad.zero_();
}

/** Tells autograd of a write that a kernel does not report, so that a graph which saved the old values refuses to run. */
export function markChanged(tensors: readonly Tensor[]): void {
  native.markChanged(tensors.map((tensor) => tensor.handle));
}
