// Where a model's files come from: a folder on a disk or in a bucket, or else a repository on the Hugging Face Hub.
// Its settings are JSON files, which are read and written here.
import { stat } from 'node:fs/promises';
import { bindArguments, checkOptions } from '../common/arguments';
import { messageOf } from '../common/errors';
import { faultIn, fields, isTooDeep, type Layout } from '../common/layout';
import { snakeCase } from '../common/names';
import { MAX_DEPTH } from '../common/tree';
import { describe } from '../common/values';
import { FileFormatError, withInputFile, writeAtomically, type PathLike } from '../serialization';
import { checkPath } from '../serialization/input-file';
import { isUrl, joinLocation } from '../storage';
import { openRepository, type HubOptions } from './hub';
import { folderListing, type Listing } from './listing';

/** Options for a Hugging Face name. A folder ignores them. */
export type SourceOptions = HubOptions;

/** The files of one model. */
export interface Source {
  /** What errors open with. */
  call: string;
  /** The folder or the Hugging Face name. */
  place: string;
  /** `name` is a file at the top, or one level down as in `1_Pooling/config.json`. */
  has(name: string): boolean;
  /** The path or URL of the file `name`, once it can be read. */
  fetch(name: string): Promise<string>;
}

/** The defaults of {@link SourceOptions}, for calls that take more options beside them. */
export const SOURCE_DEFAULTS: Required<SourceOptions> = { revision: 'main', cacheDir: null, token: null };

const REPOSITORY_NAME = /^(\w[\w.-]*\/)?\w[\w.-]*$/;
const MAX_TEXT_BYTES = 256 * 2 ** 20;

/** A line with a whole number for a setting that `transformers` accepts only as a float. */
const WHOLE_FLOAT =
  /^ *"(initializer_(factor|range)|(\w+_freq_|attention_)?factor|beta_(fast|slow)|rope_theta|\w+_(eps|epsilon|penalty)|temperature|(top|min)_p)": -?\d+(?=,?$)/gm;

async function list(call: string, source: string, options: Required<SourceOptions>): Promise<Listing> {
  const found = await stat(source).catch(() => undefined);
  if (isUrl(source) || found?.isDirectory()) return folderListing(source);
  if (!found && REPOSITORY_NAME.test(source)) return openRepository(call, source, options);
  throw new Error(
    `${call}: '${source}' is neither a folder nor a Hugging Face name such as 'distilbert/distilgpt2'.`,
  );
}

/** Finds the files of `source`. A folder of that name comes before the Hub. */
export async function openSource(call: string, source: PathLike, options: SourceOptions): Promise<Source> {
  const place = checkPath(call, source);
  const listing = await list(call, place, bindArguments<SourceOptions>(call, [options], SOURCE_DEFAULTS));
  // Only a listed name is ever opened, so an index of shards cannot point outside its folder.
  const has = (name: string): boolean => listing.names.includes(name);
  return {
    call,
    place,
    has,
    async fetch(name) {
      if (has(name)) return listing.fetch(name);
      if (listing.cachedBecause) {
        throw new Error(
          `${call}: ${describe(name)} of '${place}' is not in the cache, and the Hub cannot be asked (${listing.cachedBecause}).`,
        );
      }
      throw new Error(`${call}: '${place}' has no ${describe(name)}. It holds ${describe(listing.names)}.`);
    },
  };
}

/** Splits `options` into those named in `settings`, under the snake_case keys of a model's files, and the others. */
export function splitSourceOptions(
  call: string,
  options: SourceOptions,
  settings: readonly string[],
): [overrides: Record<string, unknown>, where: SourceOptions] {
  checkOptions(call, options, [...settings, ...Object.keys(SOURCE_DEFAULTS)]);
  // A special token is the one setting for which `null` is a value: the tokenizer then has none.
  const given = Object.entries(options).filter(([name, value]) =>
    name.endsWith('Token') ? value !== undefined : value != null,
  );
  const overrides = given.filter(([name]) => settings.includes(name));
  return [
    Object.fromEntries(overrides.map(([name, value]) => [snakeCase(name), value])),
    Object.fromEntries(given.filter(([name]) => !settings.includes(name))),
  ];
}

/** What `parse` makes of the text of the file `name` of `source`. */
async function readWith<T>(source: Source, name: string, parse: (text: string) => T): Promise<T> {
  return withInputFile(source.call, await source.fetch(name), async (input) => {
    if (input.size > MAX_TEXT_BYTES) {
      throw new FileFormatError(`it has ${input.size} bytes; the limit is ${MAX_TEXT_BYTES}.`);
    }
    return parse(new TextDecoder().decode(await input.read(0, input.size)));
  });
}

/** The text of the file `name` of `source`, with `\n` for every kind of line ending, as Python reads it. */
export function readText(source: Source, name: string): Promise<string> {
  return readWith(source, name, (text) => text.replace(/\r\n?/g, '\n'));
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new FileFormatError(`it is not JSON (${messageOf(cause)}).`, { cause });
  }
}

/** The value in the JSON file `name` of `source`, which must have `layout`. By default that is any object. */
export function readJson<T>(source: Source, name: string, layout: Layout = fields({})): Promise<T> {
  return readWith(source, name, (text) => {
    const value = parseJson(text);
    if (isTooDeep(value)) throw new FileFormatError(`it is nested past the limit of ${MAX_DEPTH} levels.`);
    const fault = faultIn(value, layout);
    if (fault) throw new FileFormatError(`${fault}.`);
    return value as T;
  });
}

/** {@link readJson}, with an empty object for a file that `source` lacks. */
export async function readOptionalJson<T>(
  source: Source,
  name: string,
  layout?: Layout,
): Promise<Partial<T>> {
  return source.has(name) ? readJson<T>(source, name, layout) : {};
}

/** Runs `build`, which makes `what` from the files of `source`, and says so in an error that names only a setting. */
export function buildFrom<T>(source: Source, what: string, build: () => T): T {
  try {
    return build();
  } catch (cause) {
    const Failure = [TypeError, RangeError, FileFormatError].find((kind) => cause instanceof kind) ?? Error;
    throw new Failure(`${messageOf(cause)}\nThis came up in loading ${what} of '${source.place}'.`, {
      cause,
    });
  }
}

/** Writes `value` as the JSON file `name` of `folder`. */
export function writeJson(call: string, folder: string, name: string, value: unknown): Promise<void> {
  const text = JSON.stringify(value, null, 2).replace(WHOLE_FLOAT, '$&.0');
  return writeAtomically(call, joinLocation(folder, name), `${text}\n`);
}
