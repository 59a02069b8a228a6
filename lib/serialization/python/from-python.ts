// Turns the inert values of a pickle into JavaScript's. `builders.ts` lists the only names that it knows,
// and any other becomes a placeholder.
import { MAX_DEPTH } from '../../common/tree';
import { describe, isPlainObject } from '../../common/values';
import { defineField } from '../fields';
import { corrupt, FileFormatError } from '../input-file';
import { isKind, type Pickled, type PickledCall } from '../pickle/values';
import { builderOf, dictClasses, dtypeNamed } from './builders';
import type { Archive, Loader } from './loader';
import { isIndex, stringKeyed, tuples, type Placeholder } from './types';

/** The levels that a pickle spends on what the writer counts as one value: a set's list, a tensor in it, its shape. */
const SPELLING_DEPTH = 3;

const NOT_DENSE = /^torch\.(_utils\._rebuild_(sparse|q|nested|meta|wrapper)|Q\w+Storage)/;

/** A pickle's value as JavaScript sees it. */
export interface Converted {
  value: unknown;
  /** The Python classes and functions that it holds only as plain data. */
  foreignNames: string[];
}

/** Converts `pickled`. Placeholders may stand for anything but weights. */
export function fromPython(pickled: Pickled, archive: Archive): Converted {
  const converter = new Converter(archive);
  const value = converter.convert(pickled);
  converter.checkWeights(value);
  return { value, foreignNames: [...converter.foreignNames] };
}

class Converter implements Loader {
  private readonly converted = new Map<object, unknown>();
  /** The classes and functions that have no counterpart here. */
  readonly foreignNames = new Set<string>();
  /** Each placeholder, and what it stands for if that is a tensor. */
  private readonly placeholders = new Map<unknown, string | undefined>();
  private readonly keyNumbers = new Map<unknown, number>();
  private depth = -1;
  private budget: number;

  constructor(readonly archive: Archive) {
    this.budget = 2 ** 20 + 4 * archive.pickleSize;
  }

  convert(value: Pickled): unknown {
    if (typeof value !== 'object' || value === null) return value;
    if (value.kind === 'float') return value.value;
    if (this.converted.has(value)) return this.converted.get(value);
    return this.remember(
      value,
      this.nested(() => this.compound(value)),
    );
  }

  spend(work: number): void {
    this.budget -= work;
    if (this.budget < 0)
      throw new FileFormatError('its pickle asks for many copies of one value, past the limit for its size.');
  }

  placeholder(call: PickledCall, tensor?: string): Placeholder {
    const { callee, args, items, isKeyed, state } = call;
    // What refers back to this object gets only its name, so that the result has no cycle and can be saved.
    this.remember(call, this.named(callee));
    const placeholder = this.named(callee, tensor);
    this.spend(args.length);
    if (args.length > 0) placeholder.args = args.map((item) => this.convert(item));
    if (items.length > 0) placeholder.items = this.convert({ kind: isKeyed ? 'dict' : 'list', items });
    if (state !== undefined) placeholder.state = this.convert(state);
    return placeholder;
  }

  /** Throws if a placeholder stands for the whole of `root`, or for one of its weights. */
  checkWeights(root: unknown): void {
    const fields = isPlainObject(root) ? root : {};
    const weights = Object.entries(isPlainObject(fields.state_dict) ? fields.state_dict : {})
      .filter(([name]) => !name.endsWith('_extra_state'))
      .map(([, weight]) => weight);
    const lost =
      [root, fields.state_dict, ...weights].find((value) => this.placeholders.has(value)) ??
      Object.values(fields).find((value) => this.placeholders.get(value));
    if (!lost) return;
    const tensor = this.placeholders.get(lost);
    throw new FileFormatError(
      tensor
        ? `it holds ${tensor}. In Python, convert it to a plain tensor first.`
        : `it holds the pickled Python class or function ${describe((lost as Placeholder).$python)}, and loading never runs code from a file. In Python, save only tensors and plain data, such as model.state_dict().`,
    );
  }

