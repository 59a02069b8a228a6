// Reads a `static source` in the sender, which refuses what a receiver would not find, or must not import.
import { existsSync } from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { declares, isUnexported, tokensOf } from '../../common/source-code';
import { describe, isPlainObject } from '../../common/values';
import { bundledWithoutPlugin, bundlerOfSource, bundlerOfText, inEntryFile } from './bundles';
import { isEntry, runsEntry, textOf } from './bundles';
import type { Whereabouts } from './nodes';

type Named = { readonly name: string };

/** The path that `source` is or names, if it is absolute. */
function pathOf(source: string): string | undefined {
  const file = source.startsWith('file:') ? fileURLToPath(source) : source;
  return path.isAbsolute(file) ? path.resolve(file) : undefined;
}

function notAFile(member: Named, source: string): string {
  const bundler = bundlerOfSource(member, source);
  if (bundler) return bundledWithoutPlugin(member.name, bundler);
  return `the source of ${member.name}, '${source}', is not a file. Set it to import.meta.url, or to __filename in CommonJS`;
}

/** Where a receiver finds `member`. A string says why it would not. `wasSent` spares the checks of its file's text. */
export function whereaboutsOf(member: Named, wasSent: boolean): Whereabouts | string {
  const given: unknown = Reflect.get(member, 'source');
  if (isPlainObject(given)) return stated(member, given);
  const source = String(given);
  const file = pathOf(source);
  const text = file && textOf(file);
  if (file === undefined || text === undefined) return notAFile(member, source);
  return (wasSent ? undefined : faultIn(text, file, member, source)) ?? { source: file };
}

/** The form `{ url, export }`, which depends on no name and no text. */
function stated(member: Named, given: Record<string, unknown>): Whereabouts | string {
  const { url, export: exported, module } = given;
  if (typeof exported !== 'string' || !('url' in given)) {
    return `the source of ${member.name} is ${describe(given, 1)}. Set it to { url: import.meta.url, export: '${member.name}' }`;
  }
  const file = pathOf(String(url));
  if (file === undefined) return notAFile(member, String(url));
  if (!existsSync(file)) {
    const bundler = module === undefined && bundlerOfSource(member, String(url));
    if (bundler) return bundledWithoutPlugin(exported, bundler);
    return `the source of ${exported}, '${file}', is missing. If a bundler emitted it, deploy all of the build's output`;
  }
  if (isEntry(file)) return inEntryFile(member.name);
  return { source: file, export: exported, module: module as string | undefined };
}

/** Judged from the text, because the sender may be that very file, which cannot be imported while it runs. */
function faultIn(text: string, file: string, member: Named, source: string): string | undefined {
  const { name } = member;
  const bundler = bundlerOfText(text);
  if (bundler && runsEntry(file, text)) return bundledWithoutPlugin(name, bundler);
  if (isUnexported(name, text)) {
    if (bundler) return bundledWithoutPlugin(name, bundler);
    return `${name} is not exported by '${file}'. ${isEntry(file) ? inEntryFile('It') : 'Export it'}`;
  }
  // The original file is still there, but a minifier has renamed the class.
  const minifier = !text.includes(name) || (name.length < 3 && !declares(tokensOf(text), name));
  const builder = minifier && bundlerOfSource(member, source);
  return builder ? bundledWithoutPlugin(name, builder) : undefined;
}
