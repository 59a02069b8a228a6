// The adapter for esbuild. A build cannot gain an entry once it has begun, so the table is a second build with the
// same options and plugins.
import { readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import type { BuildOptions, BuildResult, Plugin, PluginBuild } from 'esbuild';
import type { Adapter } from './adapter';
import { SCRIPT } from './rewrite';
import { filesNamedIn, keyOf, TABLE, tableName, tableOf } from './table';

type Esbuild = Pick<PluginBuild['esbuild'], 'build'>;

/** Two names that each build defines: its own output file, and the way from there to the table. */
const [OUTPUT, TO_TABLE] = ['__fulmenOutput', '__fulmenToTable'];

/** An adapter whose keys are relative to the folder `root`. */
export function esbuildAdapter(root: string): Adapter {
  return {
    locate: (file) => ({ url: `${OUTPUT} + ${TO_TABLE}`, module: keyOf(root, file) }),
    hooks: { esbuild: { onLoadFilter: SCRIPT, setup: (build) => setUp(root, build) } },
  };
}

function setUp(root: string, build: PluginBuild): void {
  const options = build.initialOptions;
  const { entryPoints = [], outfile, outdir = outfile && path.dirname(outfile), platform } = options;
  if (!options.bundle || outdir === undefined) {
    throw new Error(
      'fulmen.esbuild() needs bundle: true, and an outdir or an outfile. Files that are not bundled need no plugin.',
    );
  }
  const isModule = (options.format ?? (platform === 'neutral' ? 'esm' : 'cjs')) === 'esm';
  const own = path.basename(outfile ?? '');
  const name = own.startsWith(TABLE) ? own : tableName([entryPoints, own], isModule);
  options.metafile = true;
  options.external = [...(options.external ?? []), 'fulmen'];
  options.define = {
    ...options.define,
    [OUTPUT]: isModule ? 'import.meta.url' : '__filename',
    [TO_TABLE]: JSON.stringify(`/../${name}`),
  };
  build.onEnd(async (result) => {
    if (result.errors.length > 0) return;
    const table = path.resolve(options.absWorkingDir ?? '', outdir, name);
    await addTable(build.esbuild, root, options, table, result);
  });
}

/** Adds the file `table` to the `result` of the main build. */
async function addTable(
  esbuild: Esbuild,
  root: string,
  options: BuildOptions,
  table: string,
  { metafile, outputFiles }: BuildResult,
): Promise<void> {
  const absolute = (file: string): string => path.resolve(options.absWorkingDir ?? '', file);
  const textOf = (file: string): string =>
    outputFiles?.find((output) => output.path === file)?.text ?? readFileSync(file, 'utf8');
  const outputs = Object.keys(metafile!.outputs)
    .filter((file) => !file.endsWith('.map'))
    .map((file) => ({ file: absolute(file), sources: filesNamedIn(root, [textOf(absolute(file))]) }))
    .filter(({ sources }) => sources.length > 0);
  if (outputs.length === 0) return;

  // A file that nothing imports is an entry, which must not run again.
  const imports = Object.values(metafile!.inputs).flatMap((input) => input.imports);
  const imported = new Set(imports.map((each) => absolute(each.path)));
  const files = [...new Set(outputs.flatMap(({ sources }) => sources))].filter((file) => imported.has(file));
  const built = await buildTable(esbuild, root, options, table, files);
  outputFiles?.push(...(built.outputFiles ?? []));
  Object.assign(metafile!.outputs, built.metafile!.outputs);

  // An output looks for the table beside itself, so a folder below the table's gets a file that leads there.
  for (const folder of new Set(outputs.map(({ file }) => path.dirname(file)))) {
    const file = path.join(folder, path.basename(table));
    if (file === table) continue;
    const target = JSON.stringify(`./${path.relative(folder, table)}`);
    const text = file.endsWith('.mjs')
      ? `export * from ${target};\n`
      : `module.exports = require(${target});\n`;
    if (outputFiles) outputFiles.push({ path: file, text, contents: Buffer.from(text), hash: '' });
    else writeFileSync(file, text);
  }
}

/** `plugin` without what it does once for a whole build, such as cleaning the folder or restarting a server. */
function withoutLifecycle(plugin: Plugin): Plugin {
  const ignore = (): void => undefined;
  return {
    ...plugin,
    setup: (build) => plugin.setup({ ...build, onStart: ignore, onEnd: ignore, onDispose: ignore }),
  };
}

/** Builds the table of `files` into `outfile`. Fulmen's plugin must be among the plugins of `options`. */
export function buildTable(
  esbuild: Esbuild,
  root: string,
  options: BuildOptions,
  outfile: string,
  files: readonly string[],
): Promise<BuildResult> {
  const { entryPoints, entryNames, outdir, outbase, outExtension, globalName, splitting, ...shared } =
    options;
  return esbuild.build({
    ...shared,
    stdin: { contents: tableOf(root, files), resolveDir: root, sourcefile: TABLE },
    outfile,
    format: outfile.endsWith('.mjs') ? 'esm' : 'cjs',
    plugins: options.plugins?.map(withoutLifecycle),
    // The main build has shown the warnings, and shows this one's failure.
    logLevel: 'silent',
  });
}
