// A project in Fulmen's cache that has the bundlers, and this checkout installed as a release would be.
import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { requireAddon, stampFile } from '#lib/runtime/addons';
import { packageRoot } from '#lib/runtime/index';
import { runtimePackage } from '#lib/runtime/libtorch';
import { cachedLibtorch } from '#lib/runtime/setup/fetch';
import { installTools } from '../support/tools';

const TOOLS = {
  '@types/node': '20.19.43',
  '@types/react': '19.3.4',
  'esbuild-loader': '4.5.0',
  next: '16.5.3',
  react: '19.3.1',
  'react-dom': '19.3.1',
  rolldown: '1.6.0',
  rollup: '4.71.1',
  'rollup-plugin-esbuild': '6.2.1',
  typescript: '6.0.3',
  vite: '8.4.6',
  webpack: '5.114.4',
};

/** The project's folder, which has the bundlers and Fulmen's dependencies. */
async function installDependencies(): Promise<string> {
  const { dependencies } = JSON.parse(readFileSync(path.join(packageRoot, 'package.json'), 'utf8')) as {
    dependencies: Record<string, string>;
  };
  const packages = Object.entries({ ...dependencies, ...TOOLS }).map((entry) => entry.join('@'));
  return path.dirname(await installTools('bundlers', ...packages));
}

/** Brings the project up to date, and gives its folder. Fulmen is copied, because Next bundles a package that is a link. */
export async function prepareProject(): Promise<string> {
  const folder = await installDependencies();
  const libtorch = await cachedLibtorch('cpu');
  const addon = requireAddon('core', libtorch).file;
  const fulmen = path.join(folder, 'node_modules', 'fulmen');
  rmSync(fulmen, { recursive: true, force: true });
  for (const part of ['package.json', 'dist', addon, stampFile(addon)].map((each) =>
    path.resolve(packageRoot, each),
  ))
    cpSync(part, path.join(fulmen, path.relative(packageRoot, part)), { recursive: true });

  const runtime = path.join(folder, 'node_modules', runtimePackage);
  const manifest = JSON.stringify({ name: runtimePackage, version: libtorch.version });
  const manifestFile = path.join(runtime, 'package.json');
  if (existsSync(manifestFile) && readFileSync(manifestFile, 'utf8') === manifest) return folder;
  rmSync(runtime, { recursive: true, force: true });
  cpSync(path.dirname(libtorch.folder), runtime, { recursive: true });
  writeFileSync(manifestFile, manifest);
  return folder;
}
