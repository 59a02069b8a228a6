// What is used of `@huggingface/tokenizers`: its subword models, its decoders and its reading of regular expressions.
import { requirePeer } from '../../common/peers';

/** A pattern as `tokenizer.json` has it. */
export type Pattern = { String: string } | { Regex: string };

/** The package's tokenizer. Its model has the one method that belongs to its type. */
export interface Engine {
  model: {
    vocab: string[];
    encode(words: string[]): string[];
    bpe(word: string): string[];
    tokenize(word: string): string[];
  };
  decode(ids: number[], options: { clean_up_tokenization_spaces: boolean }): string;
  token_to_id(token: string): number | undefined;
  id_to_token(id: number): string | undefined;
}

interface Library {
  Tokenizer: new (definition: object, config: object) => Engine;
  ReplaceNormalizer: new (stage: { pattern: Pattern }) => { pattern: RegExp };
}

/** The package, which is an optional peer. */
export const library = (): Library => requirePeer<Library>('Tokenizer', '@huggingface/tokenizers');

/** `pattern`, whose regular expressions are in Oniguruma's syntax, as a global one of JavaScript. */
export function regExpOf(pattern: Pattern): RegExp {
  const { ReplaceNormalizer } = library();
  return new ReplaceNormalizer({ pattern }).pattern;
}
