// One parameter, and this rank's share of it.
import { empty, inferenceMode, noGrad, scope, type Parameter, type Tensor } from '../../tensor';

/** A parameter of the model beside its shard. */
export class Slot {
  /** This rank's elements, flat and in full precision. The optimizer updates it, by the gradient in its `grad`. */
  readonly shard: Tensor = empty([0]).keep();

  constructor(readonly parameter: Parameter) {}

  /** The number of elements in the whole parameter. */
  get numel(): number {
    return this.parameter.numel();
  }

  /** The dtype in which the model computes with it now, and so the one in which it travels. */
  get dtype(): Tensor['dtype'] {
    return this.parameter.dtype;
  }
}

/** Parameters that travel together. Ranks name a unit by its place in a list that they all have. */
export type Unit = readonly Slot[];

/** Runs sharding's own tensor work without autograd or inference mode, and frees its temporaries. */
export function noGradScope<T>(body: () => T): T {
  return inferenceMode(false, () => noGrad(() => scope(body)));
}
