// Finds the classes that a config names, among the user's exports and Fulmen's.
import { statSync } from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import * as fulmen from '../..';
import { suggest } from '../../common/names';
import { describe } from '../../common/values';
import { hasSource, importDefinitions } from '../../serialization/travel/sources';
import { classNameOf } from '../config/merge';
import { UsageError } from '../exit';

/** A class that a config can build. */
export type Constructor<T = object> = new (...args: unknown[]) => T;

type Classes = ReadonlyMap<string, Constructor>;

/** A class path that starts with one of these is never the user's. */
const LIBRARIES =
  /^(fulmen|lightning|lightning_fabric|pytorch_lightning|torch|torchmetrics|nn|optim|metrics)\./;

function classesIn(...namespaces: unknown[]): Classes {
  const entries = namespaces.flatMap((namespace) => Object.entries(Object(namespace) as object));
  return new Map(
    entries.filter(
      (entry): entry is [string, Constructor] => typeof entry[1] === 'function' && 'prototype' in entry[1],
    ),
  );
}

const { nn, optim, metrics } = fulmen;
const builtIns = classesIn(metrics, optim.lrScheduler, optim, nn, fulmen);
const builtInClasses = new Set([...builtIns.values(), ...classesIn(metrics).values()]);

/** Whether `cls` is Fulmen's, so that the naming rule holds for its options. */
export function isBuiltIn(cls: Constructor): boolean {
  return builtInClasses.has(cls);
}

/** The classes that `file` exports, each under its export's name and its own. */
async function importClasses(file: string): Promise<Classes> {
  if (!statSync(file, { throwIfNoEntry: false })?.isFile())
    throw new UsageError(`there is no file '${file}'.`);
  if (!/\.[cm]?[jt]sx?$/.test(file)) {
    throw new UsageError(`'${file}' is not a TypeScript or JavaScript file. A config goes after --config.`);
  }
  const refusal = (call: string): Error =>
    new UsageError(`'${file}' calls ${call} as it is imported. Give a file that only exports the classes.`);
  const exports = (await importDefinitions(path.resolve(file), refusal)) as { default?: unknown };
  // An import wraps a CommonJS module in `default`.
  const exported = classesIn(exports, exports.default);
  for (const cls of exported.values()) {
    // With a `source`, spawned ranks and a loader's workers can import the class.
    if (!isBuiltIn(cls) && !hasSource(cls)) Reflect.set(cls, 'source', path.resolve(file));
  }
  return new Map([...[...exported.values()].map((cls) => [cls.name, cls] as const), ...exported]);
}

/** The file that a command was given. */
export class UserModule {
  private constructor(
    readonly file: string,
    private readonly classes: Classes,
  ) {}

  /** Imports `file`, which is TypeScript or JavaScript. */
  static async import(file: string): Promise<UserModule> {
    return new UserModule(file, await importClasses(file));
  }

  /** The subclass of `base` that the module exports. Of several, the default export, or the one that extends the rest. */
  soleSubclass(base: abstract new () => object, setting: string): Constructor | undefined {
    const all = [...new Set(this.classes.values())].filter((cls) => cls.prototype instanceof base);
    const preferred = all.find((cls) => cls === this.classes.get('default'));
    const leaves = all.filter((cls) => !all.some((other) => other.prototype instanceof cls));
    if (preferred || leaves.length < 2) return preferred ?? leaves.at(0);
    const names = leaves.map(({ name }) => name);
    throw new UsageError(
      `'${this.file}' exports ${names.join(' and ')}. Choose one, as in --${setting} ${names[0]}.`,
    );
  }

  /** The class that `classPath` names. `where` opens the error if there is none. */
  async find(classPath: string, where: string): Promise<Constructor> {
    const name = classNameOf(classPath);
    const classes = await this.#candidates(classPath);
    const found = classes.get(name);
    if (found) return found;
    const advice = suggest(
      name,
      [...classes.keys()].filter((known) => /^[A-Z]/.test(known)),
    );
    throw new UsageError(`${where}: there is no class ${describe(classPath)}. ${advice}`);
  }

  async #candidates(classPath: string): Promise<Classes> {
    if (classPath.includes('#'))
      return importClasses(this.#locate(classPath.slice(0, classPath.lastIndexOf('#'))));
    // `Precision` is both a metric and a plugin.
    if (/^(torch)?metrics\./.test(classPath)) return classesIn(metrics);
    return LIBRARIES.test(classPath) ? builtIns : new Map([...builtIns, ...this.classes]);
  }

  /** A path from the working directory, or else a package as the module would import it. */
  #locate(specifier: string): string {
    if (/^[./]/.test(specifier) || statSync(specifier, { throwIfNoEntry: false })?.isFile()) return specifier;
    try {
      return createRequire(path.resolve(this.file)).resolve(specifier);
    } catch (error) {
      throw new UsageError(`there is no file or package '${specifier}'.`, { cause: error });
    }
  }
}
