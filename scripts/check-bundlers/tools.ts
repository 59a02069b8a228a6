// A project in Fulmen's cache that has the bundlers, and this checkout installed as a release would be.
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { requireAddon, stampFile } from '#lib/runtime/addons';
import { packageRoot } from '#lib/runtime/index';
import { runtimePackage } from '#lib/runtime/libtorch';
import { cachedLibtorch } from '#lib/runtime/setup/fetch';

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

function installDependencies(folder: string): void {
  const own = JSON.parse(readFileSync(path.join(packageRoot, 'package.json'), 'utf8')) as {
    dependencies: object;
  };
  const manifest = JSON.stringify({ private: true, dependencies: { ...own.dependencies, ...TOOLS } });
  const installed = path.join(folder, 'installed.json');
  if (existsSync(installed) && readFileSync(installed, 'utf8') === manifest) return;
  writeFileSync(path.join(folder, 'package.json'), manifest);
  execFileSync('npm', ['install', '--ignore-scripts', '--no-audit', '--no-fund'], {
    cwd: folder,
    stdio: 'inherit',
  });
  writeFileSync(installed, manifest);
}

/** Brings the project in `folder` up to date. Fulmen is copied, because Next bundles a package that is a link. */
export async function installTools(folder: string): Promise<void> {
  installDependencies(folder);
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
  if (existsSync(manifestFile) && readFileSync(manifestFile, 'utf8') === manifest) return;
  rmSync(runtime, { recursive: true, force: true });
  cpSync(path.dirname(libtorch.folder), runtime, { recursive: true });
  writeFileSync(manifestFile, manifest);
}
