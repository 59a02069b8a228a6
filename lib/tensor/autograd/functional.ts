// `torch.autograd.functional`: whole derivatives of a function, and their products with vectors.
import { bindArguments, checkFunction, type Arguments } from '../../common/arguments';
import { sameShape } from '../../common/shapes';
import { describe, isArray } from '../../common/values';
import { onesLike, stack, zerosLike } from '../generated/torch';
import { enableGrad } from '../modes';
import { Tensor } from '../tensor';
import { grad } from './backward';

/** One tensor, or several. */
export type Tensors = Tensor | readonly Tensor[];

/** A function that takes the tensors `Inputs` as its arguments. */
export type Differentiable<Inputs extends Tensors, Output = Tensors> = (
  ...inputs: Inputs extends Tensor ? [Tensor] : Tensor[]
) => Output;

/** One `Item` where `Like` is one tensor, and an array of them where it is an array. */
export type Each<Like extends Tensors, Item = Tensor> = Like extends Tensor ? Item : Item[];

/** The options that all these functions take. */
export interface DerivativeOptions {
  /** Makes the result differentiable in turn. */
  createGraph?: boolean;
  /** Throws where an output does not depend on an input, in place of giving zeros. */
  strict?: boolean;
}

/** The options of the products. */
export interface ProductOptions extends DerivativeOptions {
  /** The vector. It may be left out where it would have one element. */
  v?: Tensors | null;
}

type DerivativeArguments = Arguments<DerivativeOptions, ['createGraph', 'strict']>;
type ProductArguments = Arguments<ProductOptions, ['v', 'createGraph', 'strict']>;

const DEFAULTS = { createGraph: false, strict: false };

/** `value` as an array of tensors. `what` names it in the error if it is not one. */
function listTensors(call: string, what: string, value: unknown): readonly Tensor[] {
  const list = isArray(value) ? value : [value];
  if (list.length > 0 && list.every((item) => item instanceof Tensor)) return list;
  throw new TypeError(`${call}: ${what} must be a tensor or an array of them, received ${describe(value)}.`);
}

/** A call of a function, with its graph. */
class Evaluation {
  readonly inputs: readonly Tensor[];
  readonly outputs: readonly Tensor[];
  private readonly result: unknown;

  constructor(
    private readonly call: string,
    func: unknown,
    private readonly given: Tensors,
    private readonly options: Required<DerivativeOptions>,
  ) {
    checkFunction(call, 'func', func);
    // Each input gets a node of its own, so that one tensor that is passed twice has two derivatives.
    this.inputs = listTensors(call, 'inputs', given).map((input) =>
      options.createGraph && input.requiresGrad ? input.viewAs(input) : input.detach().requiresGrad_(),
    );
    this.result = (func as Differentiable<Tensor[]>)(...this.inputs);
    this.outputs = listTensors(call, "func's result", this.result);
  }

  /** The gradient in each of `inputs` of the sum of `outputs` times `seeds`. With `isFinal: false`, it has a graph. */
  pullBack(
    outputs: readonly Tensor[],
    seeds: readonly Tensor[],
    inputs = this.inputs,
    isFinal = true,
  ): Tensor[] {
    const live = [...outputs.keys()].filter((i) => outputs[i].requiresGrad);
    const pick = (list: readonly Tensor[]): Tensor[] => live.map((i) => list[i]);
    const settings = {
      retainGraph: true,
      createGraph: this.options.createGraph || !isFinal,
      allowUnused: true,
    };
    const found = live.length > 0 ? grad(pick(outputs), inputs, pick(seeds), settings) : [];
    return inputs.map((input, i) => {
      if (found[i] || !this.options.strict) return found[i] ?? zerosLike(input);
      throw new RangeError(
        `${this.call}: a result does not depend on input ${i}. Without strict, its derivative is zeros.`,
      );
    });
  }

  /** The product of the Jacobian of `outputs` with `tangents`. It is the gradient of a pull-back in its own seeds. */
  pushForward(outputs: readonly Tensor[], tangents: readonly Tensor[]): Tensor[] {
    const seeds = outputs.map((output) => zerosLike(output).requiresGrad_());
    return this.pullBack(this.pullBack(outputs, seeds, this.inputs, false), tangents, seeds);
  }

  /** The gradient of the one number that the function gives, with its graph. */
  gradient(): Tensor[] {
    if (this.result instanceof Tensor && this.result.numel() === 1) {
      return this.pullBack(this.outputs, [onesLike(this.result)], this.inputs, false);
    }
    throw new TypeError(
      `${this.call}: func must return a tensor of one element, and gave ${describe(this.result)}.`,
    );
  }

