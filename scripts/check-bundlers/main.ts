// `npm run check:bundlers -- [build…]`: under each bundler, a service with its own model class trains in a job and
// serves through a Predictor, as a minified build with the sources deleted. Without the plugin it must say why not.
import assert from 'node:assert/strict';
import { cpSync, rmSync, symlinkSync } from 'node:fs';
import path from 'node:path';
import { Argument, program } from 'commander';
import { packageRoot } from '#lib/runtime/index';
import { freePort } from '../support/ports';
import { temporaryFolder } from '../support/temporary';
import { ask, build, type Outcome } from './deployment';
import { prepareProject } from './tools';

interface Build {
  /** The arguments of `node` that make it. */
  args: string[];
  /** The folder that is deployed, and the server in it. */
  output: string;
  main: string;
  /** What the error must say without the plugin. */
  fix: RegExp;
}

const bundled = (bundler: string, format: 'esm' | 'cjs', named = bundler): Build => ({
  args: ['build.mjs', bundler, format],
  output: 'dist',
  main: format === 'esm' ? 'main.mjs' : 'main.cjs',
  fix: new RegExp(`bundled by .*${named}.*fulmen\\.${named}\\(\\)`, 'i'),
});

const next = (...flags: string[]): Build => ({
  args: ['node_modules/next/dist/bin/next', 'build', ...flags],
  output: '.next/standalone',
  main: 'server.js',
  fix: /bundled by Next\.js.*fulmen\.next/,
});

const BUILDS: Record<string, Build> = {
  webpack: bundled('webpack', 'cjs'),
  'webpack-esm': bundled('webpack', 'esm'),
  vite: bundled('vite', 'esm'),
  'vite-cjs': bundled('vite', 'cjs'),
  // Their output is that of Vite, which is built on them.
  rolldown: bundled('rolldown', 'esm', 'vite'),
  rollup: bundled('rollup', 'esm', 'vite'),
  next: next(),
  'next-webpack': next('--webpack'),
};

const { args } = program.addArgument(new Argument('[build...]').choices(Object.keys(BUILDS))).parse();
const folder = await prepareProject();

async function deploy({ args, output, main }: Build, variables = {}): Promise<Outcome> {
  const clean = (): void => rmSync(path.join(folder, output.split('/')[0]), { recursive: true, force: true });
  clean();
  await build(path.join(packageRoot, 'scripts/check-bundlers/project'), folder, args, variables);
  const target = temporaryFolder();
  cpSync(path.join(folder, output), path.join(target, 'app'), { recursive: true, verbatimSymlinks: true });
  clean();
  // A standalone output must bring all that it needs. The others are deployed beside their dependencies.
  const isStandalone = output !== 'dist' && !('NO_PLUGIN' in variables);
  if (!isStandalone) {
    rmSync(path.join(target, 'app', 'node_modules'), { recursive: true, force: true });
    symlinkSync(path.join(folder, 'node_modules'), path.join(target, 'app', 'node_modules'));
  }
  const machine = { LIBTORCH: undefined, FULMEN_CACHE: path.join(target, 'empty'), DEVICES: '2' };
  const outcome = await ask(
    path.join(target, 'app', main),
    await freePort(),
    path.join(target, 'scratch'),
    machine,
  );
  rmSync(target, { recursive: true });
  return outcome;
}

async function check(name: string): Promise<void> {
  const { answer, starts } = await deploy(BUILDS[name]);
  const { y = NaN, ...rest } = answer;
  assert.deepEqual({ ...rest, starts }, { name: 'Regressor', sharesClasses: true, starts: 1 });
  assert.ok(Math.abs(y - 7) < 1e-3, `3 × 2 + 1 was predicted as ${y}`);
  console.log(`${name}: it trained on two ranks, and predicted ${y.toFixed(4)} for 7`);

  const bare = await deploy(BUILDS[name], { NO_PLUGIN: '1' });
  assert.match(bare.answer.error ?? '', BUILDS[name].fix);
  assert.equal(bare.starts, 1);
  console.log(`${name}, without the plugin: ${bare.answer.error}`);
}

for (const name of args.length > 0 ? args : Object.keys(BUILDS)) await check(name);
