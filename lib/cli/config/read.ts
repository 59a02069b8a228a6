// From config files and flags to one config. Fulmen's own names take any spelling, and the user's are left alone.
import path from 'node:path';
import { camelCase, suggest } from '../../common/names';
import { describe, isArray, isPlainObject } from '../../common/values';
import type { TrainerFn } from '../../core';
import { UsageError } from '../exit';
import { readText } from './files';
import { classNameOf, merge, type Section } from './merge';
import { parseValue, parseYaml } from './yaml';

/** Everything that decides a run. `null` is unset. */
export interface Config {
  seedEverything?: number | boolean | null;
  trainer?: Section;
  model?: Section;
  data?: Section;
  optimizer?: Section | null;
  lrScheduler?: Section | null;
  ckptPath?: string | null;
  /** For `validate` and `test`. */
  verbose?: boolean | null;
  /** For `predict`. */
  returnPredictions?: boolean | null;
}

/** A flag, as typed: `--<name> <text>`. */
export interface Setting {
  name: string;
  text: string;
}

type Rule = [expected: string, accepts: (value: unknown) => boolean];

const flag: Rule = ['true or false', (value) => typeof value === 'boolean'];

const VALUES: Record<string, Rule> = {
  seedEverything: [
    'a whole number from 0 up, true or false',
    (value) => typeof value === 'boolean' || (Number.isSafeInteger(value) && (value as number) >= 0),
  ],
  ckptPath: ["a path or 'last'", (value) => typeof value === 'string' && value !== ''],
  verbose: flag,
  returnPredictions: flag,
};
const SECTIONS = ['trainer', 'model', 'data', 'optimizer', 'lrScheduler'];
const COMMANDS = ['fit', 'validate', 'test', 'predict'];

/** Lightning's saved configs have this setting. It has no effect here, because loading never runs code. */
const IGNORED = 'weightsOnly';

/** The Trainer's options that take objects. There a class's name stands for an instance of it. */
export const TAKES_OBJECTS = /^(accelerator|callbacks|logger|plugins|profiler|strategy)\+?$/;

/** One of Fulmen's names, from camelCase, snake_case or kebab-case. */
export function ownName(name: string): string {
  return camelCase(name.replaceAll('-', '_'));
}

/** The config of the command `fn`: `files` in order, then `settings` in order. */
export function readConfig(fn: TrainerFn, files: readonly string[], settings: readonly Setting[]): Config {
  const layers = files.flatMap((file) => {
    const content = parseYaml(`'${file}'`, readText(file));
    return layersOf(content, { fn, name: `'${file}'`, folder: path.dirname(file) });
  });
  for (const { name, text } of settings) {
    const content = { [name]: parseValue(text, name.split('.')) };
    layers.push(...layersOf(content, { fn, name: `--${name}`, folder: '.' }));
  }
  return layers.reduce<unknown>(merge, {}) as Config;
}

/** Where settings come from. */
interface Origin {
  fn: TrainerFn;
  /** What an error calls it. */
  name: string;
  /** Where the files that it names are. */
  folder: string;
}

function entriesOf(content: unknown, what: string): [string, unknown][] {
  if (content === null) return [];
  if (!isPlainObject(content)) {
    throw new UsageError(
      `${what} must hold lines of 'name: value', with a space after the colon, but is ${describe(content)}.`,
    );
  }
  return Object.entries(content).map(([key, value]) => {
    const [first, ...rest] = key.split('.');
    return [ownName(first), rest.reduceRight((inner, name) => ({ [name]: inner }), value)];
  });
}

/** One small config for each setting. Those in the section of this command come last. */
function layersOf(content: unknown, origin: Origin): Section[] {
  const entries = entriesOf(content, origin.name);
  const common = entries.flatMap(([key, value]): Section[] => {
    if (COMMANDS.includes(key) || key === IGNORED) return [];
    if (SECTIONS.includes(key)) return sectionLayers(key, value, origin);
    if (!Object.hasOwn(VALUES, key)) {
      const advice = suggest(key, [...SECTIONS, ...Object.keys(VALUES)]);
      throw new UsageError(`${origin.name}: unknown setting ${describe(key)}. ${advice}`);
    }
    const [expected, accepts] = VALUES[key];
    if (value === null || accepts(value)) return [{ [key]: value }];
    throw new UsageError(`${origin.name}: ${key} must be ${expected}, received ${describe(value)}.`);
  });
  const own = entries.filter(([key]) => key === origin.fn);
  return [...common, ...own.flatMap(([, value]) => layersOf(value, origin))];
}

function sectionLayers(key: string, given: unknown, origin: Origin): Section[] {
  const isFile = typeof given === 'string' && /\.(ya?ml|json)$/i.test(given);
  const file = isFile ? path.resolve(origin.folder, given) : undefined;
  const value = file ? parseYaml(`'${file}'`, readText(file), [key]) : given;
  const what = `${origin.name}: ${key}`;
  if (value === null && (key === 'optimizer' || key === 'lrScheduler')) return [{ [key]: null }];
  if (key === 'trainer') {
    return entriesOf(value, what).map(([name, option]) => ({
      trainer: { [name]: TAKES_OBJECTS.test(name) ? withClasses(option) : option },
    }));
  }
  if (typeof value === 'string' && /^(.+#)?[^:=\s]+$/.test(value)) return [{ [key]: { classPath: value } }];
  return entriesOf(value, what).length > 0 ? [{ [key]: value }] : [];
}

/** `'EarlyStopping'` names a class, and `'ddp'` does not. */
function withClasses(value: unknown): unknown {
  if (isArray(value)) return value.map(withClasses);
  return typeof value === 'string' && /^[A-Z].*[a-z]/.test(classNameOf(value)) ? { classPath: value } : value;
}
