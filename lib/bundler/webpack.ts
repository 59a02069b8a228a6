// The adapter for webpack. The table is one more entry of the same compilation, added once its modules are known.
import { promisify } from 'node:util';
import { FULMEN, type Adapter } from './adapter';
import { filesNamedIn, keyOf, tableName, tableOf, TABLE } from './table';

interface Hook<Args extends unknown[]> {
  tap(name: string, listener: (...args: Args) => void): void;
  tapPromise(name: string, listener: (...args: Args) => Promise<void>): void;
}

type PluginClass = new (...args: unknown[]) => { apply(compiler: Compiler): void };

interface Module {
  type: string;
  originalSource(): { source(): string | Buffer } | null;
}

interface Compilation {
  modules: Iterable<Module>;
  moduleGraph: { getIncomingConnections(module: Module): Iterable<{ originModule: Module | null }> };
  addEntry(context: string, entry: unknown, options: object, done: (error?: Error | null) => void): void;
}

/** The part of webpack's compiler that is used here. */
export interface Compiler {
  context: string;
  options: { name?: string; entry: unknown; output: { module?: boolean } };
  hooks: { environment: Hook<[]>; finishMake: Hook<[Compilation]> };
  webpack: {
    ExternalsPlugin: PluginClass;
    EntryPlugin: { createDependency(request: string, options: object): unknown };
    library: { EnableLibraryPlugin: PluginClass };
  };
}

/** An expression for the URL of `file`, a path from webpack's output folder. */
export function urlInOutput(file: string): string {
  return `new URL(${JSON.stringify(file)}, __webpack_base_uri__).href`;
}

/** The adapter for `compiler`. */
export function webpackAdapter(compiler: Compiler): Adapter {
  const { context, options, hooks, webpack } = compiler;
  // Webpack fills in its defaults after it has applied the plugins.
  const filename = (): string => tableName([options.name, options.entry], options.output.module === true);
  const library = (): { type: string } => ({ type: options.output.module ? 'module' : 'commonjs2' });

  async function addTable(compilation: Compilation): Promise<void> {
    // A module that nothing imports is an entry, which must not run again.
    const isImported = (module: Module): boolean =>
      [...compilation.moduleGraph.getIncomingConnections(module)].some(
        ({ originModule }) => originModule && originModule !== module,
      );
    const scripts = [...compilation.modules].filter(({ type }) => type.startsWith('javascript/'));
    const filesIn = (modules: Module[]): string[] =>
      filesNamedIn(
        context,
        modules.map((module) => String(module.originalSource()?.source())),
      );
    const holders = scripts.filter((module) => filesIn([module]).length > 0);
    if (holders.length === 0) return;
    const table = Buffer.from(tableOf(context, filesIn(holders.filter(isImported))));
    const entry = { name: TABLE, filename: filename(), library: library() };
    const request = `data:text/javascript;base64,${table.toString('base64')}`;
    const addEntry = promisify(compilation.addEntry.bind(compilation));
    await addEntry(context, webpack.EntryPlugin.createDependency(request, entry), entry);
  }

  return {
    locate: (file) => ({ url: urlInOutput(filename()), module: keyOf(context, file) }),
    hooks: {
      // After ts-loader, which would check the types of the rewritten text.
      enforce: 'post',
      webpack() {
        new webpack.ExternalsPlugin('node-commonjs', FULMEN).apply(compiler);
        hooks.environment.tap('fulmen', () =>
          new webpack.library.EnableLibraryPlugin(library().type).apply(compiler),
        );
        hooks.finishMake.tapPromise('fulmen', addTable);
      },
    },
  };
}
