// Modules as text, character for character as PyTorch prints them, so that a port can be checked with a diff.
import { snakeCase } from '../common/names';
import { isArray } from '../common/values';
import { membersOf } from './members';
import type { Module } from './module';

/** The static flag of a class whose equal neighbouring children print once, as `(0-5): 6 x Block(…)`. */
export const foldsRepeats = Symbol('foldsRepeats');

/** A setting that {@link python} can print. */
export type Setting = string | number | boolean | null | readonly (string | number | null)[];

/** `value` as Python prints a float: `1.0`, `0.0001`, `1e-05`. */
export function pythonFloat(value: number): string {
  if (!Number.isFinite(value)) return String(value).toLowerCase().replace('infinity', 'inf');
  if (value !== 0 && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e16)) {
    return value.toExponential().replace(/e([+-])(\d)$/, 'e$10$2');
  }
  return Number.isInteger(value) ? `${value}.0` : String(value);
}

/** `value` as Python's `str` prints it, with an array as a tuple. */
export function python(value: Setting): string {
  if (value === null) return 'None';
  if (typeof value === 'boolean') return value ? 'True' : 'False';
  if (typeof value === 'number') return Number.isInteger(value) ? String(value) : pythonFloat(value);
  if (typeof value === 'string') return value;
  return `(${value.map(python).join(', ')}${value.length === 1 ? ',' : ''})`;
}

/** `2, 3, kernel_size=(3, 3)` from `[2, 3]` and `{ kernelSize: [3, 3] }`. `undefined` is left out. */
export function settings(positional: readonly Setting[], named: Record<string, Setting | undefined>): string {
  const pairs = Object.entries(named).flatMap(([name, value]) =>
    value === undefined ? [] : `${snakeCase(name)}=${python(value)}`,
  );
  return [...positional.map(python), ...pairs].join(', ');
}

/** `value`, or `undefined` where it (or each of its items) is the default that PyTorch does not print. */
export function unless<T extends Setting>(value: T, usual: Setting): T | undefined {
  return (isArray(value) ? value.every((item) => item === usual) : value === usual) ? undefined : value;
}

type Line = [key: string, text: string];

function block(name: string, extra: string, children: Line[], fold: boolean): string {
  if (children.length === 0 && !extra.includes('\n')) return `${name}(${extra})`;
  const lines = extra ? [extra] : [];
  for (let first = 0, last = 0; first < children.length; first = ++last) {
    const [key, text] = children[first];
    while (fold && children[last + 1]?.[1] === text) last++;
    lines.push(
      last > first ? `(${key}-${children[last][0]}): ${last - first + 1} x ${text}` : `(${key}): ${text}`,
    );
  }
  return `${name}(\n  ${lines.join('\n').replaceAll('\n', '\n  ')}\n)`;
}

/** Gathers the children that came from one array (`h.0`, `h.1`) into the `ModuleList` that it stands for. */
function groupArrays(children: Line[]): Line[] {
  const groups = new Map<string, Line[] | string>();
  for (const [key, text] of children) {
    const [head, ...rest] = key.split('.');
    const group = groups.get(head);
    if (rest.length === 0) groups.set(head, text);
    else if (typeof group === 'object') group.push([rest.join('.'), text]);
    else groups.set(head, [[rest.join('.'), text]]);
  }
  return Array.from(groups, ([key, group]) => [
    key,
    typeof group === 'string' ? group : block('ModuleList', '', groupArrays(group), true),
  ]);
}

/** Implements {@link Module.toString}. */
export function printModule(module: Module, ancestors: readonly Module[] = []): string {
  const path = [...ancestors, module];
  const children = membersOf(module).flatMap(({ kind, key, value }): Line[] =>
    kind === 'module' && !path.includes(value) ? [[key, printModule(value, path)]] : [],
  );
  const type = module.constructor;
  return block(type.name, module.extraRepr(), groupArrays(children), foldsRepeats in type);
}
