// A graph takes and gives flat lists. A *tree* records the tuples, dicts and classes that Python had around them.
import { camelCase } from '../common/names';
import { describe, isArray, isPlainObject } from '../common/values';
import * as layouts from './layout';
import type { Program } from './schema';

/** A leaf has no children. A container is an object if it has `keys`, and an array otherwise. */
export interface Tree {
  children?: Tree[];
  keys?: string[];
}

interface TreeSpec {
  type: string | null;
  context: unknown;
  children_spec: TreeSpec[];
}

type NamedTuples = Program['graph_module']['treespec_namedtuple_fields'];

function keysOf({ type, context, children_spec }: TreeSpec, namedTuples: NamedTuples): string[] | undefined {
  if (type === 'collections.namedtuple') return namedTuples?.[String(context)]?.field_names;
  const parsed: unknown =
    typeof context === 'string' && context.startsWith('[') ? JSON.parse(context) : context;
  // A dict or a model output lists its keys. A dataclass lists its fields, and then those that were None.
  const keys = isPlainObject(parsed)
    ? parsed.dict_context
    : isArray(parsed) && isArray(parsed[0])
      ? parsed[0]
      : parsed;
  return isArray(keys) && keys.length === children_spec.length ? keys.map(String) : undefined;
}

/** The tree that PyTorch wrote as `text`. */
export function parseTree(text: string, namedTuples: NamedTuples): Tree {
  const convert = (spec: TreeSpec): Tree =>
    spec.type === null ? {} : { children: spec.children_spec.map(convert), keys: keysOf(spec, namedTuples) };
  return convert(layouts.parseAs<[protocol: number, TreeSpec]>('a signature', text, layouts.tree)[1]);
}

/** How many values `tree` holds. */
export function leafCount({ children }: Tree): number {
  return children?.reduce((count, child) => count + leafCount(child), 0) ?? 1;
}

/** The leaves of `value`, each with its place for messages. A key may be spelt as in Python or in camelCase. */
export function flatten({ children, keys }: Tree, value: unknown, place: string): [unknown, string][] {
  if (!children) return [[value, place]];
  if (!keys) {
    if (!isArray(value) || value.length !== children.length) {
      throw new TypeError(`${place} must be an array of ${children.length}, received ${describe(value)}.`);
    }
    return children.flatMap((child, i) => flatten(child, value[i], `${place}[${i}]`));
  }
  const given = isPlainObject(value) ? Object.keys(value) : undefined;
  const spelt = keys.map((key) => (given?.includes(key) ? key : camelCase(key)));
  if (given?.length !== keys.length || !spelt.every((key) => given.includes(key))) {
    throw new TypeError(`${place} must be { ${spelt.join(', ')} }, received ${describe(value)}.`);
  }
  return children.flatMap((child, i) => flatten(child, Reflect.get(value as object, spelt[i]), spelt[i]));
}

/** The value of the shape `tree` that has the next of `leaves`. */
export function unflatten({ children, keys }: Tree, leaves: Iterator<unknown>): unknown {
  if (!children) return leaves.next().value;
  const items = children.map((child) => unflatten(child, leaves));
  return keys ? Object.fromEntries(keys.map((key, i) => [key, items[i]])) : items;
}
