/**
 * The plugin with which a bundled program can send its own classes to jobs, Predictors, ranks and loader workers.
 * It leaves Fulmen external, emits the files that have a `static source` so that they can be imported without the
 * program's entry file, and points each `source` there.
 *
 * @example
 * import fulmen from 'fulmen/bundler';
 *
 * await esbuild.build({ entryPoints: ['src/main.ts'], bundle: true, platform: 'node', outdir: 'dist', plugins: [fulmen.esbuild()] });
 *
 * @module fulmen/bundler
 */
import { withFulmen } from './next/config';
import { pluginFor } from './plugin';

const plugin = pluginFor();

/** A plugin of Vite, Rollup or Rolldown. */
export interface RollupPlugin {
  name: string;
}

/** A plugin of esbuild. */
export interface EsbuildPlugin {
  name: string;
  setup(build: unknown): void | Promise<void>;
}

/** A plugin of webpack. */
export interface WebpackPlugin {
  apply(compiler: unknown): void;
}

/** The plugin for esbuild. The build needs `bundle`, and an `outdir` or an `outfile`. */
export function esbuild(): EsbuildPlugin {
  return plugin.esbuild();
}

/** The plugin for webpack 5. */
export function webpack(): WebpackPlugin {
  return plugin.webpack() as WebpackPlugin;
}

/** The plugin for a server build of Vite. It does nothing in development, where the sources are at hand. */
export function vite(): RollupPlugin {
  return plugin.vite() as RollupPlugin;
}

/** The plugin for Rollup. The build needs an `output.dir`. */
export function rollup(): RollupPlugin {
  return plugin.rollup() as RollupPlugin;
}

/** The plugin for Rolldown. The build needs an `output.dir`. */
export function rolldown(): RollupPlugin {
  return plugin.rolldown() as RollupPlugin;
}

/**
 * A configuration of Next.js 16 with the plugin in it, for Turbopack and webpack alike. A standalone output then
 * carries Fulmen, its addon and the runtime package. `config` is an object, or a function that gives one.
 *
 * @example
 * export default fulmen.next({ output: 'standalone' });
 */
export function next<const Config extends object>(config: Config): Config {
  if (typeof config !== 'function') return withFulmen(config);
  return (async (...args: unknown[]) =>
    withFulmen(await (config as (...args: unknown[]) => Promise<object>)(...args))) as Config;
}

/** All of the above, for `import fulmen from 'fulmen/bundler'`. */
export default { esbuild, webpack, vite, rollup, rolldown, next };
