// Copies a value now, so that it can be saved later as it was.
import { types } from 'node:util';
import { isContainer } from '../common/tree';
import { isArray } from '../common/values';
import { Parameter, scope, Tensor } from '../tensor';
import { defineField } from './fields';
import { stringKeyed, tuples } from './python/types';

/**
 * A copy of all that `torch.save` reads in `value`, and the tensors in it, which are on the CPU and are the
 * caller's to free. Objects of other classes are shared.
 */
export function snapshot<T>(value: T): { copy: T; tensors: Tensor[] } {
  return scope(() => {
    const copier = new Copier();
    const copy = copier.copy(value) as T;
    for (const tensor of copier.tensors) tensor.keep();
    return { copy, tensors: copier.tensors };
  });
}

/** A walk of its own, because a copy keeps the cycles and the sharing that a tree does not have. */
class Copier {
  readonly tensors: Tensor[] = [];
  private readonly copies = new Map<object, object>();

  copy(value: unknown): unknown {
    if (typeof value !== 'object' || value === null) return value;
    return this.copies.get(value) ?? this.object(value);
  }

  private object(value: object): object {
    if (value instanceof Tensor) return this.remember(value, this.tensor(value));
    if (types.isUint8Array(value)) return this.remember(value, Uint8Array.prototype.slice.call(value));
    if (isArray(value)) {
      const array = this.remember<unknown[]>(value, []);
      if (tuples.has(value)) tuples.add(array);
      for (const item of value) array.push(this.copy(item));
      return array;
    }
    if (types.isSet(value)) {
      const set = this.remember(value, new Set());
      for (const item of value) set.add(this.copy(item));
      return set;
    }
    if (types.isMap(value)) {
      const map = this.remember(value, new Map<unknown, unknown>());
      for (const [key, item] of value) map.set(this.copy(key), this.copy(item));
      return map;
    }
    if (!isContainer(value)) return value;
    const object = this.remember(value, {});
    if (stringKeyed.has(value)) stringKeyed.add(object);
    for (const [key, item] of Object.entries(value)) defineField(object, key, this.copy(item));
    return object;
  }

  private tensor(source: Tensor): Tensor {
    const data = source.detach().to('cpu', { copy: true });
    const { requiresGrad } = source;
    const copy =
      source instanceof Parameter ? new Parameter(data, requiresGrad) : data.requiresGrad_(requiresGrad);
    this.tensors.push(copy);
    return copy;
  }

  private remember<T extends object>(source: object, copy: T): T {
    this.copies.set(source, copy);
    return copy;
  }
}
