// The forms of `source` that the plugin finds, as people and compilers write them.
import { MAY_HAVE_SOURCE, rewriteSources } from '#lib/bundler/rewrite';
import { filesNamedIn, keyOf } from '#lib/bundler/table';

const rewrite = (text: string) =>
  MAY_HAVE_SOURCE.test(text) ? rewriteSources(text, () => ({ url: 'URL' })) : undefined;
const exportsIn = (text: string) =>
  Array.from(rewrite(text)?.matchAll(/\{ url: URL, export: "(.*?)" \}/g) ?? [], ([, name]) => name);

test.each<[string, ...string[]]>([
  [
    'export class A extends B<{ lr: number }> { f() { return `${{}}`; } static source = import.meta.url }',
    'A',
  ],
  ['@sealed class A { static override readonly source: string = __filename; }', 'A'],
  ['\uFEFF#!/usr/bin/env node\r\nclass A {\r\n  static source = import.meta.filename\r\n}', 'A'],
  ['class A { static source = fileURLToPath(import.meta.url); }', 'A'],
  ['class A { static source = url.fileURLToPath(import.meta.url); }', 'A'],
  ['class A { static source = new URL(import.meta.url); }', 'A'],
  ['class A { static source = pathToFileURL(__filename).href; }', 'A'],
  ["class A { static source: { url: string; export: string } = { url: __filename, export: 'A' }; }", 'A'],
  ["export const f = padTo(8);\nf.source = { url: import.meta.url, export: 'f' };", 'f'],
  ["class A { static source = { export: 'A', url: import.meta.url }; }", 'A'],
  ['export const A = class extends B { static source = import.meta.url; }', 'A'],
  ['export default class extends B { static source = import.meta.url; }', 'default'],
  ['class A { inner = class C {}; static { this.source = import.meta.url; } }', 'A'],
  ['export class A {}\nA.source = import.meta.url;', 'A'],
  [
    'export async function f() {}\nconst g = (x) => x;\nf.source = __filename; g.source = __filename;',
    'f',
    'g',
  ],
  ['const _A = class _A {};\n__publicField(_A, "source", import.meta.url);', '_A'],
  ['{ class A { static source = __filename } } { class A { static source = __filename } }', 'A', 'A$1'],
])('%j is rewritten', (text, ...names) => {
  expect(exportsIn(text)).toEqual(names);
});

test.each([
  '// static source = import.meta.url\nconst text = "static source = import.meta.url";',
  'const source = import.meta.url;',
  'const config = {}; config.source = __filename;',
  'class A { source = import.meta.url; constructor() { this.source = __filename; } }',
  "class A { static source = import.meta.url.replace('a', 'b'); }",
  "class A { static source = { url: '/models/a.js', export: 'A' }; here = import.meta.url }",
])('%j is left alone', (text) => {
  expect(rewrite(text)).toBeUndefined();
});

test('no line moves', () => {
  const text = "class A {\n  static source = {\n    url: import.meta.url,\n    export: 'A',\n  };\n}";
  expect(rewrite(text)!.split('\n')).toHaveLength(6);
});

test("a file's key survives in any output, whatever its name", () => {
  const file = '/home/my models/it\'s "größe" 100%.ts';
  expect(filesNamedIn('/home/app', [`a={module:\`${keyOf('/home/app', file)}\`}`])).toEqual([file]);
});
