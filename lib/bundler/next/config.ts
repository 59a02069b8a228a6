// The plugin as a part of Next.js's configuration. Turbopack takes loaders and no plugins, so under it and webpack
// alike a loader rewrites the sources, and the table is built once Next has compiled.
import path from 'node:path';
import { describe, isPlainObject } from '../../common/values';
import { MAY_HAVE_SOURCE, SCRIPT } from '../rewrite';
import { finishBuild, tableIn, type Folders } from './finish';
import type { LoaderOptions } from './loader';

const LOADER = path.join(__dirname, 'loader.js');

/** A glob that none of the user's rules has, so that it replaces none. */
const GLOB = '*.{js,jsx,mjs,cjs,ts,tsx,mts,cts,fulmen}';

interface WebpackConfig {
  output: { path: string };
  module: { rules: unknown[] };
}

interface WebpackContext {
  dev: boolean;
  dir: string;
  nextRuntime?: string;
}

/** The part of Next's configuration that is used here. */
interface NextConfig {
  distDir?: string;
  output?: string;
  serverExternalPackages?: string[];
  turbopack?: { rules?: object };
  compiler?: { runAfterProductionCompile?: (folders: Folders) => Promise<void> };
  webpack?: ((config: WebpackConfig, context: WebpackContext) => WebpackConfig) | null;
}

/** `given` with Fulmen's settings added. In development they only leave Fulmen external: the sources are at hand. */
export function withFulmen<Config extends object>(given: Config): Config {
  if (!isPlainObject(given))
    throw new TypeError(`fulmen.next: expected Next's configuration, received ${describe(given)}.`);
  const config: NextConfig = given;
  const { distDir = '.next', turbopack, compiler } = config;
  const externals = [...(config.serverExternalPackages ?? []), 'fulmen'];
  const loader = (options: LoaderOptions) => ({ loader: LOADER, options });
  const condition = { all: ['production', 'node', { content: MAY_HAVE_SOURCE }] };
  const table = tableIn(distDir);
  const added: NextConfig = {
    serverExternalPackages: externals,
    turbopack: {
      ...turbopack,
      rules: { ...turbopack?.rules, [GLOB]: { condition, loaders: [loader({ table })] } },
    },
    webpack(own, context) {
      if (!context.dev && context.nextRuntime === 'nodejs') {
        const use = [loader({ table, webpackOutput: own.output.path })];
        own.module.rules.push({ test: SCRIPT, enforce: 'pre', use });
      }
      return config.webpack?.(own, context) ?? own;
    },
    compiler: {
      ...compiler,
      async runAfterProductionCompile(folders) {
        await finishBuild(folders, externals, config.output === 'standalone');
        await compiler?.runAfterProductionCompile?.(folders);
      },
    },
  };
  return { ...given, ...added };
}