  /** For each input, the derivative of every element of `output`: one backward pass for each. */
  blocksOf(output: Tensor): Tensor | Tensor[] {
    const elements = output.reshape(-1).unbind(0);
    const rows = elements.map((element) => this.pullBack([element], [onesLike(element)]));
    return this.likeInputs(
      this.inputs.map((input, i) => {
        const shape = [...output.shape, ...input.shape];
        return rows.length === 0 ? input.newZeros(shape) : stack(rows.map((row) => row[i])).reshape(shape);
      }),
    );
  }

  /** The option `v`, which must be shaped as `like` is. */
  vectorsFor(like: readonly Tensor[], v: Tensors | null): readonly Tensor[] {
    if (v === null && like.length === 1 && like[0].numel() === 1) return [onesLike(like[0])];
    const vectors = listTensors(this.call, 'v', v);
    if (vectors.length === like.length && vectors.every(({ shape }, i) => sameShape(shape, like[i].shape)))
      return vectors;
    throw new RangeError(`${this.call}: v must be shaped as ${describe(like)}, received ${describe(v)}.`);
  }

  likeInputs<T>(items: T[]): T | T[] {
    return isArray(this.given) ? items : items[0];
  }

  likeOutputs<T>(items: T[]): T | T[] {
    return isArray(this.result) ? items : items[0];
  }

  /** What the function gave. */
  value(): Tensor | Tensor[] {
    return this.likeOutputs(
      this.outputs.map((output) => (this.options.createGraph ? output : output.detach())),
    );
  }
}

function derivative<Result>(
  name: string,
  func: unknown,
  inputs: Tensors,
  args: unknown[],
  of: (at: Evaluation) => unknown,
): Result {
  const call = `torch.autograd.functional.${name}`;
  const options = bindArguments<DerivativeOptions>(call, args, DEFAULTS);
  return enableGrad(() => of(new Evaluation(call, func, inputs, options))) as Result;
}

function product<Result>(
  name: string,
  func: unknown,
  inputs: Tensors,
  args: unknown[],
  of: (at: Evaluation, v: Tensors | null) => unknown,
): Result {
  const { v, ...options } = bindArguments<ProductOptions>(`torch.autograd.functional.${name}`, args, {
    v: null,
    ...DEFAULTS,
  });
  return derivative(name, func, inputs, [options], (at) => [at.value(), of(at, v)]);
}

/** The derivative of each output in each input, shaped `[…output.shape, …input.shape]`. Arrays nest by output, then input. */
export function jacobian<Inputs extends Tensors, Output extends Tensors>(
  func: Differentiable<Inputs, Output>,
  inputs: Inputs,
  ...args: DerivativeArguments
): Each<Output, Each<Inputs>> {
  return derivative('jacobian', func, inputs, args, (at) =>
    at.likeOutputs(at.outputs.map((each) => at.blocksOf(each))),
  );
}

/** The second derivatives of a function that gives one number, for each pair of inputs. */
export function hessian<Inputs extends Tensors>(
  func: Differentiable<Inputs, Tensor>,
  inputs: Inputs,
  ...args: DerivativeArguments
): Each<Inputs, Each<Inputs>> {
  return derivative('hessian', func, inputs, args, (at) =>
    at.likeInputs(at.gradient().map((each) => at.blocksOf(each))),
  );
}

/** The function's value, and `v` times its Jacobian. */
export function vjp<Inputs extends Tensors, Output extends Tensors>(
  func: Differentiable<Inputs, Output>,
  inputs: Inputs,
  ...args: ProductArguments
): [Each<Output>, Each<Inputs>] {
  return product('vjp', func, inputs, args, (at, v) =>
    at.likeInputs(at.pullBack(at.outputs, at.vectorsFor(at.outputs, v))),
  );
}

/** The function's value, and its Jacobian times `v`. */
export function jvp<Inputs extends Tensors, Output extends Tensors>(
  func: Differentiable<Inputs, Output>,
  inputs: Inputs,
  ...args: ProductArguments
): [Each<Output>, Each<Output>] {
  return product('jvp', func, inputs, args, (at, v) =>
    at.likeOutputs(at.pushForward(at.outputs, at.vectorsFor(at.inputs, v))),
  );
}

/** The value of a function that gives one number, and `v` times its Hessian. */
export function vhp<Inputs extends Tensors>(
  func: Differentiable<Inputs, Tensor>,
  inputs: Inputs,
  ...args: ProductArguments
): [Tensor, Each<Inputs>] {
  return product('vhp', func, inputs, args, (at, v) =>
    at.likeInputs(at.pullBack(at.gradient(), at.vectorsFor(at.inputs, v))),
  );
}

/** The same with `v` on the right. Where the Hessian is symmetric, {@link vhp} gives it sooner. */
export function hvp<Inputs extends Tensors>(
  func: Differentiable<Inputs, Tensor>,
  inputs: Inputs,
  ...args: ProductArguments
): [Tensor, Each<Inputs>] {
  return product('hvp', func, inputs, args, (at, v) =>
    at.likeInputs(at.pushForward(at.gradient(), at.vectorsFor(at.inputs, v))),
  );
}
