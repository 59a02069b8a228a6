// Type-checks the TypeScript samples of the README and the manual, each as a module of one program. A sample may
// use Fulmen's exports without importing them, and the names in `context/names.d.ts`.
import { readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import ts from 'typescript';

const CONTEXT = path.resolve('scripts/samples/context/tsconfig.json');
const SAMPLE = /^( *)```(?:ts|typescript)\n(.*?)^\1```$/gms;

/** Each sample under a file name, behind as many line breaks as put it on its line of the page. */
function samplesOf(page: string): [string, string][] {
  const text = readFileSync(page, 'utf8');
  return Array.from(text.matchAll(SAMPLE), ({ 2: code, index }) => {
    const line = text.slice(0, index).split('\n').length;
    return [path.resolve(`${page}.${line}.ts`), '\n'.repeat(line) + code];
  });
}

/** An import of those of `exported` that the module `source` mentions and does not declare. */
function missingImport(checker: ts.TypeChecker, source: ts.SourceFile, exported: ts.Symbol[]): string {
  const words = new Set(source.text.match(/\w+/g));
  const isDeclared = (name: string) => checker.resolveName(name, source, ts.SymbolFlags.All, true);
  const names = exported.map(({ name }) => name).filter((name) => words.has(name) && !isDeclared(name));
  return `import { ${names.join(', ')} } from 'fulmen';`;
}

const pages = ['README.md', ...readdirSync('docs').map((name) => `docs/${name}`)];
const samples = new Map(pages.filter((page) => page.endsWith('.md')).flatMap(samplesOf));
const { options, fileNames } = ts.getParsedCommandLineOfConfigFile(CONTEXT, undefined, {
  ...ts.sys,
  onUnRecoverableConfigFileDiagnostic: () => undefined,
})!;

// The library is parsed once, for a program that only looks names up and then for the one that is checked.
const parsed = new Map<string, ts.SourceFile>();
const host = ts.createCompilerHost(options);
const parse = host.getSourceFile.bind(host);
host.readFile = (file) => samples.get(file) ?? ts.sys.readFile(file);
host.getSourceFile = (file, target) => {
  if (samples.has(file) || !parsed.has(file)) parsed.set(file, parse(file, target)!);
  return parsed.get(file);
};
const compile = () => ts.createProgram([...fileNames, ...samples.keys()], options, host);

const names = compile().getTypeChecker();
const exported = names.getExportsOfModule(
  names.getSymbolAtLocation(parsed.get(path.resolve('lib/index.ts'))!)!,
);
for (const [file, code] of samples)
  samples.set(file, code + missingImport(names, parsed.get(file)!, exported));

const program = compile();
for (const name of program.getRootFileNames()) {
  const source = program.getSourceFile(name)!;
  for (const problem of [
    ...program.getSyntacticDiagnostics(source),
    ...program.getSemanticDiagnostics(source),
  ]) {
    const { line } = source.getLineAndCharacterOfPosition(problem.start ?? 0);
    const page = path.relative('.', name).replace(/\.\d+\.ts$/, '');
    console.error(`${page}:${line + 1}: ${ts.flattenDiagnosticMessageText(problem.messageText, '\n')}`);
    process.exitCode = 1;
  }
}
if (!process.exitCode) console.log(`${samples.size} samples type-check.`);
