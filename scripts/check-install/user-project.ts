// An empty project outside the checkout, on a machine that has only the programs it is given.
import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, symlinkSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { temporaryFolder } from '../support/temporary';

/** What a route's machine has besides Node and a shell. */
export interface Machine {
  python?: boolean;
  /** The whole of this machine's PATH. */
  compiler?: boolean;
  /** Whether libtorch has never been fetched there. */
  emptyCache?: boolean;
}

const output = (program: string, ...args: string[]) =>
  execFileSync(program, args, { encoding: 'utf8' }).trim();

function searchPath({ python, compiler }: Machine): string {
  if (compiler) return (process.env.PATH ?? '').replace(/[^:]*node_modules[^:]*:/g, '');
  const bin = temporaryFolder();
  for (const name of ['node', 'npm', 'npx', 'sh']) {
    symlinkSync(output('sh', '-c', `command -v ${name}`), path.join(bin, name));
  }
  if (python)
    symlinkSync(output('python3', '-c', 'import sys; print(sys.executable)'), path.join(bin, 'python3'));
  return bin;
}

export class UserProject {
  readonly folder = temporaryFolder();
  private readonly env: NodeJS.ProcessEnv;

  constructor(machine: Machine) {
    cpSync(path.join(import.meta.dirname, 'project'), this.folder, { recursive: true });
    writeFileSync(path.join(this.folder, 'package.json'), '{ "private": true }');
    const inherited = Object.entries(process.env).filter(
      ([name]) => !/^(npm_(?!config_(registry|cache))|LIBTORCH$)/.test(name),
    );
    this.env = { ...Object.fromEntries(inherited), PATH: searchPath(machine) };
    if (machine.emptyCache) this.env.FULMEN_CACHE = temporaryFolder();
  }

  /** Runs a command in the project, and throws unless it succeeds and prints `expected`. */
  run([program, ...args]: string[], expected = ''): void {
    const started = Date.now();
    const { status, stdout, stderr, error } = spawnSync(program, args, {
      cwd: this.folder,
      env: this.env,
      encoding: 'utf8',
    });
    const command = [program, ...args].join(' ');
    if (status !== 0 || !(stdout + stderr).includes(expected)) {
      throw new Error(`\`${command}\` failed, or did not print '${expected}':\n${stdout}${stderr}`, {
        cause: error,
      });
    }
    console.log(`  ok  ${command} (${Math.round((Date.now() - started) / 1000)} s)`);
  }

  install(...args: string[]): void {
    this.run(['npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', ...args]);
  }

  /** Runs one of the training programs. */
  train(file: string, node = 'node'): void {
    this.run([node, file], 'slope 3.00');
  }

  /** Trains from ESM, CommonJS, strict TypeScript and stock jest. */
  trainEveryWay(node = 'node'): void {
    this.train('module.mjs', node);
    this.train('commonjs.cjs', node);
    this.run([
      node,
      'node_modules/typescript/bin/tsc',
      '--strict',
      '--module',
      'nodenext',
      '--types',
      'node',
      'strict.mts',
    ]);
    this.train('strict.mjs', node);
    this.run([node, 'node_modules/jest/bin/jest.js', '--testRegex', 'stock.test.cjs'], '1 passed, 1 total');
  }
}
