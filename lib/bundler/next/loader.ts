// The loader that rewrites sources in a production build of Next.js.
import path from 'node:path';
import { MAY_HAVE_SOURCE, rewriteSources } from '../rewrite';
import { keyOf } from '../table';
import { urlInOutput } from '../webpack';

/** What the loader is configured with. */
export interface LoaderOptions {
  /** The table's file, from the project's folder. */
  table: string;
  /** Webpack's output folder. It is absent under Turbopack. */
  webpackOutput?: string;
}

interface LoaderContext {
  rootContext: string;
  resourcePath: string;
  getOptions(): LoaderOptions;
}

/** Webpack and Turbopack both call the default export. */
export default function rewrite(this: LoaderContext, text: string): string {
  if (!MAY_HAVE_SOURCE.test(text)) return text;
  const { rootContext: root, resourcePath: file } = this;
  const { table, webpackOutput } = this.getOptions();
  const from = (folder: string): string => encodeURI(path.relative(folder, path.resolve(root, table)));
  // Turbopack's `import.meta.url` is where the file would be in the folder that the program runs from.
  const url = webpackOutput ? urlInOutput(from(webpackOutput)) : `import.meta.url + "/${from(file)}"`;
  return rewriteSources(text, () => ({ url, module: keyOf(root, file) })) ?? text;
}
