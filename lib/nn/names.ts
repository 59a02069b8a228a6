// The dotted names of what a module holds: listing them, looking one up, and checking a new one.
import { closest } from 'fastest-levenshtein';
import { describe } from '../common/values';
import type { Tensor } from '../tensor';
import { walk } from './members';
import type { Module } from './module';

/** Options of `namedParameters`, `namedBuffers` and `namedModules`. */
export interface NamingOptions {
  /** Put, with a dot, before every name. */
  prefix?: string;
  /** Whether to include what children hold. Default `true`. */
  recurse?: boolean;
  /** Whether something held in several places comes only once. Default `true`. */
  removeDuplicate?: boolean;
}

const dotted = (prefix: string): string => (prefix ? `${prefix}.` : '');

/** A test that passes each value the first time, or with `enabled` off, every time. */
function firstSight(enabled: boolean): (value: object) => boolean {
  const seen = new Set<object>();
  return (value) => !enabled || (!seen.has(value) && Boolean(seen.add(value)));
}

/** The parameters or the buffers of `root`, with their names. */
export function namedTensors(
  root: Module,
  wanted: 'parameter' | 'buffer',
  { prefix, recurse, removeDuplicate }: Required<NamingOptions>,
): [string, Tensor][] {
  const found: [string, Tensor][] = [];
  const isNew = firstSight(removeDuplicate);
  walk(
    root,
    {
      enter: (module) => (recurse || module === root) && isNew(module),
      tensor: ({ kind, value }, key) => kind === wanted && isNew(value) && found.push([key, value]),
    },
    dotted(prefix),
  );
  return found;
}

/** `root` and the modules below it, with their names. */
export function namedModules(
  root: Module,
  options: Required<Omit<NamingOptions, 'recurse'>>,
): [string, Module][] {
  const found: [string, Module][] = [];
  const isNew = firstSight(options.removeDuplicate);
  const enter = (module: Module, prefix: string): boolean =>
    isNew(module) && found.push([prefix.slice(0, -1), module]) > 0;
  walk(root, { enter }, dotted(options.prefix));
  return found;
}

/** The value named `target` among `entries`. Throws with the nearest name if there is none. */
export function findByName<T>(call: string, target: string, entries: readonly (readonly [string, T])[]): T {
  const entry = entries.find(([name]) => name === target);
  if (entry) return entry[1];
  const names = entries.map(([name]) => name).filter(Boolean);
  const advice =
    names.length > 0
      ? `The nearest is '${closest(String(target).slice(0, 200), names)}'.`
      : 'There are none.';
  throw new Error(`${call}: nothing has the name ${describe(target)}. ${advice}`);
}

/** Throws unless `name` can be a field of `module` and one step of a dotted name. */
export function checkFieldName(call: string, module: Module, name: string): void {
  if (typeof name !== 'string' || name === '' || name.includes('.')) {
    throw new TypeError(
      `${call}: a name must be a non-empty string without dots, received ${describe(name)}.`,
    );
  }
  if (
    name in (Object.getPrototypeOf(module) as object) ||
    ['training', '_buffers', '_order'].includes(name)
  ) {
    throw new TypeError(
      `${call}: ${module.constructor.name} already uses the name '${name}'. Choose another.`,
    );
  }
}
