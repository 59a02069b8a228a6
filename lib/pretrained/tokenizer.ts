// A pretrained tokenizer. `@huggingface/tokenizers` does the work; this class lets it travel with a dataset.
import path from 'node:path';
import { bindArguments } from '../common/arguments';
import { describe } from '../common/values';
import { writeAtomically, type PathLike } from '../serialization';
import { checkPath } from '../serialization/input-file';
import { requirePeer } from '../common/peers';
import { openSource, readJson, type SourceOptions } from './source';

/** Options of {@link Tokenizer.encode}. */
export interface EncodeOptions {
  /** Whether to add the model's own tokens, such as `[CLS]` and `[SEP]`. Default `true`. */
  addSpecialTokens?: boolean;
  /** Cuts the end off the text, but not the model's own tokens, to give at most this many ids. */
  maxLength?: number;
}

/** What is used of the package's tokenizer. */
interface Engine {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
  decode(
    ids: number[],
    options: { skip_special_tokens: boolean; clean_up_tokenization_spaces: false },
  ): string;
  token_to_id(token: string): number | undefined;
}

const DEFINITION = 'tokenizer.json';
const CONFIG = 'tokenizer_config.json';

const engines = new WeakMap<Tokenizer, Engine>();

/** Turns text into a model's token ids and back. Made by {@link loadTokenizer}. */
export class Tokenizer {
  /** The two files as text, which is quick to send. */
  private readonly files: string;

  /** Takes the contents of a `tokenizer.json` and of its `tokenizer_config.json`. */
  constructor(definition: object, config: object = {}) {
    this.files = JSON.stringify([definition, config]);
    void this.engine;
  }

  private get engine(): Engine {
    if (!engines.has(this)) {
      const peer = requirePeer<{ Tokenizer: new (...files: object[]) => Engine }>(
        'Tokenizer',
        '@huggingface/tokenizers',
      );
      engines.set(this, new peer.Tokenizer(...(JSON.parse(this.files) as object[])));
    }
    return engines.get(this)!;
  }

  /** The ids of `text`. */
  encode(text: string, options: EncodeOptions = {}): number[] {
    const call = 'Tokenizer.encode';
    const defaults = { addSpecialTokens: true, maxLength: Infinity };
    const { addSpecialTokens, maxLength } = bindArguments(call, [options], defaults);
    if (typeof text !== 'string')
      throw new TypeError(`${call}: expected a string, received ${describe(text)}.`);
    const { ids } = this.engine.encode(text, { add_special_tokens: addSpecialTokens });
    if (ids.length <= maxLength) return ids;

    const plain = this.engine.encode(text, { add_special_tokens: false }).ids;
    const added = ids.length - plain.length;
    if (!Number.isInteger(maxLength) || maxLength < added) {
      throw new RangeError(
        `${call}: maxLength must be a whole number from ${added}, received ${describe(maxLength)}.`,
      );
    }
    const start = ids.findIndex((_, offset) => plain.every((id, i) => id === ids[offset + i]));
    return ids.toSpliced(start + maxLength - added, ids.length - maxLength);
  }

  /** The text of `ids`. */
  decode(ids: readonly number[], options: { skipSpecialTokens?: boolean } = {}): string {
    const { skipSpecialTokens } = bindArguments('Tokenizer.decode', [options], { skipSpecialTokens: false });
    if (ids.length === 0) return '';
    return this.engine.decode([...ids], {
      skip_special_tokens: skipSpecialTokens,
      clean_up_tokenization_spaces: false,
    });
  }

  /** The id of one token of the vocabulary, such as `'[PAD]'`. */
  tokenToId(token: string): number | undefined {
    return this.engine.token_to_id(token);
  }

  /** Writes the two files into `folder`, for {@link loadTokenizer} or Python's `AutoTokenizer`. */
  async save(folder: PathLike): Promise<void> {
    const call = 'Tokenizer.save';
    const [definition, config] = JSON.parse(this.files) as object[];
    const target = checkPath(call, folder);
    await writeAtomically(call, path.join(target, DEFINITION), JSON.stringify(definition));
    await writeAtomically(call, path.join(target, CONFIG), JSON.stringify(config));
  }
}

/** The tokenizer of a folder or a Hugging Face name, from its `tokenizer.json`. */
export async function loadTokenizer(source: PathLike, options: SourceOptions = {}): Promise<Tokenizer> {
  const files = await openSource('loadTokenizer', source, options);
  const config = files.has(CONFIG) ? await readJson<object>(files, CONFIG) : {};
  return new Tokenizer(await readJson<object>(files, DEFINITION), config);
}
