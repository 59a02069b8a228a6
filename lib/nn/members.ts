// What a module holds. Nothing is registered on assignment: parameters and children are found by looking
// through the module's own fields whenever they are asked for, which is what lets class fields work.
import { isArray } from '../common/values';
import { Parameter, Tensor } from '../tensor';
import { beforeFreeing } from '../tensor/memory';
import type { Module } from './module';

/** The method that lists a module's fields in order. Having it is what makes a value a module. */
export const fieldsOf = Symbol('fieldsOf');
/** The method that gives a field's name in state dicts, where built-in layers use PyTorch's spelling. */
export const keyOf = Symbol('keyOf');
/** The method by which a layer hears that its own tensors have new memory, after a move, a cast or a copy. */
export const onNewMemory = Symbol('onNewMemory');

/** An array whose first items hold no member is data, such as a vocabulary, and is not searched further. */
const MAX_ITEMS_WITHOUT_MEMBER = 256;
const MAX_ARRAY_DEPTH = 4;

interface Place {
  key: string;
  /** The module or array that holds the member, as `holder[field]`. */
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

function collect(
  found: Member[],
  value: unknown,
  key: string,
  holder: object,
  field: string,
  depth = 0,
): void {
  if (value instanceof Parameter) {
    found.push({ kind: 'parameter', value, persistent: true, key, holder, field });
  } else if (isModule(value)) {
    found.push({ kind: 'module', value, key, holder, field });
  } else if (isArray(value) && depth < MAX_ARRAY_DEPTH) {
    const before = found.length;
    for (let i = 0; i < value.length && (i < MAX_ITEMS_WITHOUT_MEMBER || found.length > before); i++) {
      if (typeof value[i] === 'object') collect(found, value[i], `${key}.${i}`, value, String(i), depth + 1);
    }
  }
}

/**
 * The direct members of `module` in PyTorch's order: parameters, buffers, then children. An array takes the
 * place that a `ModuleList` or `ParameterList` would have, among the children.
 */
export function membersOf(module: Module): Member[] {
  const parameters: Member[] = [];
  const buffers: Member[] = [];
  const children: Member[] = [];
  for (const field of module[fieldsOf]()) {
    const value: unknown = Reflect.get(module, field);
    if (typeof value !== 'object' || value === null) continue;
    const key = module[keyOf](field);
    if (value instanceof Parameter || !(value instanceof Tensor)) {
      collect(value instanceof Parameter ? parameters : children, value, key, module, field);
    } else if (Object.hasOwn(module._buffers, field)) {
      buffers.push({ kind: 'buffer', value, persistent: module._buffers[field], key, holder: module, field });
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

/** Puts each replacement in every place that holds the tensor it replaces, so that ties survive. */
export function replaceTensors(module: Module, replacements: ReadonlyMap<Tensor, Tensor>): void {
  if (replacements.size === 0) return;
  for (const { holder, field, value } of tensorMembers(module)) {
    const replacement = replacements.get(value);
    if (replacement) Reflect.set(holder, field, replacement.keep());
  }
}

/** Makes `field` a property that keeps whatever tensor it is given, so a buffer outlives any scope. */
export function defineBuffer(module: Module, field: string, initial: Tensor | null): void {
  let buffer: unknown = initial?.keep() ?? null;
  Object.defineProperty(module, field, {
    enumerable: true,
    configurable: true,
    get: () => buffer,
    set: (value: unknown) => {
      buffer = value instanceof Tensor ? value.keep() : value;
    },
  });
}

/** `mask = this.registerBuffer('mask', …)` as a class field replaces that property with a plain one. This undoes it. */
export function outlastClassField(module: Module, field: string): void {
  beforeFreeing.push(() => {
    const value: unknown = Object.getOwnPropertyDescriptor(module, field)?.value;
    if ((value === null || value instanceof Tensor) && !Object.isSealed(module))
      defineBuffer(module, field, value);
  });
}

/** Makes the buffers of a module whose fields were copied one by one into such properties again. */
export function redefineBuffers(module: Module): void {
  for (const field of Object.keys(module._buffers)) {
    if (Object.hasOwn(module, field))
      defineBuffer(module, field, Reflect.get(module, field) as Tensor | null);
  }
}
