// The module that `setup` returns: the user's own, but for its forward passes.
import { describe } from '../common/values';
import type { Module, StateDict } from '../nn';
import type { PrecisionPlugin } from '../plugins';
import { autocastDtypeOf, computeDtypeOf } from '../plugins/precision/dtypes';
import { getDefaultDtype, mapTensors, scope, type DType, type FloatDType } from '../tensor';
import type { Placements } from './placements';
import { markWrapped } from './wrappers';

type Method = (...args: unknown[]) => unknown;

/** What a module gains by being set up. */
export interface FabricModuleMembers<M extends Module> {
  /** The module as it was given, whose `forward` knows nothing of the precision. A field of this name comes first. */
  readonly module: M;
  /** Has a method, given by name or by itself, run as `forward` does: in the precision, and divided among replicas. */
  markForwardMethod(method: string | ((...args: never) => unknown)): void;
}

/** A module that a Fabric has set up. It has all the members of the original, and shares its state. */
export type FabricModule<M extends Module = Module> = M & FabricModuleMembers<M>;

const FORWARD_METHODS = ['forward', 'trainingStep', 'validationStep', 'testStep', 'predictStep'];

function cast<T>(value: T, to: FloatDType, applies: (dtype: DType) => boolean): T {
  return mapTensors(value, (tensor) =>
    tensor.dtype !== to && applies(tensor.dtype) ? tensor.to(to) : tensor,
  );
}

/** Runs `method` in the precision. What comes out in 16 bits is widened, so that a loss is computed in full. */
function inPrecision(precision: PrecisionPlugin, args: readonly unknown[], method: Method): unknown {
  const [dtype, lowered] = [computeDtypeOf(precision), autocastDtypeOf(precision)];
  const converted = precision.convertInput(args) as unknown[];
  const inputs = lowered ? cast(converted, lowered, (given) => given.includes('float')) : converted;
  const output = precision.forwardContext(() => method(...inputs));
  return dtype.endsWith('16') ? cast(output, getDefaultDtype(), (given) => given === dtype) : output;
}

/** Whole copies of sharded weights. A rank may ask for them alone, while the others wait in a call of the Fabric. */
function gatheredState(module: Module, options?: Parameters<Module['stateDict']>[0]): StateDict {
  if (options?.keepVars) return module.stateDict(options);
  return mapTensors(module.stateDict({ ...options, keepVars: true }), (tensor) =>
    scope(() => tensor.detach().clone()),
  );
}

/** A stand-in for `module`, which `placements` has. */
export function wrapModule<M extends Module>(module: M, placements: Placements): FabricModule<M> {
  const forwardMethods = new Set<PropertyKey>(FORWARD_METHODS);
  const { lazyMethods = [] } = module.constructor as { lazyMethods?: readonly PropertyKey[] };
  const members: FabricModuleMembers<M> = {
    module,
    markForwardMethod(method) {
      const name = typeof method === 'function' ? method.name : method;
      if (typeof name === 'string' && typeof Reflect.get(module, name) === 'function')
        return void forwardMethods.add(name);
      throw new TypeError(
        `markForwardMethod: ${describe(method)} is not a method of ${module.constructor.name}.`,
      );
    },
  };

  const invoke = (key: PropertyKey, method: Method, args: unknown[]): unknown => {
    const { strategy, sharded, isClosed } = placements;
    // A method cannot reach #private fields through a proxy, so its `this` is the module itself.
    const bound = method.bind(module);
    // The precision's context refuses a promise, so the result leaves it in an array.
    if (lazyMethods.includes(key)) return strategy.precisionPlugin.forwardContext(() => [bound(...args)])[0];
    if (forwardMethods.has(key))
      return placements.forward(module, args, (part) => inPrecision(strategy.precisionPlugin, part, bound));
    if (key === 'stateDict' && sharded?.shardedWeights && !isClosed)
      return gatheredState(module, ...(args as []));
    const result = bound(...args);
    return result === module ? wrapper : result;
  };

  const wrapper = new Proxy(module, {
    get(_, key): unknown {
      const value: unknown = Reflect.get(key in module ? module : members, key);
      const isMethod = key in module && key !== 'constructor' && !Object.hasOwn(module, key);
      if (typeof value !== 'function' || !(isMethod || forwardMethods.has(key))) return value;
      // The computed key gives the function the method's name, by which `markForwardMethod` knows it.
      const name = String(key);
      return { [name]: (...args: unknown[]) => invoke(key, value as Method, args) }[name];
    },
    set: (_, key, value) => Reflect.set(module, key, value),
  }) as FabricModule<M>;
  return markWrapped(wrapper, module);
}
