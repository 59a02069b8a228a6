// Type-checks the TypeScript samples of the README and the manual, each as a module of one program. A sample may
// use Fulmen's exports without importing them, and the names in `context/names.d.ts`. One that opens with a file's
// name, as in `// circle.ts`, can be imported by the others.
import { readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import ts from 'typescript';

const CONTEXT = path.resolve('scripts/samples/context/tsconfig.json');
const SAMPLE = /^( *)```(?:ts|typescript)\n(.*?)^\1```$/gms;
const FILE_NAME = /^\/\/ (?:[\w-]+\/)*([\w-]+\.ts)\n/;

interface Sample {
  page: string;
  /** Starts with as many line breaks as put it on its line of the page. */
  code: string;
}

/** The samples of `pages`, each under the name of a file in `docs` that exists only for the compiler. */
function samplesOf(pages: string[]): Map<string, Sample> {
  const samples = new Map<string, Sample>();
  for (const page of pages) {
    const text = readFileSync(page, 'utf8');
    for (const { 2: code, index } of text.matchAll(SAMPLE)) {
      const line = text.slice(0, index).split('\n').length;
      const file = path.resolve('docs', FILE_NAME.exec(code)?.[1] ?? `sample-${samples.size}.ts`);
      const other = samples.get(file);
      if (other) throw new Error(`${page}:${line}: ${other.page} has a sample of that name too.`);
      samples.set(file, { page, code: '\n'.repeat(line) + code });
    }
  }
  return samples;
}

/** An import of those of `exported` that the module `source` mentions and does not declare. */
function missingImport(checker: ts.TypeChecker, source: ts.SourceFile, exported: ts.Symbol[]): string {
  const words = new Set(source.text.match(/\w+/g));
  const isDeclared = (name: string) => checker.resolveName(name, source, ts.SymbolFlags.All, true);
  const names = exported.map(({ name }) => name).filter((name) => words.has(name) && !isDeclared(name));
  return `import { ${names.join(', ')} } from 'fulmen';`;
}

const manual = readdirSync('docs', { recursive: true, encoding: 'utf8' }).map((name) => `docs/${name}`);
const samples = samplesOf(['README.md', ...manual.filter((page) => page.endsWith('.md'))]);
const { options, fileNames } = ts.getParsedCommandLineOfConfigFile(CONTEXT, undefined, {
  ...ts.sys,
  onUnRecoverableConfigFileDiagnostic: () => undefined,
})!;

// The library is parsed once, for a program that only looks names up and then for the one that is checked.
const parsed = new Map<string, ts.SourceFile>();
const host = ts.createCompilerHost(options);
const parse = host.getSourceFile.bind(host);
host.fileExists = (file) => samples.has(file) || ts.sys.fileExists(file);
host.readFile = (file) => samples.get(file)?.code ?? ts.sys.readFile(file);
host.getSourceFile = (file, target) => {
  if (samples.has(file) || !parsed.has(file)) parsed.set(file, parse(file, target)!);
  return parsed.get(file);
};
const compile = () => ts.createProgram([...fileNames, ...samples.keys()], options, host);

const names = compile().getTypeChecker();
const exported = names.getExportsOfModule(
  names.getSymbolAtLocation(parsed.get(path.resolve('lib/index.ts'))!)!,
);
for (const [file, sample] of samples) sample.code += missingImport(names, parsed.get(file)!, exported);

const program = compile();
for (const name of program.getRootFileNames()) {
  const source = program.getSourceFile(name)!;
  for (const problem of [
    ...program.getSyntacticDiagnostics(source),
    ...program.getSemanticDiagnostics(source),
  ]) {
    const { line } = source.getLineAndCharacterOfPosition(problem.start ?? 0);
    const page = samples.get(name)?.page ?? path.relative('.', name);
    console.error(`${page}:${line + 1}: ${ts.flattenDiagnosticMessageText(problem.messageText, '\n')}`);
    process.exitCode = 1;
  }
}
if (!process.exitCode) console.log(`${samples.size} samples type-check.`);
