// Turns an object graph into the tree of `nodes.ts`, or refuses it by the path of what cannot travel.
//
// A user's constructor makes much that cannot be sent, such as arrow functions and layers of unexported
// classes. To learn whether it makes a given value, the encoder runs it once more and looks at the same place
// in that *twin*. The receiver's own run of the constructor then supplies the value.
import { types } from 'node:util';
import { MisconfigurationError, messageOf } from '../../common/errors';
import { contentsOf, MAX_DEPTH } from '../../common/tree';
import { describe, isArray, isPlainObject } from '../../common/values';
import { warnOnce } from '../../common/warn';
import { Parameter, Tensor } from '../../tensor';
import { countTensorHooks } from '../../tensor/autograd/hooks';
import { formatPath } from '../fields';
import { tuples } from '../python/types';
import { unwritable, type StorageSet } from '../storage';
import { builtInName, travelRules } from '../built-ins';
import { construct, constructionOf, hasArguments, hasPrivateMembers, userClasses } from './construction';
import type { Construction } from './construction';
import { fieldOf, isSameKind } from './counterparts';
import type { CompoundNode, Definition, Fields, InstanceNode, TravelNode } from './nodes';
import { definitionOf, hasSource, type Callable } from './sources';

/** Gives what a constructor puts in the place of the current value. Asking obliges the receiver to run it. */
type Twin = () => unknown;
const noTwin: Twin = () => undefined;

/** Node writes the length of a typed array in 32 bits, whatever it is. */
const MAX_VIEW_BYTES = 2 ** 32 - 1;

/** Encodes one graph. `call` and `root` open the message of a refusal. */
export class Encoder {
  readonly definitions: Definition[] = [];
  private readonly definitionIndices = new Map<Callable, number>();
  private readonly ids = new Map<object, number>();
  /** Objects whose constructor's arguments are being encoded, and whether those lead back to the object. */
  private readonly unborn = new Map<object, boolean>();
  private readonly path: unknown[] = [];
  /** Why the nearest enclosing constructor could not be run, for the refusal that follows from it. */
  private obstacle = '';

  constructor(
    private readonly storages: StorageSet,
    private readonly call: string,
    private readonly root: string,
  ) {}

  encode(value: unknown, twin = noTwin): TravelNode {
    if (typeof value === 'symbol') return this.rebuilt(value, twin, 'a symbol. Use a string');
    if (typeof value === 'function' && !isCallableInstance(value)) return this.callable(value, twin);
    if (value === null || (typeof value !== 'object' && typeof value !== 'function'))
      return value as TravelNode;
    const known = this.ids.get(value);
    if (known !== undefined) {
      if (this.unborn.has(value)) this.unborn.set(value, true);
      return { kind: 'ref', id: known };
    }
    if (isLive(value)) {
      const what = `${describe(value)}, which belongs to this thread. Create it in setup(), where it is used`;
      return this.rebuilt(value, twin, what);
    }
    if (ArrayBuffer.isView(value) && value.byteLength > MAX_VIEW_BYTES)
      throw this.refusal(`${describe(value)} past the limit of ${MAX_VIEW_BYTES} bytes. Make it a tensor`);
    if (types.isNativeError(value) && isTooDeep(value))
      throw this.refusal(`an error whose cause is nested past the limit of ${MAX_DEPTH} levels`);
    const id = this.ids.size;
    this.ids.set(value, id);
    return leaf(value, id) ?? this.compound(value, id, twin);
  }

  private compound(value: object, id: number, twin: Twin): CompoundNode {
    if (value instanceof Tensor) return this.tensor(value, id, twin);
    if (isArray(value)) {
      const items = Array.from(value, (item, index) => this.child(index, item, twin));
      return { kind: 'array', id, items, tuple: tuples.has(value) };
    }
    if (types.isSet(value))
      return { kind: 'set', id, items: [...value].map((item, i) => this.child(i, item)) };
    if (types.isMap(value)) {
      const entries = [...value].map(([key, item]): [TravelNode, TravelNode] => [
        this.child('key', key),
        this.child(key, item, twin),
      ]);
      return { kind: 'map', id, entries };
    }
    return isPlainObject(value)
      ? { kind: 'object', id, fields: this.fields(value, twin) }
      : this.instance(value, id, twin);
  }

