// Recognises a `static source` that a bundler has spoilt, and words the way out. A bundler merges the class's
// file into the program's entry file, which must not run again, or leaves the name of a file that is not deployed.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import { attempt } from '../../common/errors';

/** A bundler by its name, with the call that mends its build. */
type Bundler = readonly [name: string, plugin: string];

const ESBUILD: Bundler = ['esbuild', 'fulmen.esbuild()'];
const WEBPACK: Bundler = ['webpack', 'fulmen.webpack()'];
const VITE: Bundler = ['Vite', 'fulmen.vite()'];
const NEXT: Bundler = ['Next.js', 'fulmen.next(config)'];
const ANY: Bundler = [
  'a bundler such as esbuild, Vite or webpack',
  'fulmen.esbuild(), fulmen.vite() or fulmen.webpack()',
];

/** What each leaves in its output. A minifier removes those signs, and with them the spaces around an import. */
const SIGNS: readonly [RegExp, Bundler][] = [
  [/\b__webpack_require__\b/, WEBPACK],
  [/^\/\/#region \S+\.[cm]?[jt]sx?$/m, VITE],
  [/^var [\w$]+ = class\b/m, ESBUILD],
  [/\bfrom["`]fulmen|[\w$]=require\(["`]fulmen/, ANY],
];

/** The text of `file`, if it can be read. */
export function textOf(file: string): string | undefined {
  return attempt(() => readFileSync(file, 'utf8'));
}

/** The real path of what `node file` would run. */
function resolved(file: string | undefined): string | undefined {
  return file && attempt(() => createRequire(__filename).resolve(path.resolve(file)));
}

/** PM2 starts a program through a script of its own. */
const entryFile = (): string | undefined => resolved(process.env.pm_exec_path ?? process.argv[1]);

/** Whether `file` is the one that this program was started from. */
export function isEntry(file: string): boolean {
  const entry = entryFile();
  return entry !== undefined && entry === resolved(file);
}

/** The bundler that wrote `text`, if one seems to have. */
export function bundlerOfText(text: string): Bundler | undefined {
  return SIGNS.find(([sign]) => sign.test(text))?.[1];
}

/** Whether importing the bundle `file` would run the program's entry file: it is that, or a chunk that imports it. */
export function runsEntry(file: string, text: string): boolean {
  const neighbours = text.match(/(?<=["'`])\.\.?\/[^"'`\n]+/g) ?? [];
  return isEntry(file) || neighbours.some((name) => path.resolve(file, '..', name) === entryFile());
}

/** The bundler that gave `member` the `source` of its original file, or none at all, if one seems to have. */
export function bundlerOfSource(member: object, source: string): Bundler | undefined {
  if (process.env.NEXT_RUNTIME || process.env.__NEXT_PRIVATE_STANDALONE_CONFIG) return NEXT;
  // In CommonJS output esbuild leaves `import.meta` empty. Webpack writes its URL out as it builds.
  if (source === 'undefined') return ESBUILD;
  const texts = [Function.prototype.toString.call(member), textOf(entryFile() ?? '')];
  return source.startsWith('file:') && texts.some((text) => text?.includes(source)) ? WEBPACK : undefined;
}

/** Why the class or function `name` cannot be found again. */
export function bundledWithoutPlugin(name: string, [bundler, plugin]: Bundler): string {
  return `${name} was bundled by ${bundler}, so its source is no file that defines it and starts nothing. Add ${plugin} from 'fulmen/bundler' to the build, and keep the class out of the entry file`;
}

/** The same for one that is in the entry file, where its author or a bundler may have put it. */
export function inEntryFile(name: string): string {
  return `${name} is in the program's entry file, which is not imported again. Move it to a file of its own, and export it. If ${ANY[0]} made the entry file, build with ${ANY[1]} from 'fulmen/bundler'`;
}
