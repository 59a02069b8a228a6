// Finds a user's class again from its `static source`: in plain Node, a worker thread, tsx or jest, and
// whether the file is TypeScript, an ES module or CommonJS. The file always gets this copy of Fulmen,
// because it is loaded through the module cache that Fulmen itself is in.
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { pathToFileURL } from 'node:url';
import { MisconfigurationError, messageOf } from '../../common/errors';
import { moduleStyleOf } from '../../common/source-code';
import { builtInName, builtInNamed } from '../built-ins';
import { inEntryFile, textOf } from './bundles';
import { fieldOf } from './counterparts';
import type { Definition, Whereabouts } from './nodes';
import { whereaboutsOf } from './whereabouts';

/** A class or a function. */
export type Callable = { readonly name: string; readonly prototype?: unknown };

const load = createRequire(__filename);

/** What this thread has sent, so that receiving it here needs no import and gives the very same class. */
const tokens = new WeakMap<Callable, string>();
const sent = new Map<string, WeakRef<Callable>>();

/** The imports under way, each with what to say of a run that it tries to start. */
const importing = new Set<(call: string) => Error>();

/** Whether `member` names its file itself. A `source` that it inherits is another class's. */
export function hasSource(member: Callable): boolean {
  return Object.hasOwn(member, 'source');
}

/** How a receiver finds `member`, a built-in or one with a source. A string says why it would not. */
export function definitionOf(member: Callable): Definition | string {
  const builtIn = builtInName(member);
  if (builtIn) return { builtIn };
  const whereabouts = whereaboutsOf(member, tokens.has(member));
  if (typeof whereabouts === 'string') return whereabouts;
  let token = tokens.get(member);
  if (!token) {
    tokens.set(member, (token = randomUUID()));
    sent.set(token, new WeakRef(member));
  }
  return { ...whereabouts, name: member.name, token };
}

/** The class or function that `definition` stands for, importing its file if need be. */
export async function resolveDefinition(definition: Definition): Promise<Callable> {
  if ('builtIn' in definition) {
    // A thread that began with only the lower layers learns the other names by loading them.
    if (!builtInNamed(definition.builtIn)) {
      load('../..');
      load('../../testing');
      const [namespace] = definition.builtIn.split('.');
      if (['models', 'vision'].includes(namespace)) load(`../../${namespace}`);
    }
    const member = builtInNamed(definition.builtIn);
    if (member) return member as Callable;
    throw new Error(
      `deserialize: this Fulmen has no '${definition.builtIn}'. Use the same version on both sides.`,
    );
  }
  const { source, name, token, export: exported = name } = definition;
  const found = sent.get(token)?.deref() ?? findExport(await importGuarded(definition, name), definition);
  if (found) return found;
  throw new MisconfigurationError(
    `deserialize: ${exported} is not exported by '${source}', its source. Export it.`,
  );
}

/** Looks among the exports, and among those of a CommonJS module that an import wraps in `default`. */
function findExport(exports: unknown, wanted: Whereabouts & { name: string }): Callable | undefined {
  const valuesOf = (holder: unknown): unknown[] => [
    holder,
    ...Object.values(Object(holder) as Record<string, unknown>),
  ];
  const wrapped: unknown = Reflect.get(Object(exports) as object, 'default');
  const isCallable = (value: unknown): value is Callable => typeof value === 'function';
  const candidates = [...valuesOf(exports), ...valuesOf(wrapped)].filter(isCallable);
  if (wanted.export === undefined) return candidates.find(({ name }) => name === wanted.name);
  // A bundler may export it under another name, so one whose own source says the same comes first.
  const claims = (member: Callable): boolean =>
    hasSource(member) && fieldOf(Reflect.get(member, 'source'), 'export') === wanted.export;
  return candidates.find(claims) ?? [exportOf(exports, wanted.export)].find(isCallable);
}

