// Full backward hooks. A module's inputs and outputs each pass through an identity node of the graph, whose
// backward has all their gradients at once.
import { describe, isArray } from '../common/values';
import { autograd, isGradEnabled, Tensor } from '../tensor';
import type { Module } from './module';

/** One gradient for each argument or output of a module, with `null` where there is none. */
export type Gradients = (Tensor | null)[];

/** A module's hooks on the backward pass. */
export interface BackwardHooks {
  backwardPre: readonly ((module: Module, gradOutput: Gradients) => unknown)[];
  backward: readonly ((module: Module, gradInput: Gradients, gradOutput: Gradients) => unknown)[];
}

const needsGradient = (value: unknown): value is Tensor => value instanceof Tensor && value.requiresGrad;

/** `values` with each tensor that needs a gradient rerouted, so that backward passes through `onBackward`. */
function tap(values: readonly unknown[], onBackward: (gradients: Gradients) => Gradients): unknown[] {
  const places = values.flatMap((value, i) => (needsGradient(value) ? i : []));
  if (places.length === 0) return [...values];
  const length = values.length;

  class Tap extends autograd.Function {
    static forward(ctx: autograd.FunctionCtx, ...tensors: Tensor[]): Tensor[] {
      ctx.setMaterializeGrads(false);
      return tensors;
    }

    static backward(_ctx: unknown, ...arrived: Gradients): Gradients {
      const gradients = onBackward(Array.from({ length }, (_, i) => arrived[places.indexOf(i)] ?? null));
      return places.map((i) => gradients[i]);
    }
  }
  const rerouted = Tap.apply(...values.filter(needsGradient));
  return values.map((value, i) => rerouted[places.indexOf(i)] ?? value);
}

function replace(module: Module, gradients: Gradients, result: unknown): Gradients {
  if (typeof result !== 'object' || result === null) return gradients;
  if (isArray(result) && result.length === gradients.length) return result as Gradients;
  throw new TypeError(
    `A backward hook of ${module.constructor.name} must return nothing or an array of ` +
      `${gradients.length} gradients, received ${describe(result)}.`,
  );
}

/** Calls `forward` on `args` so that `hooks` run when gradients flow back through that call. */
export function withBackwardHooks(
  module: Module,
  hooks: BackwardHooks,
  args: unknown[],
  forward: (args: unknown[]) => unknown,
): unknown {
  if (!isGradEnabled()) return forward(args);
  const reachesInputs = args.some(needsGradient);
  const none = args.map(() => null);
  let gradOutput: Gradients = [];

  const atInputs = (gradInput: Gradients): Gradients => {
    const seen = gradOutput;
    gradOutput = [];
    return hooks.backward.reduce(
      (current, hook) => replace(module, current, hook(module, current, seen)),
      gradInput,
    );
  };
  const atOutputs = (arrived: Gradients): Gradients => {
    const gradients = hooks.backwardPre.reduce(
      (current, hook) => replace(module, current, hook(module, current)),
      arrived,
    );
    if (hooks.backward.length > 0) gradOutput = gradients;
    if (!reachesInputs) atInputs(none);
    return gradients;
  };

  const output = forward(hooks.backward.length > 0 ? tap(args, atInputs) : args);
  return isArray(output) ? tap(output, atOutputs) : tap([output], atOutputs)[0];
}
