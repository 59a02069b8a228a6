// Describes the data that a file must hold, so that the code which reads it can trust its types. Fields that a
// layout does not name pass, since a later version of a format may add them.
import { MAX_DEPTH } from './tree';
import { describe, isArray, isPlainObject } from './values';

/** Gives the path to the first thing in `value` that is wrong, and what stands there. */
export type Layout = (value: unknown) => string | undefined;

/** What passes `test`, which messages call `expected`. */
export const is =
  (expected: string, test: (value: unknown) => boolean): Layout =>
  (value) =>
    test(value) ? undefined : ` is ${describe(value, 1)}, not ${expected}`;

export const text = is('a text', (value) => typeof value === 'string');
export const flag = is('true or false', (value) => typeof value === 'boolean');
export const number = is('a number', (value) => typeof value === 'number');
const anyList = is('a list', isArray);
const anyObject = is('an object', isPlainObject);

/** A whole number from `min` to `max`. */
export const whole = (min = 0, max = Infinity): Layout =>
  is(
    `a whole number from ${min}${max === Infinity ? '' : ` to ${max}`}`,
    (value) => Number.isSafeInteger(value) && (value as number) >= min && (value as number) <= max,
  );

/** One of `choices`. */
export const among = (...choices: unknown[]): Layout =>
  is(`one of ${choices.join(', ')}`, (value) => choices.includes(value));

/** `layout`, or `null`, or nothing. */
export const optional =
  (layout: Layout): Layout =>
  (value) =>
    value == null ? undefined : layout(value);

/** `layout`, or nothing, for a field whose default would not replace a `null`. */
export const omissible =
  (layout: Layout): Layout =>
  (value) =>
    value === undefined ? undefined : layout(value);

function firstFault(holder: unknown, keys: Iterable<string | number>, layoutAt: (key: string) => Layout) {
  for (const key of keys) {
    const fault = layoutAt(key as string)((holder as Record<string, unknown>)[key]);
    if (fault !== undefined) return `.${String(key).slice(0, 60)}${fault}`;
  }
  return undefined;
}

/** An array of any length. */
export const list =
  (item: Layout): Layout =>
  (value) =>
    anyList(value) ?? firstFault(value, (value as unknown[]).keys(), () => item);

/** An array that starts with `items`. */
export const row =
  (...items: Layout[]): Layout =>
  (value) =>
    anyList(value) ?? firstFault(value, items.keys(), (index) => items[+index]);

/** An object with any keys. `entryFor` gives the layout under each. */
export const keyed =
  (entryFor: (key: string) => Layout): Layout =>
  (value) =>
    anyObject(value) ?? firstFault(value, Object.keys(value as object), entryFor);

/** An object with any keys, whose values are all alike. */
export const table = (entry: Layout): Layout => keyed(() => entry);

/** An object with these fields. */
export const fields =
  (layouts: Record<string, Layout>): Layout =>
  (value) =>
    anyObject(value) ?? firstFault(value, Object.keys(layouts), (key) => layouts[key]);

/** An object that may have any of these fields, also as `null`. */
export const settings = (layouts: Record<string, Layout>): Layout =>
  fields(Object.fromEntries(Object.entries(layouts).map(([key, layout]) => [key, optional(layout)])));

/** The first of `layouts` that fits. If none does, the fault is the one that lies deepest. */
export const either =
  (...layouts: Layout[]): Layout =>
  (value) => {
    if (layouts.some((layout) => layout(value) === undefined)) return undefined;
    const faults = layouts.map((layout) => layout(value)!);
    return faults.find((fault) => fault.startsWith('.')) ?? faults[0];
  };

/** What is wrong with `value`, as in "model.vocab is 3, not an object", or `undefined` if it has `layout`. */
export function faultIn(value: unknown, layout: Layout): string | undefined {
  return layout(value)?.replace(/^\./, '').replace(/^ /, 'its content ');
}

/** Whether `value` is nested past {@link MAX_DEPTH}, and so could exhaust the stack of code that walks it. */
export function isTooDeep(value: unknown, depth = 0): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return depth > MAX_DEPTH || Object.values(value).some((inner) => isTooDeep(inner, depth + 1));
}
