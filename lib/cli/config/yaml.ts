// YAML as people type it, in a file or after a flag. It is YAML 1.2, so `1e-3` is a number and `00:01:30:00` is
// text, with Python's spellings added: `yes`, `None`, `1_000`, `inf` and `(0.9, 0.999)`.
import {
  parseAllDocuments,
  type CollectionTag,
  type Document,
  type ScalarTag,
  type SchemaOptions,
} from 'yaml';
import { messageOf } from '../../common/errors';
import { map } from '../../common/tree';
import { UsageError } from '../exit';

/** Stands for `1.0` until its key is known. To Lightning, `1` is one batch and `1.0` is all of them. */
const ONE_AS_FRACTION = Symbol('1.0');
const TRAINER_OPTION = /^(?:(?:fit|validate|test|predict)\.)?trainer\.(\w+)$/;

const NUMBER = String.raw`[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?`;

function spelling(type: string, test: RegExp, resolve: (text: string) => unknown): ScalarTag {
  return { tag: `tag:yaml.org,2002:${type}`, default: true, test, resolve };
}

const SPELLINGS: (ScalarTag | CollectionTag)[] = [
  spelling('null', /^None$/, () => null),
  spelling('bool', /^(?:[Yy]es|YES|[Oo]n|ON)$/, () => true),
  spelling('bool', /^(?:[Nn]o|NO|[Oo]ff|OFF)$/, () => false),
  spelling('float', /^1\.0*$/, () => ONE_AS_FRACTION),
  spelling('float', /^[-+]?(?:inf|Infinity)$/, (text) => (text.startsWith('-') ? -Infinity : Infinity)),
  spelling('float', /^[-+]?\d{1,3}(?:_\d{3})+(?:\.\d*)?$/, (text) => Number(text.replaceAll('_', ''))),
  spelling('float', /^(?:nan|NaN)$/, () => NaN),
  spelling('int', /^[-+]?\d{16,}$/, (text) =>
    `${Number(text)}` === `${BigInt(text)}` ? Number(text) : BigInt(text),
  ),
  spelling('tuple', new RegExp(String.raw`^\( *(?:${NUMBER} *, *)+(?:${NUMBER} *)?\)$`), (text) =>
    text.match(new RegExp(NUMBER, 'g'))?.map(Number),
  ),
  { tag: 'tag:yaml.org,2002:python/tuple', collection: 'seq', resolve: (list) => list },
];

const SCHEMA: SchemaOptions = {
  schema: 'core',
  merge: true,
  customTags: (tags) => [...SPELLINGS, ...tags],
};

/** The data in `text`, which stands at `keys` of a config. `origin` opens an error. */
export function parseYaml(origin: string, text: string, keys: readonly string[] = []): unknown {
  try {
    const documents: Document[] = parseAllDocuments(text.replace(/\r\n?/g, '\n'), {
      ...SCHEMA,
      stringKeys: true,
    });
    const [problem] = documents.flatMap(({ errors, warnings }) => [...errors, ...warnings]);
    if (problem) throw problem;
    const values = documents.map((document): unknown => document.toJS()).filter((value) => value !== null);
    if (values.length > 1) throw new Error("it has several documents. Remove the '---' between them.");
    return map(values[0] ?? null, (leaf, path) =>
      leaf === ONE_AS_FRACTION ? meaningOfOne([...keys, ...path]) : leaf,
    );
  } catch (error) {
    throw new UsageError(`${origin} cannot be read as YAML: ${messageOf(error).trimEnd()}`, { cause: error });
  }
}

/** What `1.0` means at `keys` of a config. */
function meaningOfOne(keys: readonly unknown[]): number | null {
  const option = TRAINER_OPTION.exec(keys.join('.').replace(/[-_]/g, '').toLowerCase())?.[1] ?? '';
  if (option === 'valcheckinterval') return null;
  return /^(limit\w+|overfit)batches$/.test(option) ? Infinity : 1;
}

/**
 * The value of a flag. It is text unless it is plainly something else, because the shell has taken its quotes:
 * `a: b`, `#1` and `{epoch}-{step}` stay as they are.
 */
export function parseValue(text: string, keys: readonly string[]): unknown {
  const isCandidate = /^(?:[\w.+-]+|~|[[("'].*[\])"']|\{\}|\{.*(?::\s|":).*\})$/s.test(text.trim());
  if (!isCandidate || /^(?:-|---|\.\.\.)$/.test(text.trim())) return text;
  try {
    const value = parseYaml('The value', text, keys);
    return typeof value === 'string' && !/^["']/.test(text) ? text : value;
  } catch {
    return text;
  }
}
