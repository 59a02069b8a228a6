// The package managers and runtimes that the routes try, each from its makers' own npm package.
import path from 'node:path';
import { installTools } from '../support/tools';

const arch = process.arch;

/** Each program's package, the version to try, and its file in that package. */
const sources = {
  pnpm: [`@pnpm/exe.linux-${arch}`, '12.31.0', 'pnpm'],
  yarn: ['@yarnpkg/cli-dist', '4.19.0', 'bin/yarn.js'],
  node: [`node-linux-${arch}`, '26.15.1', 'bin/node'],
  bun: [`@oven/bun-linux-${arch === 'arm64' ? 'aarch64' : arch}`, '1.5.0', 'bin/bun'],
  deno: [`@deno/linux-${arch}-glibc`, '2.9.6', 'deno'],
};

/** The paths of the programs `names`, installed if need be. */
export async function programs(...names: (keyof typeof sources)[]): Promise<Record<string, string>> {
  const paths: Record<string, string> = {};
  for (const name of names) {
    const [source, version, file] = sources[name];
    paths[name] = path.join(await installTools(name, `${source}@${version}`), source, file);
  }
  return paths;
}
