// `static scoped = true`: a class's `forward` frees what it makes and does not return.
import { scope } from '../tensor';
import type { Module } from './module';

const scopedMethods = new WeakSet<object>();

/** Whether a call of `module` runs wholly in a scope. With hooks, it does not. */
export function isScoped(module: Module): boolean {
  return scopedMethods.has(Reflect.get(module, 'forward'));
}

/** Wraps the `forward` of a class in a scope, once. Instances are left as they are, and so can be copied. */
export function scopeForward(prototype: Module): void {
  const forward: Module['forward'] = Reflect.get(prototype, 'forward');
  if (scopedMethods.has(forward)) return;
  function scoped(this: Module, ...args: unknown[]): unknown {
    return scope(() => forward.apply(this, args));
  }
  scopedMethods.add(scoped);
  Object.defineProperty(prototype, 'forward', { value: scoped, writable: true, configurable: true });
}
