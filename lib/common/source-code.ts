// Users' source code as tokens. A file may be TypeScript, which acorn cannot parse, but its tokens still tell code
// from comments and strings.
import { createRequire } from 'node:module';
import type * as Acorn from 'acorn';

/** Most programs never need the parser. */
const acorn = (): typeof Acorn => createRequire(__filename)('acorn') as typeof Acorn;

/** A class or a method is cut from its file, so it may use what only its surroundings allow. */
const OPTIONS: Acorn.Options = {
  ecmaVersion: 'latest',
  allowImportExportEverywhere: true,
  checkPrivateFields: false,
};

/** The syntax tree of a class or a function, from its own text. It throws if that is not JavaScript. */
export function parseDefinition(text: string): Acorn.AnyNode {
  return acorn().parseExpressionAt(text, 0, OPTIONS);
}

/** Where a token lies in its text. */
export interface Span {
  start: number;
  end: number;
}

/** The places of the tokens of `text`. What is not JavaScript, such as `@`, is skipped. */
export function spansOf(text: string): Span[] {
  const spans: Span[] = [];
  for (let offset = 0; offset < text.length;) {
    try {
      for (const { start, end } of acorn().tokenizer(text.slice(offset), OPTIONS))
        spans.push({ start: offset + start, end: offset + end });
      break;
    } catch (error) {
      offset += ((error as { pos?: number }).pos ?? text.length) + 1;
    }
  }
  return spans;
}

/** The tokens of a text or a function, as they are written. */
export function tokensOf(code: unknown): string[] {
  const text = typeof code === 'string' ? code : Function.prototype.toString.call(code);
  return spansOf(text).map(({ start, end }) => text.slice(start, end));
}

/** Whether a function or a class reads `this.name`, as opposed to assigning to it. */
export function readsMember(code: unknown, name: string): boolean {
  return tokensOf(code).some(
    (token, i, all) => token === name && all[i - 2] === 'this' && all[i - 1] === '.' && all[i + 1] !== '=',
  );
}

/** Whether the code passes the whole of `name` or `this.name` to something other than a constructor's `super`. */
export function passesOn(tokens: readonly string[], name: string): boolean {
  const callees: string[] = [];
  return tokens.some((token, i) => {
    if (token === '(') callees.push(tokens[i - 1]);
    if (token === ')') callees.pop();
    if (token !== name || callees.includes('super') || callees.includes('constructor')) return false;
    const before = tokens[tokens[i - 2] === 'this' ? i - 3 : i - 1];
    return ['(', ',', '...'].includes(before) && [',', ')', '}'].includes(tokens[i + 1]);
  });
}

/** Whether a file declares a class or function `name`. */
export function declares(tokens: readonly string[], name: string): boolean {
  // `var Model = class`, as bundlers write it.
  const isClassExpression = (i: number): boolean =>
    ['var', ','].includes(tokens[i - 1]) && tokens[i + 1] === '=' && tokens[i + 2] === 'class';
  return tokens.some(
    (token, i) => token === name && (['class', 'function'].includes(tokens[i - 1]) || isClassExpression(i)),
  );
}

/** Whether a file declares a class or function `name`, and no export of either module system mentions it. */
export function isUnexported(name: string, text: string): boolean {
  const tokens = tokensOf(text);
  const isExportedAt = (start: number): boolean => {
    const isDeclaration = tokens[start] === 'export' && !['{', '='].includes(tokens[start + 1]);
    for (let i = start, depth = 0; i < tokens.length; i++) {
      if (tokens[i] === name) return true;
      if (isDeclaration && ['{', 'extends'].includes(tokens[i])) break;
      depth += Number(['{', '${'].includes(tokens[i])) - Number(tokens[i] === '}');
      if (depth <= 0 && tokens[i] === ';') break;
    }
    return false;
  };
  const opensExport = (token: string): boolean => ['export', 'exports', '__export'].includes(token);
  return declares(tokens, name) && !tokens.some((token, i) => opensExport(token) && isExportedAt(i));
}

/** Whether a file sets a `source` to `__filename`, and whether it has `import` or `export` statements. */
export function moduleStyleOf(text: string): { usesFilename: boolean; hasModuleSyntax: boolean } {
  const tokens = tokensOf(text);
  return {
    // A type may stand between the name and its value.
    usesFilename: tokens.some(
      (token, i) =>
        token === '__filename' &&
        tokens[i - 1] === '=' &&
        tokens.slice(Math.max(0, i - 6), i).includes('source'),
    ),
    hasModuleSyntax: tokens.some(
      (token, i) =>
        ['import', 'export'].includes(token) &&
        tokens[i - 1] !== '.' &&
        !['(', '.', ':'].includes(tokens[i + 1]),
    ),
  };
}
