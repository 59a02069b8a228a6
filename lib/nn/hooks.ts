// Hooks on modules. A module with none is called straight through its class's `forward`. The first hook
// shadows that with a property on the instance, and removing the last one takes the property away again.
import { describe, isArray } from '../common/values';
import type { RemovableHandle, Tensor } from '../tensor';
import { withBackwardHooks, type BackwardHooks } from './backward-hooks';
import type { Module } from './module';
import type { IncompatibleKeys, StateDict } from './state-dict';

/** Options of the methods that register a hook. */
export interface HookOptions {
  /** Runs the hook before those already registered. */
  prepend?: boolean;
}

interface Hooks extends BackwardHooks {
  forwardPre: readonly ((module: Module, args: unknown[]) => unknown)[];
  forward: readonly ((module: Module, args: unknown[], output: unknown) => unknown)[];
  /** Those of `forward` that also run when the call throws. */
  forwardFailure: readonly ((module: Module, args: unknown[], output: unknown) => unknown)[];
  stateDictPre: readonly ((module: Module, prefix: string) => void)[];
  stateDictPost: readonly ((module: Module, state: StateDict, prefix: string) => void)[];
  loadPre: readonly ((module: Module, state: Record<string, Tensor>, prefix: string) => void)[];
  loadPost: readonly ((module: Module, keys: IncompatibleKeys) => void)[];
}

type Kind = keyof Hooks;

const CALL_KINDS = ['forwardPre', 'forward', 'backwardPre', 'backward'] as const;
const NO_HOOKS: Hooks = {
  forwardPre: [],
  forward: [],
  forwardFailure: [],
  backwardPre: [],
  backward: [],
  stateDictPre: [],
  stateDictPost: [],
  loadPre: [],
  loadPost: [],
};

/** Lists are replaced and never changed, so a hook may add or remove hooks while it runs. */
const registered = new WeakMap<Module, Hooks>();
/** For each intercepted module, the instance's own `forward` that was shadowed, if it had one. */
const shadowed = new WeakMap<Module, PropertyDescriptor | undefined>();

/** The hooks of `module`, by kind. */
export function hooksOf(module: Module): Hooks {
  return registered.get(module) ?? NO_HOOKS;
}

/** How many hooks `module` has, of all kinds. */
export function countHooks(module: Module): number {
  return Object.values(hooksOf(module)).flat().length;
}

/** A one-line arrow such as `(m, args, y) => seen.push(y)` returns a number that is not meant as a result. */
const isReplacement = (result: unknown): result is object => typeof result === 'object' && result !== null;

function callWithHooks(module: Module, forward: Module['forward'], args: unknown[]): unknown {
  const hooks = hooksOf(module);
  let output: unknown;
  try {
    for (const hook of hooks.forwardPre) {
      const result = hook(module, args);
      if (isReplacement(result)) args = isArray(result) ? [...result] : [result];
    }
    output =
      hooks.backward.length + hooks.backwardPre.length > 0
        ? withBackwardHooks(module, hooks, args, (inputs) => forward.apply(module, inputs))
        : forward.apply(module, args);
  } catch (error) {
    for (const hook of hooks.forwardFailure) hook(module, args, undefined);
    throw error;
  }
  for (const hook of hooks.forward) {
    const result = hook(module, args, output);
    if (isReplacement(result)) output = result;
  }
  return output;
}

function setHooks(module: Module, hooks: Hooks): void {
  registered.set(module, hooks);
  const needed = CALL_KINDS.some((kind) => hooks[kind].length > 0);
  if (needed === shadowed.has(module)) return;
  if (needed) {
    const forward: Module['forward'] = Reflect.get(module, 'forward');
    shadowed.set(module, Object.getOwnPropertyDescriptor(module, 'forward'));
    // Enumerable, so that a hooked module is refused by `serialize` and does not arrive without its hooks.
    Object.defineProperty(module, 'forward', {
      value: (...args: unknown[]) => callWithHooks(module, forward, args),
      enumerable: true,
      configurable: true,
      writable: true,
    });
  } else {
    restoreForward(module, shadowed.get(module));
    shadowed.delete(module);
  }
}

function restoreForward(module: Module, own: PropertyDescriptor | undefined): void {
  if (own) Object.defineProperty(module, 'forward', own);
  else Reflect.deleteProperty(module, 'forward');
}

/** Adds `hook` to the lists `kinds` of `module`. `call` opens the message of an error. */
export function addHook(
  call: string,
  module: Module,
  kinds: Kind[],
  hook: unknown,
  prepend = false,
): RemovableHandle {
  if (typeof hook !== 'function')
    throw new TypeError(`${call}: expected a function, received ${describe(hook)}.`);
  // Its own identity lets one function be registered twice, and removed once.
  const entry = (...args: unknown[]): unknown => Reflect.apply(hook, undefined, args);
  const update = (change: (list: readonly unknown[]) => unknown[]): void => {
    const hooks = hooksOf(module);
    setHooks(module, { ...hooks, ...Object.fromEntries(kinds.map((kind) => [kind, change(hooks[kind])])) });
  };
  update((list) => (prepend ? [entry, ...list] : [...list, entry]));
  return { remove: () => update((list) => list.filter((other) => other !== entry)) };
}

/** Gives `copy`, whose fields were copied from `source`, hooks of its own that equal those of `source`. */
export function copyHooks(source: Module, copy: Module): void {
  if (shadowed.has(source)) restoreForward(copy, shadowed.get(source));
  if (registered.has(source)) setHooks(copy, hooksOf(source));
}
