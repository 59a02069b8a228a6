// Next's traces: beside each route, the list of the files that a deployment of it needs. The option
// `outputFileTracingIncludes` cannot add to them here, because Turbopack reads it before the table exists.
import { readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';

/** What a trace's name adds to its route's. */
export const TRACE = '.nft.json';

interface Trace {
  files: string[];
  /** Which of the files are links, and to what. Where this is absent, Next asks the file system. */
  symlinks?: [index: number, target: string][];
}

const read = (file: string): Trace => JSON.parse(readFileSync(file, 'utf8')) as Trace;

/** The route of the trace `file`, and all that it lists. */
export function filesOfTrace(file: string): string[] {
  return [file.slice(0, -TRACE.length), ...read(file).files.map((name) => path.resolve(file, '..', name))];
}

/** Adds `files` to the trace `file`, and `links` with their targets. */
export function addToTrace(file: string, files: readonly string[], links: ReadonlyMap<string, string>): void {
  const trace = read(file);
  const listed = new Set(filesOfTrace(file));
  const relative = (name: string): string => path.relative(path.dirname(file), name);
  for (const name of [...files, ...links.keys()]) {
    if (listed.has(name)) continue;
    if (links.has(name)) trace.symlinks?.push([trace.files.length, relative(links.get(name)!)]);
    trace.files.push(relative(name));
  }
  writeFileSync(file, JSON.stringify(trace));
}
