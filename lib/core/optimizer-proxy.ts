// The optimizer that a module gets from `optimizers()` and in `optimizerStep`: the real one, but for its `step`.
import type { Optimizer } from '../optim';
import type { Tensor } from '../tensor';
import type { Closure } from './optimizers';

const TARGET = Symbol('target');

/** `optimizer`, with `step` and any `members` in place of its own. */
export function proxyOptimizer(
  optimizer: Optimizer,
  step: (closure?: Closure) => Tensor | null,
  members: object = {},
): Optimizer {
  return new Proxy(optimizer, {
    get(target, key): unknown {
      if (key === 'step') return step;
      if (key === TARGET) return target;
      if (Object.hasOwn(members, key)) return Reflect.get(members, key);
      const value: unknown = Reflect.get(target, key);
      // Bound, because a method cannot reach #private fields through a proxy.
      return typeof value === 'function' && key !== 'constructor' ? value.bind(target) : value;
    },
    set: (target, key, value) => Reflect.set(target, key, value),
  });
}

/** The real optimizer, whether or not `optimizer` is a proxy. */
export function unwrapOptimizer(optimizer: Optimizer): Optimizer {
  return (Reflect.get(optimizer, TARGET) as Optimizer | undefined) ?? optimizer;
}
