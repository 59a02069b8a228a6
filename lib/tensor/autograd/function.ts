// Operations with a backward pass of the user's own.
import { describe, isArray } from '../../common/values';
import { noGrad } from '../modes';
import { native, type Handle } from '../native';
import { forEachTensor } from '../nested';
import { adopt, adoptOrNull, handleOf, Tensor } from '../tensor';

/** What `forward` leaves for `backward`. Any other field can be set, as in `ctx.mask = x.gt(0)`. */
export class FunctionCtx {
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- `backward` reads what `forward` stored, without a cast.
  [field: string]: any;
  #saved: readonly (Tensor | null)[] = [];
  #dirty: readonly Tensor[] = [];
  #nonDifferentiable: readonly Tensor[] = [];
  #materializeGrads = true;

  /** @internal */
  constructor(
    /** For each argument of `forward`, whether it needs a gradient. */
    readonly needsInputGrad: readonly boolean[],
  ) {}

  /** In `backward`, the tensors given to `saveForBackward`. */
  get savedTensors(): Tensor[] {
    return this.#saved as Tensor[];
  }

  /** Saves tensors in the graph, which frees them after the backward pass and notices in-place changes. */
  saveForBackward(...tensors: (Tensor | null)[]): void {
    this.#saved = tensors;
  }

  /** Declares the inputs that `forward` changed in place. It must also return them. */
  markDirty(...tensors: Tensor[]): void {
    this.#dirty = tensors;
  }

  /** Declares the outputs that have no gradient. */
  markNonDifferentiable(...tensors: Tensor[]): void {
    this.#nonDifferentiable = tensors;
  }

  /** With `false`, `backward` receives `null` in place of zeros for an output that was not used. */
  setMaterializeGrads(materialize: boolean): void {
    this.#materializeGrads = materialize;
  }

  /** @internal Puts a node in the graph, and returns `outputs` with it as their history. */
  static record(
    ctx: FunctionCtx,
    call: string,
    inputs: Tensor[],
    outputs: Tensor[],
    backward: Backward,
  ): Tensor[] {
    const handles = (tensors: readonly Tensor[]): Handle[] => tensors.map((tensor) => handleOf(call, tensor));
    const dirty = ctx.#dirty;
    const saved = ctx.#saved.map((tensor) => (tensor == null ? null : handleOf(call, tensor)));
    // A collection may run before the new node has a handle. Until then, only the inputs keep their hooks alive.
    ctx.#saved = inputs;
    const recorded = native.recordFunction(
      handles(inputs),
      handles(outputs),
      saved,
      handles(dirty),
      handles(ctx.#nonDifferentiable),
      ctx.#materializeGrads,
      FunctionCtx.#callback(ctx, backward),
    );
    ctx.#saved = ctx.#dirty = ctx.#nonDifferentiable = [];
    return outputs.map((output, i) => {
      if (!dirty.includes(output)) return adopt(recorded[i]);
      native.release(recorded[i]);
      return output;
    });
  }

  /** It is made where it cannot capture the node's outputs, which only a full collection could then free. */
  static #callback(ctx: FunctionCtx, backward: Backward): Parameters<typeof native.recordFunction>[6] {
    return (gradients, saved) => {
      ctx.#saved = Array.from(saved, adoptOrNull);
      try {
        return backward(gradients.map(adoptOrNull));
      } finally {
        ctx.#saved = [];
      }
    };
  }
}

type Backward = (outputGradients: (Tensor | null)[]) => (Handle | null)[];

interface Definition<Args extends unknown[] = never[], Result = unknown> {
  name: string;
  forward(ctx: never, ...args: Args): Result;
  backward(ctx: never, ...gradients: never[]): unknown;
}

/** Calls the user's `backward`, and picks the gradients of the arguments that were tensors. */
function backwardOf(definition: Definition, ctx: FunctionCtx, isTensor: boolean[]): Backward {
  const call = `${definition.name}.backward`;
  return (outputGradients) => {
    const result = definition.backward(ctx as never, ...(outputGradients as never[]));
    const gradients = isArray(result) ? result : [result];
    if (gradients.length <= isTensor.lastIndexOf(true) || gradients.slice(isTensor.length).some(Boolean)) {
      throw new TypeError(
        `${call}: expected a gradient or null for each of the ${isTensor.length} arguments of forward, received ${describe(result)}.`,
      );
    }
    return gradients
      .filter((_, i) => isTensor[i])
      .map((gradient) => (gradient == null ? null : handleOf(call, gradient)));
  };
}

/**
 * The base of an operation with its own derivative.
 *
 * @example
 * class Square extends torch.autograd.Function {
 *   static forward(ctx: FunctionCtx, x: Tensor) { ctx.saveForBackward(x); return x.mul(x); }
 *   static backward(ctx: FunctionCtx, grad: Tensor) { return grad.mul(ctx.savedTensors[0]).mul(2); }
 * }
 * const y = Square.apply(x);
 */
export abstract class CustomFunction {
  /** Runs `forward`, which returns a tensor or an array of them, and records `backward` as its derivative. */
  static apply<Args extends unknown[], Result extends Tensor | readonly Tensor[]>(
    this: Definition<Args, Result>,
    ...args: Args
  ): Result {
    const call = `${this.name}.forward`;
    if (typeof this.forward !== 'function' || typeof this.backward !== 'function') {
      throw new TypeError(`${this.name}.apply: the class needs the static methods forward and backward.`);
    }
    const ctx = new FunctionCtx(args.map((value) => value instanceof Tensor && value.requiresGrad));
    const result: unknown = noGrad(() => this.forward(ctx as never, ...args));
    // The graph outlives a scope that is open now, and `backward` will read these.
    forEachTensor(ctx, (tensor) => tensor.keep());

    const inputs = args.filter((value) => value instanceof Tensor);
    const outputs = (isArray(result) ? result : [result]) as Tensor[];
    const backward = backwardOf(
      this as unknown as Definition,
      ctx,
      args.map((value) => value instanceof Tensor),
    );
    const recorded = FunctionCtx.record(ctx, call, inputs, outputs, backward);
    return (isArray(result) ? recorded : recorded[0]) as unknown as Result;
  }
}
