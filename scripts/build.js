// Brings a checkout up to date: node_modules, dist, libtorch and the addons. Each step is skipped when
// nothing that it depends on has changed. This runs before anything is installed, so it uses only Node.
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import {
  chmodSync,
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import path from 'node:path';

process.chdir(path.join(import.meta.dirname, '..'));

function run(program, ...args) {
  const { status, error } = spawnSync(program, args, { stdio: 'inherit' });
  if (error) throw error;
  if (status !== 0) process.exit(status ?? 1);
}

const packagesOf = (lockfile) =>
  existsSync(lockfile) ? JSON.parse(readFileSync(lockfile, 'utf8')).packages : {};

function installDependencies() {
  const installed = packagesOf('node_modules/.package-lock.json');
  const isMissing = ([folder, { version, optional }]) =>
    folder && !optional && installed[folder]?.version !== version;
  if (Object.entries(packagesOf('package-lock.json')).some(isMissing)) {
    run('npm', 'ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund', '--loglevel=error');
  }
}

function compileTypeScript() {
  const entries = readdirSync('lib', { recursive: true }).map((file) => path.join('lib', file));
  const sources = entries.filter((entry) => statSync(entry).isFile()).sort();
  const hash = createHash('sha256');
  for (const file of ['package-lock.json', 'tsconfig.json', 'tsconfig.build.json', ...sources]) {
    hash.update(`${file}\0`).update(readFileSync(file));
  }
  const digest = hash.digest('hex');
  if (existsSync('dist/.digest') && readFileSync('dist/.digest', 'utf8') === digest) return;

  console.error('Compiling TypeScript');
  rmSync('dist', { recursive: true, force: true });
  run(process.execPath, 'node_modules/typescript/bin/tsc', '--project', 'tsconfig.build.json', '--noCheck');
  // Among these is the package.json that makes `dist` CommonJS.
  for (const file of sources.filter((source) => !source.endsWith('.ts'))) {
    cpSync(file, path.join('dist', path.relative('lib', file)));
  }
  chmodSync('dist/cli/main.js', 0o755);
  writeFileSync('dist/.digest', digest);
}

installDependencies();
compileTypeScript();
if (!process.argv.includes('--typescript-only')) run(process.execPath, 'dist/cli/main.js', 'setup');