  private tensor(tensor: Tensor, id: number, twin: Twin): CompoundNode {
    const fault = unwritable(tensor);
    if (fault) throw this.refusal(fault);
    // Of the tensors that a constructor makes, only parameters are filled in and so keep their hooks.
    this.checkHooks(tensor, tensor instanceof Parameter ? twin : noTwin, countTensorHooks);
    const { index, view } = this.storages.add(tensor);
    const { requiresGrad } = tensor;
    return { kind: 'tensor', id, storage: index, view, requiresGrad, parameter: tensor instanceof Parameter };
  }

  /** An instance with a constructor of its own is made by that. If that is not enough, the enclosing one may make it. */
  private instance(value: object, id: number, outer: Twin): InstanceNode {
    const cls = value.constructor as Callable;
    const construction = !builtInName(cls) && hasSource(cls) && constructionOf(value, cls);
    if (!construction) return this.describeInstance(value, id, outer);
    const depth = this.path.length;
    try {
      return this.describeInstance(value, id, outer, construction);
    } catch (refusal) {
      if (!(refusal instanceof MisconfigurationError) || !isSameKind(value, outer())) throw refusal;
      this.path.length = depth;
      for (const [object, later] of this.ids) if (later > id) this.ids.delete(object);
      this.unborn.delete(value);
      return this.describeInstance(value, id, outer);
    }
  }

  private describeInstance(
    value: object,
    id: number,
    outer: Twin,
    construction?: Construction,
  ): InstanceNode {
    const cls = value.constructor as Callable;
    const node: InstanceNode = { kind: 'instance', id, construct: 'never', args: [], fields: [], states: [] };
    const rules = travelRules(Object.getPrototypeOf(value));
    for (const { refusal } of rules) if (refusal) throw this.refusal(refusal);
    const isBuiltIn = builtInName(cls) !== undefined;
    const isPrivate = hasPrivateMembers(cls);
    let twin = outer;
    if (isBuiltIn || hasSource(cls)) {
      node.definition = this.definition(cls);
      if (!isBuiltIn) twin = this.ownTwin(value, node, construction, outer);
      if (isPrivate && !isSameKind(value, twin())) {
        throw this.refusal(`${describe(value)}, whose #private fields only its constructor can make`);
      }
    } else if (!isSameKind(value, outer())) {
      const remedy = `Export ${cls.name || 'it'} and give it its own \`static source = import.meta.url\``;
      throw this.refusal(`${describe(value)}, a class that another process cannot find. ${remedy}`);
    }
    node.fields = this.fields(
      value,
      twin,
      rules.flatMap((rule) => rule.staysBehind ?? []),
    );
    for (const rule of rules) this.checkHooks(value, twin, (each) => rule.countHooks?.(each) ?? 0);
    node.states = rules.map((rule) => this.child('state', rule.getState?.(value)));
    const hasHiddenState = isPrivate || construction?.origin === 'stated';
    if (hasHiddenState && keepsOwnState(value)) node.stateDict = this.child('stateDict()', value.stateDict());
    return node;
  }

  private checkHooks<T extends object>(value: T, twin: Twin, count: (value: T) => number): void {
    if (count(value) === 0 || (isSameKind(value, twin()) && count(twin() as T) === count(value))) return;
    throw this.refusal(
      `${describe(value)}, with a hook that no constructor of yours registers. Register it there or in setup(), or remove it`,
    );
  }

  /** Encodes the constructor's arguments into `node`, and gives the twin that they make. */
  private ownTwin(
    value: object,
    node: InstanceNode,
    construction: Construction | undefined,
    outer: Twin,
  ): Twin {
    const cls = value.constructor as Callable;
    const remedy = 'give the class a method constructorArguments() that returns them';
    const unknown = ` The arguments of new ${cls.name}() are unknown: ${remedy}.`;
    if (!construction) return () => ((this.obstacle = unknown), outer());
    const { args, origin, isInferred, counter } = construction;
    this.unborn.set(value, false);
    node.args = args.map((arg) => this.child(origin === 'hparams' ? origin : 'argument', arg));
    const isCircular = this.unborn.get(value);
    this.unborn.delete(value);
    if (isCircular) {
      if (origin === 'stated')
        throw this.refusal(`${describe(value)}, whose constructorArguments() lead back to it`);
      return () => ((this.obstacle = ` The arguments of new ${cls.name}() lead back to it.`), outer());
    }
    node.construct = ({ stated: 'always', hparams: 'try', fields: 'never' } as const)[origin];
    let made: object | undefined;
    return () => {
      node.construct = 'always';
      try {
        if (made) return made;
        const twin = construct(cls, args);
        // A constructor that changes what it keeps, as `this.size *= 2` does, would change it a second time.
        if (isInferred && !hasArguments(twin, cls, args)) return void (this.obstacle = unknown);
        if (counter) {
          warnOnce(
            `${this.call}: a copy of a ${cls.name} is constructed from the present value of its field '${counter}', which the class changes. If the first arguments matter, ${remedy}.`,
          );
        }
        return (made = twin);
      } catch (error) {
        this.obstacle = ` Running new ${cls.name}() again failed: ${messageOf(error)}`;
      }
    };
  }

