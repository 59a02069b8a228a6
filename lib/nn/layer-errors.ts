// An error inside a built-in layer names that layer. The user called the layer, and may never have heard of its kernel.
import { types } from 'node:util';
import { isSealed } from './intermediates';
import type { Module } from './module';

/** How the errors of operators and of the functions of `F` begin. Those of layers begin with a capital. */
const FUNCTION_NAME = /^(?:(?:torch|F|Tensor)\.[\w.]+|[a-z_]\w*)(?=: )/;

const fromParametrizations = new WeakSet<object>();

/** Runs a parametrization, which may be the user's code. The layer that reads its tensor leaves its errors as they are. */
export function keepingErrorNames<T>(parametrization: () => T): T {
  try {
    return parametrization();
  } catch (error) {
    if (types.isNativeError(error)) fromParametrizations.add(error);
    throw error;
  }
}

/** Whether only built-in code runs inside the `forward` of `layer`, apart from its parametrizations. Hooks run outside it. */
function runsOnlyBuiltIns(layer: Module): boolean {
  const hasFunction = Object.entries(layer).some(
    ([field, value]) => field !== 'forward' && typeof value === 'function',
  );
  return (
    !hasFunction &&
    layer.namedChildren().every(([name, child]) => name === 'parametrizations' || isSealed(child))
  );
}

function rename(error: unknown, layer: Module): void {
  if (!types.isNativeError(error) || fromParametrizations.has(error)) return;
  if (!FUNCTION_NAME.test(error.message) || !runsOnlyBuiltIns(layer)) return;
  const { message, stack } = error;
  error.message = message.replace(FUNCTION_NAME, () => layer.constructor.name);
  error.stack = stack?.replace(message, () => error.message);
}

const wrapped = new WeakSet<object>();

/** Makes the `forward` of a built-in class put the layer's name on the errors of what it calls. */
export function nameErrorsAfter(type: { prototype: object }): void {
  let holder = type.prototype as Module | null;
  while (holder && !Object.hasOwn(holder, 'forward')) holder = Object.getPrototypeOf(holder) as Module | null;
  if (!holder || wrapped.has(holder)) return;
  wrapped.add(holder);
  const unnamed: Module['forward'] = Reflect.get(holder, 'forward');
  holder.forward = function forward(this: Module, ...args: unknown[]): unknown {
    try {
      return unnamed.apply(this, args);
    } catch (error) {
      rename(error, this);
      throw error;
    }
  };
}
