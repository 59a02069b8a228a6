// A service that esbuild has bundled and minified, run with its sources deleted. `npm run check:bundlers` has the others.
import { execFile } from 'node:child_process';
import { mkdirSync, readdirSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { promisify } from 'node:util';
import { ask, build } from '../../scripts/check-bundlers/deployment';
import { freePort } from '../support/ports';
import { useScratch } from '../support/scratch';

const scratch = useScratch();
const root = path.dirname(require.resolve('fulmen/package.json'));

beforeEach(() => {
  mkdirSync(scratch('node_modules'));
  symlinkSync(root, scratch('node_modules', 'fulmen'));
  symlinkSync(path.dirname(require.resolve('esbuild/package.json')), scratch('node_modules', 'esbuild'));
});

async function deploy(format: 'esm' | 'cjs', variables = {}) {
  const project = path.join(root, 'scripts', 'check-bundlers', 'project');
  await build(project, scratch(), ['build.mjs', 'esbuild', format], variables);
  renameSync(scratch('dist'), scratch('moved'));
  return ask(scratch('moved', format === 'esm' ? 'main.mjs' : 'main.cjs'), await freePort(), scratch('run'));
}

test.each(['esm', 'cjs'] as const)(
  'a service trains in a job and serves its own class: %s',
  async (format) => {
    const answer = { y: expect.closeTo(7, 3) as unknown, name: 'Regressor', sharesClasses: true };
    expect(await deploy(format)).toEqual({ answer, starts: 1 });
  },
);

test.each<['esm' | 'cjs', object, RegExp]>([
  ['esm', {}, /bundled by a bundler such as esbuild.* Add fulmen.esbuild\(\).* from 'fulmen\/bundler'/],
  ['esm', { NO_MINIFY: '1' }, /Regressor was bundled by esbuild.* Add fulmen.esbuild\(\) from/],
  ['cjs', {}, /bundled by esbuild.* Add fulmen.esbuild\(\) from/],
])(
  'without the plugin the error names it, and the entry file runs once: %s %j',
  async (format, variables, fix) => {
    const answer = { error: expect.stringMatching(fix) as unknown };
    expect(await deploy(format, { NO_PLUGIN: '1', ...variables })).toEqual({ answer, starts: 1 });
  },
);

describe('other builds', () => {
  const MODEL = `import { nn } from 'fulmen';
export class Twice extends nn.Module { static source = import.meta.url; forward(x) { return x.mul(2); } }`;
  const SERVE = `import { Predictor } from 'fulmen';
console.log('start');
Predictor.create(new Twice()).then((predictor) => predictor.predict(4)).then(console.log, (error) => console.log(error.message));`;
  const MAIN = `import { Twice } from './model.js';\n${SERVE}`;

  async function node(...args: string[]): Promise<string> {
    const run = promisify(execFile)(process.execPath, args, { cwd: scratch(), env: process.env });
    const { stdout, stderr } = await run.catch((error: Awaited<typeof run>) => error);
    return stdout + stderr;
  }

  /** Bundles `files` into `dist`. `options` is code, and `result` is in scope of the code `after`. */
  function bundle(files: Record<string, string>, options: string, after = ''): Promise<string> {
    const script = `import * as fs from 'node:fs'; import { build } from 'esbuild'; import fulmen from 'fulmen/bundler';
const result = await build({ entryPoints: ['main.js'], bundle: true, platform: 'node', format: 'esm', outdir: 'dist', plugins: [fulmen.esbuild()], ${options} });${after}`;
    const all = { ...files, 'build.js': script, 'package.json': '{ "type": "module" }' };
    for (const [name, text] of Object.entries(all)) writeFileSync(scratch(name), text);
    return node('build.js');
  }

  test('an output in a folder of its own finds the table', async () => {
    await bundle({ 'main.js': MAIN, 'model.js': MODEL }, "entryNames: 'a/b/[name]', minify: true");
    expect(await node('dist/a/b/main.js')).toBe('start\n8\n');
  });

  test('a build that writes nothing has the table among its output files', async () => {
    const list = 'for (const { path } of result.outputFiles) console.log(path);';
    const printed = await bundle({ 'main.js': MAIN, 'model.js': MODEL }, 'write: false', list);
    expect(printed).toMatch(/dist\/main.js\n.*dist\/fulmen-sources-\w+.mjs\n$/);
    expect(readdirSync(scratch())).not.toContain('dist');
  });

  test('a class in the entry file is told to move, and the entry file runs once', async () => {
    await bundle({ 'main.js': `${MODEL}\n${SERVE}` }, '');
    expect(await node('dist/main.js')).toMatch(/^start\n[^\n]*Twice is in the program's entry file[^\n]*\n$/);
  });

  test('without the plugin, an entry file that exports the class is not imported again either', async () => {
    await bundle({ 'main.js': `${MODEL}\n${SERVE}` }, "plugins: [], external: ['fulmen']");
    expect(await node('dist/main.js')).toMatch(/^start\n[^\n]*Twice was bundled by esbuild[^\n]*\n$/);
  });

  test('without the plugin, a class in a chunk that exports it still travels', async () => {
    const options =
      "plugins: [], external: ['fulmen'], splitting: true, entryPoints: ['main.js', 'model.js']";
    await bundle({ 'main.js': MAIN, 'model.js': MODEL }, options);
    expect(await node('dist/main.js')).toBe('start\n8\n');
  });

  test.each(['fulmen', 'fulmen/models', 'fulmen/vision'])(
    '%s says so if it was bundled itself',
    async (entry) => {
      const options = "plugins: [], external: ['tsx', 'sharp'], logLevel: 'silent'";
      await bundle({ 'main.js': `import '${entry}';` }, options);
      expect(await node('dist/main.js')).toMatch(
        /Error: Fulmen was bundled into this program.*fulmen.esbuild/,
      );
    },
  );
});