  private compound(value: Exclude<Extract<Pickled, object>, { kind: 'float' }>): unknown {
    switch (value.kind) {
      case 'bytes':
        return new Uint8Array(value.value);
      case 'list':
      case 'tuple': {
        const array = this.remember<unknown[]>(value, []);
        if (value.kind === 'tuple') tuples.add(array);
        for (const item of value.items) array.push(this.convert(item));
        return array;
      }
      case 'set':
        return new Set(value.items.map((item) => this.key(item)));
      case 'dict':
        return this.dict(value, value.items);
      case 'global':
        return dtypeNamed(value.name) ?? this.named(value.name);
      case 'persistent':
        return this.named('torch.Storage', 'a bare storage');
      case 'call':
        return this.call(value);
    }
  }

  private call(call: PickledCall): unknown {
    if (dictClasses.has(call.callee)) return this.dict(call, this.entriesOf(call));
    const built = builderOf(call.callee)?.(call, this);
    if (built !== undefined) return built;
    if (NOT_DENSE.test(call.callee))
      return this.placeholder(call, `a tensor that is not dense (${call.callee})`);
    const isTensor = isKind(call.args[0], 'persistent');
    return this.placeholder(
      call,
      isTensor ? `a tensor of an unknown kind, ${describe(call.callee)}` : undefined,
    );
  }

  private nested<T>(convert: () => T): T {
    if (++this.depth > MAX_DEPTH + SPELLING_DEPTH)
      throw new FileFormatError(`it is nested past the limit of ${MAX_DEPTH} levels.`);
    const result = convert();
    this.depth--;
    return result;
  }

  private named(name: string, tensor?: string): Placeholder {
    const placeholder = { $python: name };
    this.foreignNames.add(name);
    this.placeholders.set(placeholder, tensor);
    return placeholder;
  }

  /** A key of a dict or a member of a set. A placeholder could not be saved as one, so it is spelt as text. */
  private key(key: Pickled): unknown {
    if (isKind(key, 'global') && !dtypeNamed(key.name)) return this.named(key.name).$python;
    if (isKind(key, 'tuple')) {
      this.spend(key.items.length);
      const items = this.nested(() => key.items.map((item) => this.key(item)));
      tuples.add(items);
      return items;
    }
    const converted = this.convert(key);
    if (!this.placeholders.has(converted)) return converted;
    const { $python, args = [] } = converted as Placeholder;
    // The one argument of an enum's member names it. Other objects are numbered, so that no two become one key.
    if (args.length === 1 && typeof args[0] !== 'object') {
      const text = `${$python}(${args[0] as string})`;
      this.spend(text.length);
      return text;
    }
    if (!this.keyNumbers.has(converted)) this.keyNumbers.set(converted, this.keyNumbers.size + 1);
    return `${$python}#${this.keyNumbers.get(converted)}`;
  }

  /** The keys and values of an instance of a dict-like class, wherever its way of pickling put them. */
  private entriesOf({ callee, args: [first], items, state }: PickledCall): Pickled[] {
    const given = callee.endsWith('Namespace') ? state : first;
    if (!isKind(given, 'dict', 'list')) return items;
    this.spend(given.items.length);
    if (given.kind === 'dict') return given.items.concat(items);
    const pairs = given.items.flatMap((pair) => {
      if (isKind(pair, 'list', 'tuple') && pair.items.length === 2) return pair.items;
      throw corrupt(`a ${callee} is made of what are not pairs`);
    });
    return pairs.concat(items);
  }

  /** A plain object if the keys are all strings or all indices, which is when they survive being one. */
  private dict(source: object, items: Pickled[]): unknown {
    if (items.length % 2 === 1) throw corrupt('a dict has a key without a value');
    // Lightning before 1.5 keys the states of callbacks by their classes.
    const keys = items
      .filter((_, index) => index % 2 === 0)
      .map((key) => (isKind(key, 'global') && !dtypeNamed(key.name) ? (this.key(key) as string) : key));
    const named = keys.every((key) => typeof key === 'string');
    if (named || keys.every((key) => typeof key === 'number' && isIndex(String(key)))) {
      const object = this.remember(source, {});
      if (named && keys.length > 0) stringKeyed.add(object);
      keys.forEach((key, index) => defineField(object, key as string, this.convert(items[2 * index + 1])));
      return object;
    }
    const map = this.remember(source, new Map<unknown, unknown>());
    keys.forEach((key, index) => map.set(this.key(key), this.convert(items[2 * index + 1])));
    return map;
  }

  private remember<T>(source: object, result: T): T {
    this.converted.set(source, result);
    return result;
  }
}
