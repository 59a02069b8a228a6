// Rewrites each `source` of a file to the form `{ url, export }`, which holds after bundling and minifying. The file
// may be TypeScript, or what a compiler made of it, so it is read as tokens.
import { spansOf, type Span } from '../common/source-code';

/** The names of the files to look in. */
export const SCRIPT = /\.[cm]?[jt]sx?$/;

/** What every file with a source has in its text. It spares the others the tokenizer. */
export const MAY_HAVE_SOURCE = /\bsource\b[\s\S]{0,200}?(import\.meta\.(url|filename)|__filename)/;

/** The ways in which a file names itself, as tokens joined by spaces. */
const OWN_FILE = [
  '__filename',
  'import . meta . filename',
  'import . meta . url',
  'new URL ( import . meta . url )',
  'fileURLToPath ( import . meta . url )',
  'url . fileURLToPath ( import . meta . url )',
  'pathToFileURL ( __filename ) . href',
];

/** Where the running program finds a file. */
export interface Location {
  /** An expression for the URL or path of what was emitted. */
  url: string;
  /** The file's key, where what was emitted is a table of files. */
  module?: string;
}

/** An assignment to `source`. */
interface Assignment {
  /** An expression for the class or function that is assigned to. */
  owner: string;
  /** The name under which that is declared. */
  name: string;
  /** The index of the value's first token. */
  value: number;
}

/** `text` with its sources pointed at `locate()`, or nothing if it has none. No line moves. */
export function rewriteSources(text: string, locate: () => Location): string | undefined {
  const spans = spansOf(text);
  const tokens = spans.map(({ start, end }) => text.slice(start, end));
  const found = tokens.flatMap((_, index) => {
    const assignment = assignmentAt(tokens, index);
    const length = assignment && lengthOfSource(tokens, assignment.value);
    if (!length) return [];
    return {
      ...assignment,
      start: spans[assignment.value].start,
      end: spans[assignment.value + length - 1].end,
    };
  });
  if (found.length === 0) return undefined;
  const location = locate();
  return found.reduceRight((code, source, index) => {
    const isUnique = found.findIndex(({ name }) => name === source.name) === index;
    return replace(
      code,
      source,
      valueOf(source, isUnique ? source.name : `${source.name}$${index}`, location),
    );
  }, text);
}

function replace(text: string, { start, end }: Span, value: string): string {
  return text.slice(0, start) + value + text.slice(start, end).replace(/[^\n]/g, '') + text.slice(end);
}

function valueOf({ owner, name }: Assignment, exported: string, { url, module }: Location): string {
  const source = `{ url: ${url}, export: "${exported}"${module ? `, module: "${module}"` : ''} }`;
  // A checkpoint keeps a callback's state under its class's name, which a minifier would change with each build.
  // Compilers start the names of their own aliases with an underscore.
  if (name === 'default' || name.startsWith('_')) return source;
  return `(Object.defineProperty(${owner}, "name", { value: "${name}" }), ${source})`;
}

/** The assignment whose property is the token at `at`, if that is `source` and belongs to a class or function. */
function assignmentAt(tokens: readonly string[], at: number): Assignment | undefined {
  const before = (count: number): string => tokens.slice(Math.max(0, at - count), at).join(' ');
  const ofNamed = (name: string): Assignment | undefined =>
    isCallable(tokens, name) || statesExport(tokens, at + 2)
      ? { owner: name, name, value: at + 2 }
      : undefined;

  // defineProperty(Model, "source", …), as compilers lower a static field.
  if (/^["']source["']$/.test(tokens[at]))
    return /^\( \S+ ,$/.test(before(3)) && tokens[at + 1] === ',' ? ofNamed(tokens[at - 2]) : undefined;
  if (tokens[at] !== 'source') return undefined;

  const modifiers = /\bstatic( override| readonly)*$/.exec(before(3))?.[0];
  if (modifiers) {
    const equals = tokens[at + 1] === ':' ? tokens.indexOf('=', at) : at + 1;
    return tokens[equals] === '='
      ? { owner: 'this', name: classAround(tokens, at), value: equals + 1 }
      : undefined;
  }
  if (tokens[at - 1] !== '.' || tokens[at + 1] !== '=' || tokens[at - 3] === '.') return undefined;
  if (before(4) === 'static { this .')
    return { owner: 'this', name: classAround(tokens, at - 4), value: at + 2 };
  return ofNamed(tokens[at - 2]);
}

/** Whether the file declares `name` as a class or a function. */
function isCallable(tokens: readonly string[], name: string): boolean {
  return tokens.some((token, at) => {
    if (token !== name) return false;
    const [before, after] = [tokens.slice(Math.max(0, at - 2), at), tokens.slice(at + 1, at + 4)];
    return (
      /\b(class|function( \*)?)$/.test(before.join(' ')) ||
      /^= (class\b|function\b|async\b|\(|<|\S+ =>)/.test(after.join(' '))
    );
  });
}

/** Whether the value at `at` is `{ url, export }`. That form is Fulmen's own, however its owner was made. */
function statesExport(tokens: readonly string[], at: number): boolean {
  return tokens[at] === '{' && tokens.slice(at, tokens.indexOf('}', at)).includes('export');
}

/** The name of the class whose body has the token at `at`. */
function classAround(tokens: readonly string[], at: number): string {
  // The head of a class may have braces of its own, as in `extends LightningModule<{ lr: number }>`.
  let [depth, isInHead] = [0, false];
  while (--at >= 0 && !(isInHead && depth === 0 && tokens[at] === 'class')) {
    depth += Number(tokens[at] === '}') - Number(tokens[at] === '{' || tokens[at] === '${');
    if (depth < 0) [depth, isInHead] = [0, true];
  }
  const isAnonymous = ['extends', 'implements', '{', '<'].includes(tokens[at + 1]);
  if (at >= 0 && !isAnonymous) return tokens[at + 1];
  return tokens[at - 1] === '=' && /^[\w$]+$/.test(tokens[at - 2]) ? tokens[at - 2] : 'default';
}

/** How many tokens the value at `at` has, if it names its own file: alone, or as the `url` of `{ url, export }`. */
function lengthOfSource(tokens: readonly string[], at: number): number | undefined {
  if (tokens[at] === '{') {
    const object = tokens.slice(at, tokens.indexOf('}', at) + 1);
    return lengthOfSource(object, object.indexOf(':', object.indexOf('url')) + 1 || -1) && object.length;
  }
  const lengths = OWN_FILE.map((form) => form.split(' ').length);
  const length = lengths.find((count, i) => tokens.slice(at, at + count).join(' ') === OWN_FILE[i]);
  return length && !['.', '+', '?.', '['].includes(tokens[at + length]) ? length : undefined;
}
