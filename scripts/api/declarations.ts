// The package's declarations, in a form that API Extractor reads whole.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { execFileSync } from 'node:child_process';
import path from 'node:path';
import ts from 'typescript';

/** Writes the `.d.ts` files of `lib` into `folder`. */
export function emitDeclarations(folder: string): void {
  const options = [
    '--project',
    'tsconfig.build.json',
    '--noCheck',
    '--emitDeclarationOnly',
    '--outDir',
    folder,
  ];
  execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', ...options], { stdio: 'inherit' });
  for (const name of readdirSync(folder, { recursive: true, encoding: 'utf8' }).sort()) {
    if (name.endsWith('.d.ts')) inlineAugmentations(path.join(folder, name));
  }
}

/**
 * API Extractor skips `declare module`, through which `Tensor` gets most of its methods. So each interface in
 * such a block becomes one of its own, such as `Tensor_indexing`, which the augmented class then extends.
 */
function inlineAugmentations(file: string): void {
  let text = readFileSync(file, 'utf8');
  const source = ts.createSourceFile(file, text, ts.ScriptTarget.Latest, true);
  for (const block of source.statements.filter(ts.isModuleDeclaration).reverse()) {
    if (!ts.isStringLiteral(block.name) || !block.body || !ts.isModuleBlock(block.body)) continue;
    const target = `${path.resolve(path.dirname(file), block.name.text)}.d.ts`;
    const specifier = `./${path.relative(path.dirname(target), file).replace(/\.d\.ts$/, '')}`;
    const parts = block.body.statements.map((statement) => {
      if (!ts.isInterfaceDeclaration(statement)) throw new Error(`${file} augments more than an interface.`);
      const owner = statement.name.text;
      const part = owner + specifier.replace(/\W+/g, '_');
      const link = `import type { ${part} } from '${specifier}';\nexport interface ${owner} extends ${part} {}\n`;
      writeFileSync(target, link, { flag: 'a' });
      // Inside the block, the owner's name needed no import.
      const isImported = new RegExp(`^import .*\\b${owner}\\b`, 'm').test(source.text);
      const ownerImport = isImported ? '' : `import type { ${owner} } from '${block.name.text}';\n`;
      return `${ownerImport}export ${statement.getText().replace(owner, part)}`;
    });
    text = text.slice(0, block.getStart()) + parts.join('\n') + text.slice(block.getEnd());
  }
  writeFileSync(file, text);
}
