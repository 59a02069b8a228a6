// What follows Next's compilation: the table, and the files that its tracing cannot know Fulmen to need.
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { createRequire, isBuiltin } from 'node:module';
import path from 'node:path';
import * as esbuild from 'esbuild';
import { warn } from '../../common/warn';
import { runtimePackage } from '../../runtime/libtorch';
import { buildTable, esbuildAdapter } from '../esbuild';
import { pluginFor } from '../plugin';
import { filesNamedIn, TABLE } from '../table';
import { PackageFiles } from './package-files';
import { addToTrace, filesOfTrace, TRACE } from './traces';

/** What Next tells of a build. */
export interface Folders {
  projectDir: string;
  distDir: string;
}

/** Gives CommonJS code what an ES module lacks, under names that the code's own cannot clash with. */
const BANNER =
  "import { createRequire as __fulmenCreateRequire } from 'node:module'; const require = __fulmenCreateRequire(import.meta.url);";

/** Next resolves this marker itself, so it need not be installed. */
const serverOnly: esbuild.Plugin = {
  name: 'server-only',
  setup(build) {
    build.onResolve({ filter: /^server-only$/ }, ({ path }) => ({ path, namespace: 'empty' }));
    build.onLoad({ filter: /./, namespace: 'empty' }, () => ({ contents: '' }));
  },
};

/** The table's file in Next's output folder. */
export function tableIn(distDir: string): string {
  return path.join(distDir, 'server', `${TABLE}.mjs`);
}

/** The packages that Next leaves external without being asked, most of them for their native code. */
function defaultExternals(projectDir: string): string[] {
  const next = path.dirname(createRequire(`${projectDir}/`).resolve('next/package.json'));
  const list = path.join(next, 'dist/lib/server-external-packages.jsonc');
  return existsSync(list) ? (readFileSync(list, 'utf8').match(/(?<=^\s*")[^"]+/gm) ?? []) : [];
}

/** Builds the table of `files`, and gives the packages that it imports. */
async function addTable(
  { projectDir, distDir }: Folders,
  files: string[],
  externals: string[],
): Promise<string[]> {
  const options: esbuild.BuildOptions = {
    absWorkingDir: projectDir,
    bundle: true,
    format: 'esm',
    platform: 'node',
    target: 'node20',
    jsx: 'automatic',
    banner: { js: BANNER },
    external: [...externals, ...defaultExternals(projectDir)],
    plugins: [serverOnly, pluginFor(() => esbuildAdapter(projectDir)).esbuild()],
  };
  const { metafile } = await buildTable(esbuild, projectDir, options, tableIn(distDir), files);
  const imports = Object.values(metafile!.outputs).flatMap((output) => output.imports);
  return imports.flatMap(({ path: id }) => (isBuiltin(id) ? [] : /^(@[^/]+\/)?[^/]+/.exec(id)![0]));
}

/** Builds the table, and adds it and Fulmen's files to the trace of each route that uses Fulmen. */
export async function finishBuild(
  folders: Folders,
  externals: string[],
  isStandalone: boolean,
): Promise<void> {
  const { projectDir, distDir } = folders;
  const server = path.join(distDir, 'server');
  const outputs = readdirSync(server, { recursive: true, encoding: 'utf8' }).map((file) =>
    path.join(server, file),
  );
  const textOf = (file: string): string => readFileSync(file, 'utf8');
  const users = outputs.filter(
    (file) => /\.js$/.test(file) && statSync(file).isFile() && textOf(file).includes('fulmen'),
  );
  if (users.length === 0) return;

  const files = filesNamedIn(projectDir, users.map(textOf));
  const packages = new PackageFiles();
  for (const name of ['fulmen', ...(await addTable(folders, files, externals))])
    packages.add(name, projectDir);
  if (isStandalone && !packages.has(runtimePackage)) {
    warn(
      `fulmen.next: ${runtimePackage} is not installed, so the standalone output has no libtorch. Install it, or set LIBTORCH or FULMEN_CACHE where the server runs.`,
    );
  }
  for (const trace of outputs.filter((file) => file.endsWith(TRACE))) {
    if (filesOfTrace(trace).some((file) => users.includes(file)))
      addToTrace(trace, [tableIn(distDir), ...packages.files], packages.links);
  }
}
