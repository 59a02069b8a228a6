// The one plugin. Every bundler shares its rewriting, and an adapter adds the emitting, for which they have no common hook.
import { createUnplugin, type UnpluginInstance } from 'unplugin';
import type { Adapter } from './adapter';
import { esbuildAdapter } from './esbuild';
import { MAY_HAVE_SOURCE, rewriteSources, SCRIPT } from './rewrite';
import { rollupAdapter } from './rollup';
import { webpackAdapter, type Compiler } from './webpack';

/** What unplugin tells of the bundler. Its own type needs those of every bundler to be installed. */
interface Meta {
  framework: string;
  webpack?: { compiler: Compiler };
}

function adapterFor(meta: Meta): Adapter {
  if (meta.framework === 'esbuild') return esbuildAdapter(process.cwd());
  return meta.webpack ? webpackAdapter(meta.webpack.compiler) : rollupAdapter();
}

/** The plugin over the adapters that `makeAdapter` gives. It has a method for each bundler. */
export function pluginFor(makeAdapter = adapterFor): UnpluginInstance<void, false> {
  return createUnplugin((_, meta: Meta) => {
    const adapter = makeAdapter(meta);
    return {
      name: 'fulmen',
      ...adapter.hooks,
      transform: {
        filter: { id: SCRIPT, code: MAY_HAVE_SOURCE },
        handler(text, file) {
          const code = rewriteSources(text, () => adapter.locate(file, this));
          // Every line stays where it was, so the source map holds.
          return code === undefined ? undefined : { code, map: null };
        },
      },
    };
  });
}
