// An empty project outside the checkout, on a machine that has only the programs it is given.
import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { packageRoot } from '#lib/runtime/index';
import { temporaryFolder } from '../support/temporary';

/** What a route's machine has besides Node, npm and a shell. */
export interface Machine {
  python?: boolean;
  /** The whole of this machine's PATH. */
  compiler?: boolean;
  /** More programs, or another `node`, each under its name. */
  programs?: Record<string, string>;
  /** Whether libtorch has never been fetched there. */
  emptyCache?: boolean;
  /** The registry of all its package managers. Its user is new, and has no settings or caches. */
  registry?: string;
}

const output = (program: string, ...args: string[]) =>
  execFileSync(program, args, { encoding: 'utf8' }).trim();

function searchPath({ python, compiler, programs }: Machine): string {
  if (compiler) return (process.env.PATH ?? '').replace(/[^:]*node_modules[^:]*:/g, '');
  const usual = ['node', 'npm', 'npx', 'sh'].map(
    (name) => [name, output('sh', '-c', `command -v ${name}`)] as const,
  );
  const installed: Record<string, string> = { ...Object.fromEntries(usual), ...programs };
  if (python) installed.python3 = output('python3', '-c', 'import sys; print(sys.executable)');
  const bin = temporaryFolder();
  for (const [name, file] of Object.entries(installed)) symlinkSync(file, path.join(bin, name));
  return bin;
}

function newUser(registry: string): NodeJS.ProcessEnv {
  const home = temporaryFolder();
  return {
    HOME: home,
    FULMEN_CACHE: home,
    npm_config_cache: home,
    npm_config_registry: registry,
    pnpm_config_registry: registry,
    YARN_NPM_REGISTRY_SERVER: registry,
    YARN_UNSAFE_HTTP_WHITELIST: new URL(registry).hostname,
    // Both would hold back a release that is seconds old.
    pnpm_config_minimum_release_age: '0',
    YARN_NPM_MINIMAL_AGE_GATE: '0',
  };
}

/** None of these programs may report on its use, or look for a newer self. */
const noCallsHome = {
  YARN_ENABLE_TELEMETRY: '0',
  pnpm_config_update_notifier: 'false',
  npm_config_update_notifier: 'false',
  DENO_NO_UPDATE_CHECK: '1',
  DO_NOT_TRACK: '1',
};

export class UserProject {
  readonly folder = temporaryFolder();
  private readonly env: NodeJS.ProcessEnv;

  constructor(machine: Machine) {
    cpSync(path.join(import.meta.dirname, 'project'), this.folder, { recursive: true });
    writeFileSync(path.join(this.folder, 'package.json'), '{ "private": true }');
    const inherited = Object.entries(process.env).filter(
      ([name]) => !/^(npm_(?!config_(registry|cache))|LIBTORCH$|TSX_)/.test(name),
    );
    this.env = { ...Object.fromEntries(inherited), ...noCallsHome, NO_COLOR: '1', PATH: searchPath(machine) };
    if (machine.emptyCache) this.env.FULMEN_CACHE = temporaryFolder();
    if (machine.registry) Object.assign(this.env, newUser(machine.registry));
  }

  /** Runs a command in the project, and throws unless it prints `expected` and ends with `expectedStatus`. */
  run([program, ...args]: string[], expected = '', expectedStatus = 0): void {
    const started = Date.now();
    const { status, stdout, stderr, error } = spawnSync(program, args, {
      cwd: this.folder,
      env: this.env,
      encoding: 'utf8',
    });
    const command = [program, ...args].join(' ');
    if (status !== expectedStatus || !(stdout + stderr).includes(expected)) {
      const problem = `\`${command}\` ended with ${status}, or did not print '${expected}'`;
      throw new Error(`${problem}:\n${stdout}${stderr}`, { cause: error });
    }
    console.log(`  ok  ${command} (${Math.round((Date.now() - started) / 1000)} s)`);
  }

  install(...args: string[]): void {
    this.run(['npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', ...args]);
  }

  /** Runs one of the training programs. */
  train(...command: string[]): void {
    this.run(command, 'slope 3.00');
  }

  /** Trains with nothing readable or writable but the project. `flag` turns the permission model on in its Node. */
  trainRestricted(flag: string): void {
    const access = [`--allow-fs-read=${this.folder}/`, `--allow-fs-write=${this.folder}/`];
    this.train('node', flag, '--allow-addons', ...access, 'module.mjs');
  }

  /** Trains from ESM, CommonJS and strict TypeScript, in a job, and under each test runner. */
  trainEveryWay(): void {
    for (const file of ['module.mjs', 'commonjs.cjs', 'service.mjs']) this.train('node', file);
    this.compile();
    this.train('node', 'strict.mjs');
    const skipped = 'fills a rack (needs 99 GPUs';
    this.run(['npx', 'jest', '--testRegex', 'stock.test.cjs'], '1 passed');
    this.run(['npx', 'vitest', 'run', '--reporter=verbose', '--testTimeout=0', '.test.mjs'], skipped);
    this.run(['npx', 'mocha', '--timeout=0', 'runner.test.mjs'], skipped);
    this.run(['node', '--test', 'runner.test.mjs'], skipped);
  }

  /** Compiles `strict.mts`, and checks the published types of every entry point with it. */
  private compile(): void {
    const { exports } = JSON.parse(readFileSync(path.join(packageRoot, 'package.json'), 'utf8')) as {
      exports: object;
    };
    const entries = Object.keys(exports).filter((entry) => !entry.endsWith('.json'));
    const imports = entries.map(
      (entry, i) => `export * as entry${i} from '${path.join('fulmen', entry)}';\n`,
    );
    writeFileSync(path.join(this.folder, 'entries.mts'), imports.join(''));
    this.run([
      'npx',
      'tsc',
      '--strict',
      '--module',
      'nodenext',
      '--types',
      'node',
      'strict.mts',
      'entries.mts',
    ]);
  }
}
