// Tests and descriptions of JavaScript values. They hold across realms, where `instanceof` does not:
// jest and `node:vm` give each file its own `Object`, `Map` and `Promise`.
import { types } from 'node:util';

const MAX_DESCRIBED_ITEMS = 6;
const MAX_DESCRIBED_CHARACTERS = 60;

/** Whether `value` is an object literal (or has no prototype), as opposed to an array or a class instance. */
export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== 'object' || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** Whether `await` would wait for `value`. */
export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return (
    typeof value === 'object' && value !== null && typeof (value as { then?: unknown }).then === 'function'
  );
}

/** `Array.isArray` that narrows to unknown items, and covers read-only arrays. */
export const isArray = Array.isArray as (value: unknown) => value is readonly unknown[];

/** The method through which a class supplies its own text to {@link describe}. */
export const summary = Symbol('summary');

/** A short account of `value` for an error message, of bounded length whatever it holds. */
export function describe(value: unknown, depth = 2): string {
  if (typeof value === 'string') {
    const cut = value.length > MAX_DESCRIBED_CHARACTERS;
    return `'${value.slice(0, MAX_DESCRIBED_CHARACTERS)}${cut ? '…' : ''}'`;
  }
  if (typeof value === 'bigint') return `${value}n`;
  if (typeof value === 'function') return describeFunction(value);
  if (typeof value !== 'object' || value === null) return String(value);
  if (summary in value) return (value as { [summary](): string })[summary]();

  const list = <T>(items: readonly T[], show: (item: T) => string): string => {
    const shown = depth > 0 ? items.slice(0, MAX_DESCRIBED_ITEMS).map(show) : [];
    return (shown.length < items.length ? [...shown, '…'] : shown).join(', ');
  };
  if (isArray(value)) return `[${list(value, (item) => describe(item, depth - 1))}]`;
  if (isPlainObject(value)) {
    return `{${list(Object.keys(value), (key) => `${key}: ${describe(value[key], depth - 1)}`)}}`;
  }
  if (types.isPromise(value)) return 'an instance of Promise (is an await missing?)';
  // A generator's class has no name, only a tag.
  const tag = (value as { [Symbol.toStringTag]?: string })[Symbol.toStringTag];
  return `an instance of ${value.constructor?.name || tag || 'an unnamed class'}`;
}

function describeFunction(value: { name: string; [summary]?: () => string }): string {
  if (value[summary]) return value[summary]();
  if (!value.name) return 'a function';
  const isClass = /^class\b/.test(Function.prototype.toString.call(value));
  return isClass ? `the class ${value.name} itself` : `function ${value.name}`;
}
