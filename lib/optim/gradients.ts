// What an optimizer has to step by.
import { gradientOf, scope } from '../tensor';
import type { Optimizer } from './optimizer';

/** Whether any parameter of `optimizer` has a gradient. */
export function hasGradients(optimizer: Optimizer): boolean {
  return scope(() => optimizer.paramGroups.some(({ params }) => params.some(gradientOf)));
}
