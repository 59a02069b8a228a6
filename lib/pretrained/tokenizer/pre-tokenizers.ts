// The pre-tokenizers of `tokenizer.json`, which split a text into the words that the model cuts further.
import type { AlignedText, SplitBehavior } from './aligned-text';
import { buildStages, type Builders, type Stage } from './definition';
import { regExpOf, type Pattern } from './library';

/** Splits a text that is not empty. */
export type PreTokenizer = (text: AlignedText) => AlignedText[];

/** The settings of a `ByteLevel` stage. */
export interface ByteLevel extends Stage {
  add_prefix_space?: boolean;
  use_regex?: boolean;
  trim_offsets?: boolean;
}

interface Metaspace {
  replacement: string;
  prepend_scheme?: 'always' | 'first' | 'never';
  add_prefix_space?: boolean;
  split?: boolean;
}

/** A letter, a mark, a digit or a connector of any script, for use inside a regular expression's brackets. */
export const WORD_CHARACTER = String.raw`\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}`;

const SPACE = /\p{White_Space}/gu;
const PUNCTUATION = /[\p{P}!-/:-@[-`{-~]/gu;
const WORDS = new RegExp(`[${WORD_CHARACTER}]+|[^${WORD_CHARACTER}\\p{White_Space}]+`, 'gu');
const GPT2_WORDS =
  /'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\p{White_Space}\p{L}\p{N}]+|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+/gu;

/** The character that spells each byte: its own if that is visible in Latin-1, and else the next from U+0100. */
const BYTE_CHARACTERS = ((): string[] => {
  let spare = 0x100;
  const isVisible = (byte: number): boolean => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  return Array.from({ length: 256 }, (_, byte) => String.fromCharCode(isVisible(byte) ? byte : spare++));
})();

function spellBytes(character: string): string {
  if (character < '\x80') return BYTE_CHARACTERS[character.charCodeAt(0)];
  return Array.from(Buffer.from(character), (byte) => BYTE_CHARACTERS[byte]).join('');
}

const chain =
  (steps: readonly PreTokenizer[]): PreTokenizer =>
  (text) =>
    steps.reduce((words, step) => words.flatMap(step), [text]);

const splitting =
  (pattern: RegExp, behavior: SplitBehavior, invert = false): PreTokenizer =>
  (text) =>
    text.split(pattern, behavior, invert);

function byteLevel({ add_prefix_space = false, use_regex = true }: ByteLevel): PreTokenizer {
  return (given) => {
    const text = add_prefix_space && !given.text.startsWith(' ') ? given.prepend(' ') : given;
    const words = use_regex ? text.split(GPT2_WORDS, 'Isolated') : [text];
    return words.map((word) => word.replace(/[^!-~]/gu, spellBytes));
  };
}

function metaspace({ replacement, split = true, ...settings }: Metaspace): PreTokenizer {
  const scheme = settings.prepend_scheme ?? (settings.add_prefix_space === false ? 'never' : 'always');
  const marker = regExpOf({ String: replacement });
  return (given) => {
    const marked = given.replace(/ /g, () => replacement);
    const prepends = scheme === 'always' || (scheme === 'first' && given.startOf(0) === 0);
    const text = prepends && !marked.text.startsWith(replacement) ? marked.prepend(replacement) : marked;
    return split ? text.split(marker, 'MergedWithNext') : [text];
  };
}

const builders: Builders<PreTokenizer> = {
  BertPreTokenizer: () => chain([splitting(SPACE, 'Removed'), splitting(PUNCTUATION, 'Isolated')]),
  ByteLevel: byteLevel,
  Metaspace: metaspace,
  Whitespace: () => splitting(WORDS, 'Removed', true),
  WhitespaceSplit: () => splitting(SPACE, 'Removed'),
  Punctuation: ({ behavior = 'Isolated' }: { behavior?: SplitBehavior }) => splitting(PUNCTUATION, behavior),
  Digits: ({ individual_digits }: { individual_digits: boolean }) =>
    splitting(/\p{N}/gu, individual_digits ? 'Isolated' : 'Contiguous'),
  CharDelimiterSplit: ({ delimiter }: { delimiter: string }) =>
    splitting(regExpOf({ String: delimiter }), 'Removed'),
  FixedLength: ({ length }: { length: number }) =>
    splitting(new RegExp(`.{1,${+length}}`, 'gsu'), 'Isolated'),
  Split: ({ pattern, behavior, invert }: { pattern: Pattern; behavior: SplitBehavior; invert?: boolean }) =>
    splitting(regExpOf(pattern), behavior, invert),
};

/** The pre-tokenizer that `stage` describes. */
export function preTokenizerOf(stage: Stage | null): PreTokenizer {
  return chain(buildStages('pre-tokenizer', stage, builders));
}
