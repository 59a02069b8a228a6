// Cuts a word into tokens of the vocabulary, and tells which part of the word each one is.
import { describe } from '../../common/values';
import { FileFormatError } from '../../serialization';
import type { ModelDefinition } from './definition';
import type { Engine } from './library';

/** A token, and its range in its word. */
export interface Subword {
  id: number;
  start: number;
  end: number;
}

/** The pieces of a word, each with the length that it has in the word. A piece may be unknown. */
type Cut = (word: string) => [piece: string, length: number][];

const MAX_CACHED_WORDS = 2 ** 16;
const MAX_CACHED_LENGTH = 64;

/** The type of `model`, which old files leave out. */
export function typeOf(model: ModelDefinition): string {
  return model.type ?? (Array.isArray(model.vocab) ? 'Unigram' : model.merges ? 'BPE' : 'WordPiece');
}

function cutterOf(model: ModelDefinition, engine: Engine): Cut {
  const prefix = model.continuing_subword_prefix ?? '';
  const suffix = model.end_of_word_suffix ?? '';
  const type = typeOf(model);
  if (type === 'WordLevel') return (word) => [[word, word.length]];
  if (type === 'Unigram') return (word) => engine.model.tokenize(word).map((piece) => [piece, piece.length]);
  if (type === 'WordPiece') {
    return (word) => {
      const pieces = engine.model.encode([word]);
      if (pieces.length === 1) return [[pieces[0], word.length]];
      return pieces.map((piece, i) => [piece, piece.length - (i > 0 ? prefix.length : 0)]);
    };
  }
  if (type === 'BPE' && !prefix) {
    return (word) => {
      const isWhole = model.ignore_merges && engine.token_to_id(word) !== undefined;
      if (isWhole) return [[word, word.length]];
      const pieces = engine.model.bpe(word);
      return pieces.map((piece, i) => [piece, piece.length - (i === pieces.length - 1 ? suffix.length : 0)]);
    };
  }
  const detail = type === 'BPE' ? ' with a continuing_subword_prefix' : '';
  throw new FileFormatError(`Tokenizer: the model ${describe(type)}${detail} is not supported.`);
}

/** The function that gives the tokens of a word. It remembers the words that it has met lately. */
export function subwordsOf(model: ModelDefinition, engine: Engine): (word: string) => readonly Subword[] {
  const cut = cutterOf(model, engine);
  const unknown = model.unk_id ?? engine.token_to_id(model.unk_token ?? '');
  const fuses = model.fuse_unk ?? typeOf(model) === 'Unigram';
  const byteIdsOf = (piece: string): number[] | undefined => {
    const hex = Array.from(Buffer.from(piece), (byte) => byte.toString(16).toUpperCase().padStart(2, '0'));
    const ids = hex.map((digits) => engine.token_to_id(`<0x${digits}>`));
    return ids.every((id) => id !== undefined) ? ids : undefined;
  };

  function encode(word: string): Subword[] {
    const subwords: Subword[] = [];
    let start = 0;
    for (const [piece, length] of cut(word)) {
      const end = start + length;
      const id = engine.token_to_id(piece);
      const ids = id !== undefined ? [id] : model.byte_fallback ? byteIdsOf(piece) : undefined;
      const last = subwords.at(-1);
      if (ids) for (const id of ids) subwords.push({ id, start, end });
      else if (fuses && last && last.id === unknown) last.end = end;
      else if (unknown !== undefined) subwords.push({ id: unknown, start, end });
      start = end;
    }
    return subwords;
  }

  const cache = new Map<string, Subword[]>();
  return (word) => {
    if (word.length > MAX_CACHED_LENGTH) return encode(word);
    if (cache.size === MAX_CACHED_WORDS) cache.clear();
    if (!cache.has(word)) cache.set(word, encode(word));
    return cache.get(word)!;
  };
}