function exportOf(exports: unknown, name: string): unknown {
  const get = (holder: unknown, key: string): unknown => Reflect.get(Object(holder) as object, key);
  return get(exports, name) ?? get(get(exports, 'default'), name);
}

/** What a table of `fulmen/bundler` has for `module`. It leaves out the program's entry files. */
function importFromTable(table: unknown, module: string, refuse: () => Error): unknown {
  const importModule = fieldOf(exportOf(table, 'files'), module);
  if (typeof importModule !== 'function') throw refuse();
  return (importModule as () => unknown)();
}

async function importGuarded(whereabouts: Whereabouts, name: string): Promise<unknown> {
  const { source: file, module } = whereabouts;
  let misuse: Error | undefined;
  const refusal = (call: string): Error =>
    (misuse = new MisconfigurationError(
      `${call}: called while '${file}' was being imported again to rebuild ${name}. Move ${name} to a file of its own that starts nothing, and import it from there.`,
    ));
  try {
    return await guarded(refusal, async () => {
      const exports = await importFile(file, whereabouts.export !== undefined);
      const refuse = (): Error => (misuse = new MisconfigurationError(`deserialize: ${inEntryFile(name)}.`));
      return module === undefined ? exports : importFromTable(exports, module, refuse);
    });
  } catch (error) {
    if (misuse) throw misuse;
    const message = `deserialize: importing '${file}' to rebuild ${name} failed: ${messageOf(error)}. If that file does more than define things, move ${name} to a file of its own.`;
    throw new MisconfigurationError(message, { cause: error });
  }
}

/** Imports a user's file for what it defines. If it starts a run, both that run and the import fail with `refusal`. */
export function importDefinitions(file: string, refusal: (call: string) => Error): Promise<unknown> {
  return guarded(refusal, () => importFile(file));
}

async function guarded(refusal: (call: string) => Error, doImport: () => Promise<unknown>): Promise<unknown> {
  let misuse: Error | undefined;
  const refuse = (call: string): Error => (misuse = refusal(call));
  importing.add(refuse);
  try {
    const exports = await doImport();
    if (misuse) throw misuse;
    return exports;
  } finally {
    importing.delete(refuse);
  }
}

/**
 * Throws if a file is being imported for its classes. Whatever starts a run, a process or a worker calls
 * it first: a script that both defines a model and trains it would otherwise launch itself without end.
 */
export function refuseDuringImport(call: string): void {
  for (const refuse of importing) throw refuse(call);
}

/** With `isBuilt`, a file of JavaScript is taken to run as it is, and its text is not read. */
async function importFile(file: string, isBuilt = false): Promise<unknown> {
  // Under jest, Fulmen runs in another realm than Node's own modules. There `require` is jest's, which
  // compiles the file as the project is set up to, and `import()` is not available.
  if (Object.getPrototypeOf(readFileSync) !== Function.prototype) return load(file);
  const isTyped = /\.[cm]?tsx?$/.test(file);
  const { usesFilename, hasModuleSyntax } = moduleStyleOf(isBuilt && !isTyped ? '' : (textOf(file) ?? ''));
  // A file that reads `__filename` was written to run as CommonJS, whatever its package says. Jest allows that.
  if (usesFilename) {
    if (isTyped || hasModuleSyntax) compileRequires();
    return load(file);
  }
  if (isTyped) await compileImports();
  return import(pathToFileURL(file).href);
}

let requireHook: unknown;
let importHook: Promise<unknown> | undefined;

/** Has tsx compile what this thread requires from now on. */
function compileRequires(): void {
  requireHook ??= (load('tsx/cjs/api') as { register(): unknown }).register();
}

/** The same for imports, which may lead to CommonJS files. */
function compileImports(): Promise<unknown> {
  compileRequires();
  // Next.js would fail to bundle tsx, before a bundled Fulmen could name the plugin that the build lacks.
  return (importHook ??= import(/* webpackIgnore: true */ 'tsx/esm/api').then((tsx) => tsx.register()));
}
