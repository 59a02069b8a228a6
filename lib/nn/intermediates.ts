// When a built-in module may free the tensors that it makes on the way to its output. It may not once a
// user's code can see them: a module, hook or function of theirs is free to store its input or output.
import { MAX_DEPTH } from '../common/tree';
import { Scope, scope, Tensor } from '../tensor';
import { isModule } from './members';
import type { Module } from './module';
import { isScoped } from './scoped-forward';

const builtInPrototypes = new WeakSet<object>();

/** Declares that instances of exactly `type` hold on to no tensor that passes through them. */
export function markBuiltIn(type: { prototype: object }): void {
  builtInPrototypes.add(type.prototype);
}

/** Whether only built-in code runs in a call of `module`. Hooks show as a function in the field `forward`. */
export function isSealed(module: Module, depth = 0): boolean {
  if (!builtInPrototypes.has(Object.getPrototypeOf(module) as object)) return false;
  // Only a field that points back at a parent nests this deep.
  if (depth > MAX_DEPTH) return false;
  for (const field in module) {
    const value: unknown = (module as unknown as Record<string, unknown>)[field];
    if (typeof value === 'function') return false;
    if (!(value instanceof Tensor) && isModule(value) && !isSealed(value, depth + 1)) return false;
  }
  return true;
}

/** Runs `body`, which calls children of `module`, in a scope if nothing else can hold what it makes. */
export function scopeIfSealed<T>(module: Module, body: () => T): T {
  return isSealed(module) ? scope(body) : body();
}

/**
 * Passes `input` through `modules`, each also given `rest`. A tensor between two modules that are sealed or scoped
 * is freed as soon as the second has run, so that inference holds two activations at a time however long the chain.
 */
export function chain(modules: readonly Module[], input: unknown, ...rest: unknown[]): unknown {
  let value = input;
  let output: unknown;
  let owner: Scope | undefined;
  try {
    for (const module of modules) {
      const previous = owner;
      owner = isSealed(module) || isScoped(module) ? new Scope() : undefined;
      if (!owner) {
        previous?.close(value);
        value = module.forward(value, ...rest);
        continue;
      }
      value = runOwned(owner, previous, module, value, rest);
    }
    return (output = value);
  } finally {
    owner?.close(output);
  }
}

/** A function of its own, because a closure in `chain` would grow old and keep its last `value` alive. */
function runOwned(
  owner: Scope,
  previous: Scope | undefined,
  module: Module,
  input: unknown,
  rest: unknown[],
): unknown {
  return owner.run(() => {
    let output: unknown;
    try {
      return (output = module.forward(input, ...rest));
    } finally {
      previous?.close(output);
    }
  });
}
