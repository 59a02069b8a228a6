// Compares an object with what its constructor makes afresh, place by place.
import { types } from 'node:util';

/** What the object, array or Map `holder` has under `key`. */
export function fieldOf(holder: unknown, key: unknown): unknown {
  if (typeof holder !== 'object' || holder === null) return undefined;
  if (types.isMap(holder)) return holder.get(key);
  const isName = typeof key === 'string' || typeof key === 'number';
  return isName && Object.hasOwn(holder, key) ? Reflect.get(holder, key) : undefined;
}

/** Whether `other` can stand in for `value`: a function of the same text, or an object of the same class. */
export function isSameKind(value: unknown, other: unknown): boolean {
  if (typeof value !== typeof other || other === null) return false;
  if (typeof value === 'object') return Object.getPrototypeOf(value) === Object.getPrototypeOf(other);
  if (typeof value === 'symbol') return value.description === (other as symbol).description;
  const [first, second] = [value, other] as (() => void)[];
  return first.name === second.name && first.toString() === second.toString();
}
