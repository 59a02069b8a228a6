// The backward pass. It runs on the calling thread, and so do its hooks.
import { bindArguments, type Arguments } from '../../common/arguments';
import { checkLength } from '../../common/tree';
import { isArray } from '../../common/values';
import { native, type Handle } from '../native';
import { adopt, defineMethods, handleOf, type Tensor } from '../tensor';

type Tensors = Tensor | readonly Tensor[];
type Seeds = Tensor | readonly (Tensor | null)[] | null;

/** What becomes of the graph. */
export interface GraphOptions {
  /** Keeps the graph for another pass. By default as `createGraph`. */
  retainGraph?: boolean | null;
  /** Records the pass itself, for higher derivatives. */
  createGraph?: boolean;
}

/** The arguments of {@link backward}. */
export interface BackwardOptions extends GraphOptions {
  /** The gradient with respect to each output. A scalar needs none. */
  gradTensors?: Seeds;
  /** The only leaves to accumulate into. */
  inputs?: Tensors | null;
}

/** The arguments of {@link grad}. */
export interface GradOptions extends GraphOptions {
  /** The gradient with respect to each output. A scalar needs none. */
  gradOutputs?: Seeds;
  /** Gives `null` for an input that the outputs do not depend on, in place of an error. */
  allowUnused?: boolean;
  /** Gives zeros for such an input. */
  materializeGrads?: boolean;
}

type TensorBackwardOptions = Omit<BackwardOptions, 'gradTensors'> & { gradient?: Tensor | null };

declare module '../tensor' {
  interface Tensor {
    /** Adds the gradient of this tensor to the `grad` of each leaf that it depends on. */
    backward(
      ...args: Arguments<TensorBackwardOptions, ['gradient', 'retainGraph', 'createGraph', 'inputs']>
    ): void;
  }
}

function listOf<T>(value: T | readonly T[] | null): readonly T[] {
  return value === null ? [] : isArray(value) ? checkLength(value) : [value];
}

function handlesOf(call: string, tensors: Tensors | null): Handle[] {
  return listOf(tensors).map((tensor) => handleOf(call, tensor));
}

/** libtorch checks the shapes of the seeds, but trusts their number. */
function seedsOf(call: string, seeds: Seeds, outputs: readonly Handle[]): (Handle | null)[] {
  if (outputs.length === 0) throw new RangeError(`${call}: there are no outputs to differentiate.`);
  const list = listOf<Tensor | null>(seeds);
  if (seeds !== null && list.length !== outputs.length) {
    throw new RangeError(`${call}: received ${list.length} gradients for ${outputs.length} outputs.`);
  }
  return list.map((seed) => (seed == null ? null : handleOf(call, seed)));
}

function run(
  call: string,
  tensors: Tensors,
  seeds: Seeds,
  options: Required<Omit<BackwardOptions, 'gradTensors'>>,
): void {
  const { retainGraph, createGraph, inputs } = options;
  native.beforeBackward();
  const outputs = handlesOf(call, tensors);
  if (outputs.length === 1 && seeds === null && inputs === null && !retainGraph && createGraph === false)
    return native.plainBackward(outputs[0]);
  native.backward(
    outputs,
    seedsOf(call, seeds, outputs),
    retainGraph ?? createGraph,
    createGraph,
    handlesOf(call, inputs),
  );
}

/** Adds the gradients of `tensors` to the `grad` of each leaf that they depend on. */
export function backward(
  tensors: Tensors,
  ...args: Arguments<BackwardOptions, ['gradTensors', 'retainGraph', 'createGraph']>
): void {
  const call = 'torch.autograd.backward';
  const options = bindArguments<BackwardOptions>(call, args, {
    gradTensors: null,
    retainGraph: null,
    createGraph: false,
    inputs: null,
  });
  run(call, tensors, options.gradTensors, options);
}

type GradOrder = ['gradOutputs', 'retainGraph', 'createGraph'];

/** The gradient of `outputs` with respect to each of `inputs`. No `grad` is changed. */
export function grad(
  outputs: Tensors,
  inputs: Tensors,
  ...args: Arguments<GradOptions & { allowUnused?: false }, GradOrder>
): Tensor[];
export function grad(
  outputs: Tensors,
  inputs: Tensors,
  ...args: Arguments<GradOptions, GradOrder>
): (Tensor | null)[];
export function grad(outputs: Tensors, inputs: Tensors, ...args: unknown[]): (Tensor | null)[] {
  const call = 'torch.autograd.grad';
  const { gradOutputs, retainGraph, createGraph, allowUnused, materializeGrads } = bindArguments<GradOptions>(
    call,
    args,
    {
      gradOutputs: null,
      retainGraph: null,
      createGraph: false,
      allowUnused: false,
      materializeGrads: false,
    },
  );
  const roots = handlesOf(call, outputs);
  const leaves = handlesOf(call, inputs);
  if (leaves.length === 0) throw new RangeError(`${call}: there are no inputs to differentiate by.`);
  const seeds = seedsOf(call, gradOutputs, roots);
  const found = native.gradients(
    roots,
    leaves,
    seeds,
    retainGraph ?? createGraph,
    createGraph,
    allowUnused || materializeGrads,
  );
  return listOf(inputs).map((input, i) => {
    if (found[i] !== null) return adopt(found[i]);
    return materializeGrads ? input.newZeros(input.shape, { requiresGrad: createGraph }) : null;
  });
}

defineMethods({
  backward(...args: unknown[]) {
    const call = 'Tensor.backward';
    const options = bindArguments<TensorBackwardOptions>(call, args, {
      gradient: null,
      retainGraph: null,
      createGraph: false,
      inputs: null,
    });
    run(call, this, options.gradient, options);
  },
});
