// How a later setting combines with an earlier one, and the form in which a config names a class.
import { describe, isArray, isPlainObject } from '../../common/values';
import { UsageError } from '../exit';

/** A part of a config. */
export type Section = Record<string, unknown>;

/** An object to build: its class, where one is named, and its constructor's argument. */
export interface ClassSpec {
  classPath?: string;
  initArgs: Section;
}

const CLASS_KEY = /^class(?:[-_]p|P)ath$/;
const ARGUMENTS_KEY = /^(?:init(?:[-_]a|A)rgs|dict_kwargs)$/;

/** Whether `value` has a `class_path` or `init_args`, in any spelling. */
export function isClassSpec(value: unknown): value is Section {
  return (
    isPlainObject(value) && Object.keys(value).some((key) => CLASS_KEY.test(key) || ARGUMENTS_KEY.test(key))
  );
}

/** Reads `section` as a class and its arguments. Its arguments may stand under `init_args` or beside `class_path`. */
export function classSpecOf(section: Section): ClassSpec {
  let classPath: string | undefined;
  const entries = Object.entries(section).flatMap(([key, value]): [string, unknown][] => {
    if (CLASS_KEY.test(key)) {
      if (typeof value !== 'string')
        throw new UsageError(`${key} must name a class, but is ${describe(value)}.`);
      classPath = value;
      return [];
    }
    if (!ARGUMENTS_KEY.test(key)) return [[key, value]];
    if (value === null || isPlainObject(value)) return Object.entries(value ?? {});
    throw new UsageError(`${key} must hold names and values, but is ${describe(value)}.`);
  });
  return { classPath, initArgs: Object.fromEntries(entries) };
}

/** The form in which a config holds `spec`. */
function sectionOf({ classPath, initArgs }: ClassSpec): Section {
  if (classPath === undefined) return initArgs;
  return Object.keys(initArgs).length > 0 ? { classPath, initArgs } : { classPath };
}

/** `Adam` in `torch.optim.Adam`, and `Mine` in `./file.ts#Mine`. */
export function classNameOf(classPath: string): string {
  return classPath.split(/[.#]/).at(-1)!;
}

/**
 * `later` over `earlier`. Objects combine key by key and all else is replaced, except that `key+` appends to a
 * list, a number selects its item, arguments given to a list of classes go to its last, and naming another class drops the arguments.
 */
export function merge(earlier: unknown, later: unknown): unknown {
  if (isArray(later)) return later.map((item) => merge(undefined, item));
  if (!isPlainObject(later)) return later;
  const next = classSpecOf(later);
  const keys = Object.keys(later);
  if (isArray(earlier) && keys.length > 0 && keys.every((key) => /^\d+$/.test(key))) {
    const beyond = keys.find((key) => Number(key) >= earlier.length);
    if (beyond)
      throw new UsageError(`${describe(earlier)} has no item ${beyond}. To add one, end its name with +.`);
    return earlier.map((item, index) => (index in later ? merge(item, later[index]) : item));
  }
  if (isArray(earlier) && isClassSpec(earlier.at(-1)) && next.classPath === undefined) {
    return earlier.with(-1, merge(earlier.at(-1), later));
  }
  const last = classSpecOf(isPlainObject(earlier) ? earlier : {});
  const isOtherClass =
    last.classPath && next.classPath && classNameOf(last.classPath) !== classNameOf(next.classPath);
  const values = new Map(isOtherClass ? [] : Object.entries(last.initArgs));
  for (const [key, value] of Object.entries(next.initArgs)) {
    const name = key.replace(/(?<=\w)\+$/, '');
    const before = values.get(name);
    // Move the key to the end, so that it wins over an earlier spelling of the same option.
    if (next.classPath ?? last.classPath) values.delete(name);
    values.set(
      name,
      name === key ? merge(before, value) : [...itemsOf(before), ...itemsOf(merge(undefined, value))],
    );
  }
  return sectionOf({ classPath: next.classPath ?? last.classPath, initArgs: Object.fromEntries(values) });
}

/** `value` as a list to append to. A switch such as `logger: true` counts as an empty one. */
function itemsOf(value: unknown): unknown[] {
  return value == null || typeof value === 'boolean' ? [] : [value].flat();
}
