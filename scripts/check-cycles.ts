// Fails if the modules of `lib` import each other in a circle. It reads `dist`, where imports of types are gone.
// Inside `lib/trainer` those count too, so it also reads that folder's sources.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';

/** Reports the cycles among the files of `folder` that end in `extension`. */
function check(folder: string, extension: string, importsOf: (file: string) => string[]): void {
  const visited = new Set<string>();
  const visit = (file: string, importers: string[]): void => {
    if (importers.includes(file)) {
      const cycle = [...importers.slice(importers.indexOf(file)), file];
      const names = cycle.map((member) => path.relative('.', member).replace(/^dist(.*)\.js$/, 'lib$1.ts'));
      console.error(`Import cycle: ${names.join(' → ')}`);
      process.exitCode = 1;
    }
    if (visited.has(file)) return;
    visited.add(file);
    for (const imported of new Set(importsOf(file))) visit(imported, [...importers, file]);
  };
  for (const name of readdirSync(folder, { recursive: true, encoding: 'utf8' }).sort()) {
    if (name.endsWith(extension)) visit(path.resolve(folder, name), []);
  }
}

function specifiers(file: string, pattern: RegExp): string[] {
  return Array.from(readFileSync(file, 'utf8').matchAll(pattern), ([, specifier]) => specifier);
}

check('dist', '.js', (file) =>
  specifiers(file, /\brequire\("(\.[^"]*)"\)/g).map((name) => createRequire(file).resolve(name)),
);

const trainer = path.resolve('lib/trainer');
check(trainer, '.ts', (file) =>
  specifiers(file, /\b(?:from |import\(?\s*)'(\.[^']*)'/g)
    .map((name) => path.resolve(path.dirname(file), name))
    .flatMap((name) => [`${name}.ts`, path.join(name, 'index.ts')])
    .filter((source) => source.startsWith(trainer + path.sep) && existsSync(source)),
);
