// The second entry of a build: a table that imports each file with a source when it is asked for. One table, unlike
// an entry for each file, gives the files one copy of what they share under any bundler and in CommonJS too.
//
// A rewritten source has its file's key in it, so the table is made from what the build has put out. That stays
// right when a bundler's cache skips the rewriting.
import { createHash } from 'node:crypto';
import path from 'node:path';

/** What the name of a table's file starts with. */
export const TABLE = 'fulmen-sources';

const KEY = /fulmen-source:[\w./%-]+/g;

/** The name of a table's file. `build` tells it from those of other builds into the same folder. */
export function tableName(build: unknown, isModule: boolean): string {
  const hash = createHash('sha256').update(JSON.stringify(build)).digest('hex').slice(0, 8);
  return `${TABLE}-${hash}.${isModule ? 'mjs' : 'cjs'}`;
}

/** The key of `file`, which no minifier has a reason to escape. It is relative to `root`, so that builds repeat. */
export function keyOf(root: string, file: string): string {
  const escape = (byte: number): string => `%${byte.toString(16).padStart(2, '0')}`;
  const name = path
    .relative(root, file)
    .replace(/[^\w./-]+/g, (text) => [...Buffer.from(text)].map(escape).join(''));
  return `fulmen-source:${name}`;
}

/** The files whose keys are in `texts`. */
export function filesNamedIn(root: string, texts: readonly string[]): string[] {
  const keys = new Set(texts.flatMap((text) => text.match(KEY) ?? []));
  return [...keys]
    .sort()
    .map((key) => path.resolve(root, decodeURIComponent(key.slice(key.indexOf(':') + 1))));
}

/** The text of the table of `files`. The comment has webpack keep them in one file, as the others do. */
export function tableOf(root: string, files: readonly string[]): string {
  const rows = files.map(
    (file) => `  "${keyOf(root, file)}": () => import(/* webpackMode: "eager" */ ${JSON.stringify(file)}),\n`,
  );
  return `export const files = {\n${rows.join('')}};\n`;
}
