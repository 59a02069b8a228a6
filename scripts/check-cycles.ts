// Fails if the modules of `lib` import each other in a circle. It reads `dist`, where imports of types are gone.
import { readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';

const dist = path.resolve('dist');
const visited = new Set<string>();

function importsOf(file: string): Set<string> {
  const { resolve } = createRequire(file);
  const calls = readFileSync(file, 'utf8').matchAll(/\brequire\("(\.[^"]*)"\)/g);
  return new Set(Array.from(calls, ([, specifier]) => resolve(specifier)));
}

function visit(file: string, importers: string[]): void {
  if (importers.includes(file)) {
    const cycle = [...importers.slice(importers.indexOf(file)), file];
    const names = cycle.map((member) => `lib/${path.relative(dist, member).replace(/\.js$/, '.ts')}`);
    console.error(`Import cycle: ${names.join(' → ')}`);
    process.exitCode = 1;
  }
  if (visited.has(file)) return;
  visited.add(file);
  for (const imported of importsOf(file)) visit(imported, [...importers, file]);
}

for (const name of readdirSync(dist, { recursive: true, encoding: 'utf8' }).sort()) {
  if (name.endsWith('.js')) visit(path.join(dist, name), []);
}
