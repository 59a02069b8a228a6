// How a loss combines the losses of its elements.
import { checkChoice } from '../../common/arguments';
import type { Tensor } from '../../tensor';

/** In the order of libtorch's codes for them. */
export const REDUCTIONS = ['none', 'mean', 'sum'] as const;

/** Whether a loss keeps a value for each element, averages them or adds them up. */
export type Reduction = (typeof REDUCTIONS)[number];

/** The option that every loss has. */
export interface ReductionOptions {
  /** Default 'mean'. */
  reduction?: Reduction;
}

/** libtorch's code for `reduction`. */
export function reductionCode(call: string, reduction: Reduction): number {
  return REDUCTIONS.indexOf(checkChoice(call, 'reduction', reduction, REDUCTIONS));
}

/** Applies `reduction` to the `losses` of the elements. */
export function reduce(call: string, losses: Tensor, reduction: Reduction): Tensor {
  checkChoice(call, 'reduction', reduction, REDUCTIONS);
  return reduction === 'none' ? losses : losses[reduction]();
}
