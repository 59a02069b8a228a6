// What a module holds. Nothing is registered on assignment: parameters and children are found by looking
// through the module's own fields whenever they are asked for, which is what lets class fields work.
import { types } from 'node:util';
import { isContainer, MAX_DEPTH } from '../common/tree';
import { describe, isArray } from '../common/values';
import { Parameter, Tensor } from '../tensor';
import { runBeforeFreeing } from '../tensor/memory';
import type { Module } from './module';

/** The method that lists a module's fields in order. Having it is what makes a value a module. */
export const fieldsOf = Symbol('fieldsOf');
/** The method that gives a field's name in state dicts, where built-in layers use PyTorch's spelling. */
export const keyOf = Symbol('keyOf');
/** The method by which a layer hears that its own tensors have new memory, after a move, a cast or a copy. */
export const onNewMemory = Symbol('onNewMemory');
/** The method by which a child hears that its owner has been copied field by field, which leaves accessors behind. */
export const onOwnerCopied = Symbol('onOwnerCopied');
/** The method by which a module may rename the keys of a state dict that is about to be loaded. */
export const beforeLoad = Symbol('beforeLoad');

/** A container whose first items hold nothing of interest is data, such as a vocabulary, and is not searched further. */
const MAX_ITEMS_WITHOUT_FIND = 256;

interface Place {
  /** The dotted name within the module. */
  key: string;
  /** The module or container that holds the value, under `field`. */
  holder: object;
  field: string;
}

/** A parameter or buffer, and where it is kept. */
export interface TensorMember extends Place {
  kind: 'parameter' | 'buffer';
  value: Tensor;
  persistent: boolean;
}

/** A parameter, buffer or child, and where it is kept. */
export type Member = TensorMember | (Place & { kind: 'module'; value: Module });

/** `value instanceof Module`, for the files that `Module` itself imports. */
export function isModule(value: unknown): value is Module {
  return typeof value === 'object' && value !== null && fieldsOf in value;
}

/** Throws unless `value` is a module. */
export function checkModule(call: string, value: unknown): void {
  if (!isModule(value)) throw new TypeError(`${call}: expected an nn.Module, received ${describe(value)}.`);
}

/** An item of a Set, or of a Map whose key is an object, is named by its place. */
function* entriesOf(holder: object): Iterable<[string | number, unknown]> {
  let place = 0;
  if (isArray(holder) || types.isSet(holder)) for (const item of holder) yield [place++, item];
  else if (!types.isMap(holder)) yield* Object.entries(holder);
  else for (const [key, item] of holder) yield [Object(key) === key ? `#${place++}` : String(key), item];
}

/**
 * The one search of the fields of a module, or of another object: each value for which `isWanted` holds, in a field
 * or below one. It looks inside the objects for which `enters` holds, by default arrays, plain objects and Maps.
 */
export function findInFields<T>(
  root: object,
  isWanted: (value: object, holder: object, field: string) => value is T & object,
  enters: (value: object) => boolean = isContainer,
): (Place & { value: T })[] {
  const found: (Place & { value: T })[] = [];
  const entered = new Set<object>();
  const search = (value: object, key: string, holder: object, field: string, depth: number): void => {
    if (isWanted(value, holder, field)) return void found.push({ value, key, holder, field });
    if (!enters(value) || entered.has(value) || depth > MAX_DEPTH) return;
    entered.add(value);
    const before = found.length;
    let count = 0;
    for (const [name, item] of entriesOf(value)) {
      if (++count > MAX_ITEMS_WITHOUT_FIND && found.length === before) break;
      if (typeof item === 'object' && item !== null)
        search(item, `${key}.${name}`, value, String(name), depth + 1);
    }
    // An array of members that is held twice is listed twice, as a shared `ModuleList` is.
    if (found.length > before && isArray(value)) entered.delete(value);
  };
  for (const field of isModule(root) ? root[fieldsOf]() : Object.keys(root)) {
    const value: unknown = Reflect.get(root, field);
    if (typeof value === 'object' && value !== null)
      search(value, isModule(root) ? root[keyOf](field) : field, root, field, 0);
  }
  return found;
}

function isMember(value: object, holder: object, field: string): value is Tensor | Module {
  if (!(value instanceof Tensor)) return isModule(value);
  return value instanceof Parameter || (isModule(holder) && Object.hasOwn(holder._buffers, field));
}

/**
 * The direct members of `module` in PyTorch's order: parameters, buffers, then children. An array takes the
 * place that a `ModuleList` or `ParameterList` would have, among the children.
 */
export function membersOf(module: Module): Member[] {
  // A class field that names a buffer is bound to it now, if nothing has done that yet.
  runBeforeFreeing();
  const [parameters, buffers, children]: Member[][] = [[], [], []];
  for (const { value, key, holder, field } of findInFields(module, isMember, isArray)) {
    if (!(value instanceof Tensor)) {
      children.push({ kind: 'module', value, key, holder, field });
    } else if (value instanceof Parameter) {
      const list = holder === module ? parameters : children;
      list.push({ kind: 'parameter', value, persistent: true, key, holder, field });
    } else {
      buffers.push({ kind: 'buffer', value, persistent: module._buffers[field], key, holder, field });
    }
  }
  return parameters.concat(buffers, children);
}

/** What {@link walk} calls. `prefix` is the module's path with a closing dot, or empty at an unnamed root. */
export interface Visitor {
  /** Returning `false` skips the module and all below it. */
  enter?(module: Module, prefix: string): boolean | void;
  tensor?(member: TensorMember, key: string): void;
  leave?(module: Module, prefix: string): void;
}

/**
 * Visits `module` and all below it in state-dict order, a shared module once for each path to it.
 * A field that points back at a module on the current path is not followed.
 */
export function walk(module: Module, visitor: Visitor, prefix = '', path: Module[] = []): void {
  if (visitor.enter?.(module, prefix) === false) return;
  path.push(module);
  for (const member of membersOf(module)) {
    if (member.kind !== 'module') visitor.tensor?.(member, prefix + member.key);
    else if (!path.includes(member.value)) walk(member.value, visitor, `${prefix}${member.key}.`, path);
  }
  path.pop();
  visitor.leave?.(module, prefix);
}

/** Every place in and below `module` that holds a parameter or buffer. */
export function tensorMembers(module: Module): TensorMember[] {
  const members: TensorMember[] = [];
  walk(module, { tensor: (member) => members.push(member) });
  return members;
}

/** A text that two modules share if their tensors have the same shapes and dtypes, and the same ones are frozen. */
export function layoutOf(module: Module): string {
  return tensorMembers(module)
    .map(({ value }) => `${value.dtype} ${value.shape.join()} ${value.requiresGrad}`)
    .join();
}

/** Puts each replacement in every field and array that holds the tensor it replaces, so that ties and aliases survive. */
export function replaceTensors(root: Module, replacements: ReadonlyMap<Tensor, Tensor>): void {
  if (replacements.size === 0) return;
  const isReplaced = (value: object): value is Tensor => replacements.has(value as Tensor);
  walk(root, {
    leave(module) {
      for (const { value, holder, field } of findInFields(module, isReplaced, isArray)) {
        // An array of plain tensors is data, which its owner may share with others.
        if (holder === module || value instanceof Parameter)
          Reflect.set(holder, field, replacements.get(value)!.keep());
      }
    },
  });
}