  private fields(value: object, twin: Twin, staysBehind: readonly string[] = []): Fields {
    const names = Object.keys(value).filter((name) => !staysBehind.includes(name));
    return names.map((name) => [name, this.child(name, Reflect.get(value, name), twin)]);
  }

  private child(key: unknown, value: unknown, parent = noTwin): TravelNode {
    if (typeof value === 'number' || typeof value === 'string') return value;
    if (this.path.push(key) > MAX_DEPTH) throw this.refusal(`nested past the limit of ${MAX_DEPTH} levels`);
    const node = this.encode(value, () => fieldOf(parent(), key));
    this.path.pop();
    return node;
  }

  private callable(value: Callable, twin: Twin): TravelNode {
    if (builtInName(value) || hasSource(value)) return { kind: 'definition', index: this.definition(value) };
    const remedy =
      'Make it a method, create it in the constructor, or export it and set its `source` to import.meta.url';
    return this.rebuilt(value, twin, `${describe(value)}. ${remedy}`);
  }

  private rebuilt(value: unknown, twin: Twin, what: string): TravelNode {
    if (isSameKind(value, twin())) return { kind: 'rebuilt' };
    throw this.refusal(what);
  }

  private definition(member: Callable): number {
    if (!this.definitionIndices.has(member)) {
      const definition = definitionOf(member);
      if (typeof definition === 'string') throw this.refusal(`out of reach: ${definition}`);
      this.definitionIndices.set(member, this.definitions.push(definition) - 1);
    }
    return this.definitionIndices.get(member)!;
  }

  private refusal(what: string): Error {
    const place = formatPath(this.root, this.path);
    return new MisconfigurationError(`${this.call}: ${place} cannot travel: it is ${what}.${this.obstacle}`);
  }
}

/** Whether the function `value` is an instance of a class that says how to make one, as a collator is. */
function isCallableInstance(value: object): boolean {
  return travelRules(Object.getPrototypeOf(value)).some((rule) => rule.blank !== undefined);
}

/** Whether `value` is tied to this thread or hides its contents: a stream, a socket, a promise and the like. */
function isLive(value: object): boolean {
  if (types.isPromise(value) || types.isWeakMap(value) || types.isWeakSet(value)) return true;
  if (types.isGeneratorObject(value) || types.isExternal(value) || types.isSharedArrayBuffer(value))
    return true;
  return '_eventsCount' in value && !hasSource(value.constructor) && !builtInName(value.constructor);
}

/** V8 copies an error together with its cause, and can write deeper values than it can read. */
function isTooDeep(value: unknown, depth = 0, seen = new Set<object>()): boolean {
  if (typeof value !== 'object' || value === null || seen.has(value)) return false;
  seen.add(value);
  const inner = types.isNativeError(value) ? [value.cause] : [...contentsOf(value)];
  return depth > MAX_DEPTH || inner.some((item) => isTooDeep(item, depth + 1, seen));
}

function leaf(value: object, id: number): CompoundNode | undefined {
  if (ArrayBuffer.isView(value)) {
    const type = Buffer.isBuffer(value) ? 'Buffer' : String(Reflect.get(value, Symbol.toStringTag));
    return {
      kind: 'bytes',
      id,
      type,
      bytes: new Uint8Array(value.buffer, value.byteOffset, value.byteLength),
    };
  }
  if (
    types.isDate(value) ||
    types.isRegExp(value) ||
    types.isNativeError(value) ||
    types.isArrayBuffer(value)
  ) {
    return { kind: 'cloned', id, value };
  }
  return Reflect.get(value, Symbol.toStringTag) === 'URL'
    ? { kind: 'url', id, href: (value as URL).href }
    : undefined;
}

/** Whether the user wrote a `stateDict` and a `loadStateDict`, the one way to reach `#private` state. */
function keepsOwnState(value: object): value is { stateDict(): unknown } {
  const defines = (method: string): boolean =>
    userClasses(value.constructor).some((cls) => Object.hasOwn(cls.prototype as object, method));
  return defines('stateDict') && defines('loadStateDict');
}
