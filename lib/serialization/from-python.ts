// Turns the inert values of a pickle into JavaScript's. `python-builders.ts` lists the only names that it knows.
import { describe } from '../common/values';
import type { Device, Tensor } from '../tensor';
import { defineField } from './fields';
import { corrupt, FileFormatError } from './input-file';
import { MAX_DEPTH } from './limits';
import { isKind, type Pickled, type PickledCall } from './pickle/values';
import { builders, dictClasses, dtypeNamed, type Loader } from './python-builders';
import { isIndex, stringKeyed, tuples } from './python-types';

/** The levels that a pickle spends on what the writer counts as one value: a set's list, a tensor in it, its shape. */
const SPELLING_DEPTH = 3;

/** What the conversion needs from the archive around the pickle. */
export interface Archive {
  /** The length of the pickle, which bounds the work that it may ask for. */
  pickleSize: number;
  /** The storage `key`, which must have `length` bytes. Its contents arrive later. */
  storage(key: string, length: number, device: Device): Tensor;
  /** Hears of each tensor that is made, to free it if loading fails. */
  made(tensor: Tensor): Tensor;
}

/** `value` as JavaScript sees it. */
export function fromPython(value: Pickled, archive: Archive): unknown {
  return new Converter(archive).convert(value);
}

class Converter implements Loader {
  private readonly converted = new Map<object, unknown>();
  private depth = -1;
  private budget: number;

  constructor(readonly archive: Archive) {
    this.budget = 2 ** 20 + 4 * archive.pickleSize;
  }

  convert(value: Pickled): unknown {
    if (typeof value !== 'object' || value === null) return value;
    if (value.kind === 'float') return value.value;
    if (this.converted.has(value)) return this.converted.get(value);
    if (++this.depth > MAX_DEPTH + SPELLING_DEPTH)
      throw new FileFormatError(`it is nested past the limit of ${MAX_DEPTH} levels.`);
    const result = this.compound(value);
    this.depth--;
    return this.remember(value, result);
  }

  spend(work: number): void {
    this.budget -= work;
    if (this.budget < 0)
      throw new FileFormatError('its pickle asks for many copies of one value, past the limit for its size.');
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
        return new Set(value.items.map((item) => this.convert(item)));
      case 'dict':
        return this.dict(value, value.items);
      case 'global':
        return dtypeNamed(value.name) ?? refuse(value.name);
      case 'persistent':
        throw new FileFormatError('it holds a bare storage. In Python, save a tensor instead.');
      case 'call':
        return this.call(value);
    }
  }

  private call(call: PickledCall): unknown {
    if (dictClasses.has(call.callee)) return this.dict(call, this.entriesOf(call));
    const build = builders.get(call.callee) ?? refuse(call.callee);
    return build(call, this);
  }

  /** The keys and values of an instance of a dict-like class, wherever its way of pickling put them. */
  private entriesOf({ callee, args: [first], items, state }: PickledCall): Pickled[] {
    const given = callee === 'argparse.Namespace' ? state : first;
    if (items.length % 2 === 1) throw corrupt(`a ${callee} has a key without a value`);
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
    const keys = items.filter((_, index) => index % 2 === 0);
    const named = keys.every((key) => typeof key === 'string');
    if (named || keys.every((key) => typeof key === 'number' && isIndex(String(key)))) {
      const object = this.remember(source, {});
      if (named && keys.length > 0) stringKeyed.add(object);
      keys.forEach((key, index) => defineField(object, key as string, this.convert(items[2 * index + 1])));
      return object;
    }
    const map = this.remember(source, new Map<unknown, unknown>());
    keys.forEach((key, index) => map.set(this.convert(key), this.convert(items[2 * index + 1])));
    return map;
  }

  private remember<T>(source: object, result: T): T {
    this.converted.set(source, result);
    return result;
  }
}

function refuse(name: string): never {
  if (/^torch\.(_utils\._rebuild_(sparse|q|nested|meta)|Q\w+Storage)/.test(name)) {
    throw new FileFormatError(`it holds a tensor that is not dense (${name}). In Python, convert it first.`);
  }
  throw new FileFormatError(
    `it holds the pickled Python class or function ${describe(name)}, and loading never runs code from a file. In Python, save only tensors and plain data, such as model.state_dict().`,
  );
}
