// TypeScript finds the types of every entry point, whichever way a project resolves modules.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import ts from 'typescript';
import { packageRoot } from '#lib/runtime/paths';
import { folderWith } from './fixtures';

const manifest = readFileSync(path.join(packageRoot, 'package.json'), 'utf8');
const entries = Object.entries((JSON.parse(manifest) as { exports: Record<string, string> }).exports)
  .filter(([, file]) => file.endsWith('.js'))
  .map(([name, file]) => [
    path.join('fulmen', name),
    path.join('node_modules/fulmen', file.replace(/js$/, 'd.ts')),
  ]);

const project = folderWith({
  'node_modules/fulmen/package.json': manifest,
  ...Object.fromEntries(entries.map(([, types]) => [types, ''])),
});

test.each(['Node10', 'Node16', 'NodeNext', 'Bundler'] as const)('%s resolution finds each', (kind) => {
  const options = { moduleResolution: ts.ModuleResolutionKind[kind] };
  const found = entries.map(
    ([name]) =>
      ts.resolveModuleName(name, path.join(project, 'main.ts'), options, ts.sys).resolvedModule
        ?.resolvedFileName,
  );
  expect(found).toEqual(entries.map(([, types]) => path.join(project, types)));
});
