// `node build.mjs <bundler> <esm|cjs>`: a minified build of the service, as dist/main.mjs or dist/main.cjs.
// With NO_PLUGIN it only leaves Fulmen external, and with NO_MINIFY it does not minify.
import path from 'node:path';
import { promisify } from 'node:util';
import fulmen from 'fulmen/bundler';

const [bundler, format] = process.argv.slice(2);
const main = format === 'esm' ? 'main.mjs' : 'main.cjs';
const minify = !process.env.NO_MINIFY;
const [plugins, external] = process.env.NO_PLUGIN
  ? [[], ['fulmen', 'fulmen/models']]
  : [[fulmen[bundler]()], []];

const builds = {
  async esbuild() {
    const { build } = await import('esbuild');
    const options = { bundle: true, platform: 'node', logLevel: 'error', format, minify, external, plugins };
    await build({ ...options, entryPoints: ['src/main.ts'], outfile: `dist/${main}` });
  },

  async webpack() {
    const { default: webpack } = await import('webpack');
    const stats = await promisify(webpack)({
      mode: 'production',
      target: 'node20',
      entry: './src/main.ts',
      output: { path: path.resolve('dist'), filename: main, module: format === 'esm' },
      experiments: { outputModule: format === 'esm' },
      optimization: { minimize: minify },
      resolve: { extensions: ['.ts', '.js'] },
      module: { rules: [{ test: /\.ts$/, loader: 'esbuild-loader', options: { target: 'es2021' } }] },
      externals: external.map((name) => ({ [name]: `node-commonjs ${name}` })),
      plugins,
    });
    if (stats.hasErrors() || stats.hasWarnings()) throw new Error(stats.toString());
  },

  async vite() {
    const { build } = await import('vite');
    const rollupOptions = { external, output: { format, entryFileNames: main } };
    await build({ logLevel: 'warn', build: { ssr: 'src/main.ts', minify, rollupOptions }, plugins });
  },

  async rolldown() {
    const { build } = await import('rolldown');
    const output = { dir: 'dist', entryFileNames: main, format, minify };
    await build({ input: 'src/main.ts', platform: 'node', external, plugins, output });
  },

  async rollup() {
    const [{ rollup }, { default: compile }] = await Promise.all([
      import('rollup'),
      import('rollup-plugin-esbuild'),
    ]);
    const options = {
      input: 'src/main.ts',
      external: [/^node:/, ...external],
      plugins: [...plugins, compile({ minify })],
    };
    await (await rollup(options)).write({ dir: 'dist', entryFileNames: main, format });
  },
};

await builds[bundler]();
