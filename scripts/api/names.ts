// The public names of the package, read from its declarations, and those of them that a release promised.
import { readFileSync } from 'node:fs';
import ts from 'typescript';

/** For each export, such as `fulmen.nn.Linear`, its members. Those of its instances start with `#`. */
export type Names = Map<string, Set<string>>;

/** Each export of a module under its full name, with namespaces opened. */
function exportsOf(checker: ts.TypeChecker, path: string, module: ts.Symbol): [string, ts.Symbol][] {
  // `Tensor_indexing` and its like are made by `emitDeclarations`, and are not in the package.
  const exports = checker.getExportsOfModule(module).filter(({ name }) => !name.startsWith('Tensor_'));
  return exports.flatMap((exported): [string, ts.Symbol][] => {
    const symbol = exported.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(exported) : exported;
    const name = `${path}.${exported.name}`;
    return symbol.declarations?.some(ts.isSourceFile) ? exportsOf(checker, name, symbol) : [[name, symbol]];
  });
}

/**
 * The names behind entry points, each given with its `.d.ts` file. A release's list leaves out what is `inherited`
 * from another export, whose own line holds it.
 */
export function publicNames(entries: Record<string, string>, inherited: boolean): Names {
  const program = ts.createProgram(Object.values(entries), {
    types: ['node'],
    module: ts.ModuleKind.Preserve,
  });
  const checker = program.getTypeChecker();
  const exports = Object.entries(entries).flatMap(([name, file]) =>
    exportsOf(checker, name, checker.getSymbolAtLocation(program.getSourceFile(file)!)!),
  );
  const owners = new Map<ts.Node, ts.Symbol>(
    exports.flatMap(([, symbol]) => (symbol.declarations ?? []).map((node) => [node, symbol] as const)),
  );

  function membersOf(symbol: ts.Symbol, type: ts.Type): string[] {
    const isOwn = ({ parent }: ts.Node): boolean =>
      !(symbol.flags & (ts.SymbolFlags.Class | ts.SymbolFlags.Interface)) ||
      (owners.get(parent) ?? symbol) === symbol;
    const counts = (declaration: ts.Declaration): boolean =>
      !(ts.getCombinedModifierFlags(declaration) & ts.ModifierFlags.Private) &&
      !declaration.getSourceFile().fileName.includes('/node_modules/') &&
      (inherited || isOwn(declaration));
    return checker
      .getPropertiesOfType(type)
      .filter(({ name, declarations }) => /^(?!__)\w+$/.test(name) && declarations?.some(counts))
      .map(({ name }) => name);
  }

  return new Map(
    exports.map(([name, symbol]) => {
      const ofValue =
        symbol.flags & ts.SymbolFlags.Value ? membersOf(symbol, checker.getTypeOfSymbol(symbol)) : [];
      const ofType =
        symbol.flags & ts.SymbolFlags.Type ? membersOf(symbol, checker.getDeclaredTypeOfSymbol(symbol)) : [];
      return [name, new Set([...ofValue, ...ofType.map((member) => `#${member}`)])];
    }),
  );
}

/** The text of a release's list: a line for each export, with its members after it. */
export function formatNames(names: Names): string {
  return Array.from(names, ([name, members]) => `${[name, ...members].join(' ')}\n`)
    .sort()
    .join('');
}

/** Whatever the list in `file` has and `names` lacks. */
export function missingNames(file: string, names: Names): string[] {
  return readFileSync(file, 'utf8')
    .trim()
    .split('\n')
    .flatMap((line) => {
      const [name, ...members] = line.split(' ');
      const present = names.get(name);
      return present
        ? members.filter((member) => !present.has(member)).map((member) => `${name} ${member}`)
        : [name];
    });
}
