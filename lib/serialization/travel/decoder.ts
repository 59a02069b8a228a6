// Builds the objects that the tree of `nodes.ts` describes.
//
// Where a user's constructor has run, the objects that it made are filled in rather than replaced, so the
// closures and hooks that it set up go on seeing the right ones. Such an object is the node's *counterpart*.
import { types } from 'node:util';
import { MisconfigurationError, messageOf } from '../../common/errors';
import { isArray, isPlainObject } from '../../common/values';
import { Parameter, type Tensor } from '../../tensor';
import { defineField } from '../fields';
import { tuples } from '../python/types';
import { tensorOver } from '../storage';
import { travelRules, type Class } from '../built-ins';
import { construct, constructionOf, hasArguments } from './construction';
import { fieldOf } from './counterparts';
import type { CompoundNode, Fields, InstanceNode, TensorNode, TravelNode } from './nodes';
import type { Callable } from './sources';

/** Decodes one graph, from its resolved definitions and its filled storages. */
export class Decoder {
  /** What users' `loadStateDict` methods returned, which may be promises. */
  readonly pending: unknown[] = [];
  private readonly objects = new Map<number, object>();
  private readonly taken = new Set<unknown>();

  constructor(
    private readonly definitions: readonly Callable[],
    private readonly storages: readonly Tensor[],
  ) {}

  decode(node: TravelNode, counterpart?: unknown): unknown {
    if (typeof node !== 'object' || node === null) return node;
    switch (node.kind) {
      case 'ref':
        return this.objects.get(node.id);
      case 'definition':
        return this.definitions[node.index];
      case 'rebuilt':
        return counterpart ?? notRebuilt();
      case 'cloned':
        return this.adopt(node, node.value);
      case 'url':
        return this.adopt(node, new URL(node.href));
      case 'bytes':
        return this.adopt(node, typedArray(node.type, node.bytes));
      case 'tensor':
        return this.adopt(node, this.tensor(node, counterpart));
      case 'instance':
        return this.instance(node, counterpart);
      default:
        return this.container(node, counterpart);
    }
  }

  private container(
    node: CompoundNode & { kind: 'array' | 'set' | 'map' | 'object' },
    counterpart: unknown,
  ): object {
    const free = this.isFree(counterpart) ? counterpart : undefined;
    switch (node.kind) {
      case 'object':
        return this.setFields(this.adopt(node, isPlainObject(free) ? free : {}), node.fields, counterpart);
      case 'array': {
        const array = this.adopt(node, isArray(free) ? (free as unknown[]) : []);
        node.items.forEach((item, index) => (array[index] = this.decode(item, fieldOf(counterpart, index))));
        array.length = node.items.length;
        if (node.tuple) tuples.add(array);
        return array;
      }
      case 'set': {
        const set = this.adopt(node, types.isSet(free) ? free : new Set());
        set.clear();
        for (const item of node.items) set.add(this.decode(item));
        return set;
      }
      case 'map': {
        const before = types.isMap(counterpart) ? new Map(counterpart) : undefined;
        const map = this.adopt(node, types.isMap(free) ? free : new Map());
        map.clear();
        for (const [keyNode, item] of node.entries) {
          const key = this.decode(keyNode);
          map.set(key, this.decode(item, before?.get(key)));
        }
        return map;
      }
    }
  }

  private tensor({ storage, view, requiresGrad, parameter }: TensorNode, counterpart: unknown): Tensor {
    const data = tensorOver(this.storages[storage], view);
    if (!parameter) return data.requiresGrad_(requiresGrad);
    try {
      const fits =
        counterpart instanceof Parameter && this.isFree(counterpart) && counterpart.device !== 'meta';
      if (!fits) return new Parameter(data, requiresGrad);
      counterpart.requiresGrad = false;
      counterpart.data = data;
      return counterpart.requiresGrad_(requiresGrad);
    } finally {
      data.dispose();
    }
  }

  private instance(node: InstanceNode, counterpart: unknown): object {
    const cls = node.definition === undefined ? undefined : this.definitions[node.definition];
    const value = this.adopt(node, this.emptyInstance(node, cls, counterpart));
    const rules = travelRules(Object.getPrototypeOf(value));
    const staysBehind = rules.flatMap((rule) => rule.staysBehind ?? []);
    this.setFields(value, node.fields, node.construct === 'never' ? counterpart : value, staysBehind);
    rules.forEach((rule, index) => {
      const state = this.decode(node.states[index]);
      rule.setState?.(value, state);
    });
    if ('stateDict' in node) {
      this.pending.push(
        (value as { loadStateDict(state: unknown): unknown }).loadStateDict(this.decode(node.stateDict)),
      );
    }
    return value;
  }

  /** The object to fill in. The counterpart is preferred, because closures of the enclosing object may hold it. */
  private emptyInstance(node: InstanceNode, cls: Callable | undefined, counterpart: unknown): object {
    if (!cls) {
      const made = counterpart ?? notRebuilt();
      return this.taken.has(made) ? blank(made.constructor) : made;
    }
    const own = this.isFree(counterpart) && counterpart.constructor === cls ? counterpart : undefined;
    if (node.construct === 'never') {
      // The arguments are unused here, but later nodes may refer to what is inside them.
      const before = own && node.args.length > 0 ? constructionOf(own, cls)?.args : undefined;
      node.args.forEach((arg, index) => this.decode(arg, before?.[index]));
      return own ?? blank(cls);
    }
    const args = node.args.map((arg) => this.decode(arg));
    if (own && hasArguments(own, cls, args)) return own;
    try {
      return construct(cls, args);
    } catch (error) {
      if (node.construct === 'try') return blank(cls);
      throw new MisconfigurationError(`deserialize: new ${cls.name}() failed: ${messageOf(error)}`, {
        cause: error,
      });
    }
  }

  /** Leaves `target` with exactly `fields`. Setters on the object itself, such as a buffer's, are used. */
  private setFields(
    target: object,
    fields: Fields,
    counterpart: unknown,
    staysBehind: readonly string[] = [],
  ): object {
    const wanted = new Set([...fields.map(([name]) => name), ...staysBehind]);
    for (const name of Object.keys(target)) if (!wanted.has(name)) Reflect.deleteProperty(target, name);
    for (const [name, node] of fields) {
      const value = this.decode(node, fieldOf(counterpart, name));
      if (Object.hasOwn(target, name)) Reflect.set(target, name, value);
      else defineField(target, name, value);
    }
    return target;
  }

  /** Whether `counterpart` may be filled in: it is not frozen, and no other node has become it. */
  private isFree(counterpart: unknown): counterpart is object {
    return (
      typeof counterpart === 'object' && Object.isExtensible(counterpart) && !this.taken.has(counterpart)
    );
  }

  private adopt<T extends object>(node: { id: number }, value: T): T {
    this.objects.set(node.id, value);
    this.taken.add(value);
    return value;
  }
}

function blank(cls: Callable): object {
  const rule = travelRules(cls.prototype).findLast((each) => each.blank !== undefined);
  return rule?.blank?.(cls as Class) ?? (Object.create(cls.prototype as object) as object);
}

function typedArray(type: string, bytes: Uint8Array): object {
  const { buffer } = new Uint8Array(bytes);
  if (type === 'Buffer') return Buffer.from(buffer);
  return new (Reflect.get(globalThis, type) as new (buffer: ArrayBuffer) => object)(buffer);
}

function notRebuilt(): never {
  throw new MisconfigurationError(
    'deserialize: a constructor made other fields here than it did for the sender. It must depend on its argument alone.',
  );
}
