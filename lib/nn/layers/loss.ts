// The bases of the loss modules, each of which stores the options of a function of `F`.
import { checkChoice } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import { REDUCTIONS, type Reduction } from '../functional/reduction';
import { Module } from '../module';

/** A module that scores predictions. */
export abstract class Loss extends Module {
  /** Whether the losses of the elements are kept, averaged or added up. */
  reduction: Reduction;

  constructor(options: { reduction: Reduction }) {
    super();
    this.reduction = checkChoice(new.target.name, 'reduction', options.reduction, REDUCTIONS);
  }
}

/** A loss whose terms can be weighed. */
export abstract class WeightedLoss extends Loss {
  /** A buffer, so it is saved and moved with the module. */
  declare weight: Tensor | null;

  constructor(options: { weight: Tensor | null; reduction: Reduction }) {
    super(options);
    this.registerBuffer('weight', options.weight);
  }
}
