// The normalisers of `tokenizer.json`, which rewrite a text before it is split.
import type { AlignedText } from './aligned-text';
import { readCharsmap } from './charsmap';
import { buildStages, type Builders, type Stage } from './definition';
import { regExpOf, type Pattern } from './library';

/** Rewrites a text. */
export type Normalizer = (text: AlignedText) => AlignedText;

/** The settings of a `BertNormalizer`. */
export interface BertNormalizer extends Stage {
  clean_text?: boolean;
  handle_chinese_chars?: boolean;
  strip_accents?: boolean | null;
  lowercase?: boolean;
}

const CONTROL = /(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\ufffd]/gu;
const OTHER_SPACE = /(?! )\p{White_Space}/gu;
const CHINESE =
  /[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu;

/** A character with all that Unicode normalisation may join to it: marks, and the letters of a Hangul syllable. */
const COMPOSABLE = /.(?:[\p{M}\p{Grapheme_Extend}]|[\u1160-\u11ff\u3131-\u318e\uffa0-\uffdc])*/gsu;

/** Agrees with Unicode's grapheme clusters on those that are short enough to have a rule. `Intl.Segmenter` is far slower. */
const GRAPHEME =
  /\r\n|(?!\p{Join_Control})[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]|.[\p{Grapheme_Extend}\p{Mc}\p{Join_Control}\p{Emoji_Modifier}]*/gsu;
const MAX_RULE_BYTES = 5;

const chain =
  (steps: readonly Normalizer[]): Normalizer =>
  (text) =>
    steps.reduce((result, step) => step(result), text);

const replacing =
  (pattern: RegExp, replacer: (match: string) => string): Normalizer =>
  (text) =>
    text.replace(pattern, replacer);

const removing = (pattern: RegExp): Normalizer => replacing(pattern, () => '');

/** Letter by letter, so a final capital sigma becomes σ, as in the text that the vocabulary was learnt from. */
const lowercase = replacing(/\p{Changes_When_Lowercased}/gu, (letter) => letter.toLowerCase());

function unicode({ type: form }: Stage): Normalizer {
  const normalize = replacing(COMPOSABLE, (cluster) => cluster.normalize(form));
  return (text) => (text.text.normalize(form) === text.text ? text : normalize(text));
}

function bert(settings: BertNormalizer): Normalizer {
  const { clean_text = true, handle_chinese_chars = true, lowercase: lowers = true } = settings;
  return chain([
    ...(clean_text ? [removing(CONTROL), replacing(OTHER_SPACE, () => ' ')] : []),
    ...(handle_chinese_chars ? [replacing(CHINESE, (character) => ` ${character} `)] : []),
    ...((settings.strip_accents ?? lowers) ? [unicode({ type: 'NFD' }), removing(/\p{Mn}/gu)] : []),
    ...(lowers ? [lowercase] : []),
  ]);
}

function precompiled({ precompiled_charsmap }: { precompiled_charsmap: string | null }): Normalizer {
  if (!precompiled_charsmap) return (text) => text;
  const ruleFor = readCharsmap(precompiled_charsmap);
  const known = new Map<string, string>();
  const single = (character: string): string => {
    if (!known.has(character)) known.set(character, ruleFor(character) ?? character);
    return known.get(character)!;
  };
  return replacing(GRAPHEME, (grapheme) => {
    if (grapheme.length === 1) return single(grapheme);
    const whole = Buffer.byteLength(grapheme) <= MAX_RULE_BYTES ? ruleFor(grapheme) : undefined;
    return whole ?? Array.from(grapheme, single).join('');
  });
}

const builders: Builders<Normalizer> = {
  BertNormalizer: bert,
  Precompiled: precompiled,
  NFC: unicode,
  NFD: unicode,
  NFKC: unicode,
  NFKD: unicode,
  Lowercase: () => lowercase,
  StripAccents: () => removing(/\p{M}/gu),
  Strip: ({ strip_left, strip_right }: Record<string, boolean>) =>
    chain([
      ...(strip_left ? [removing(/^\p{White_Space}+/gu)] : []),
      ...(strip_right ? [removing(/(?<!\p{White_Space})\p{White_Space}+$/gu)] : []),
    ]),
  Prepend:
    ({ prepend }: { prepend: string }) =>
    (text) =>
      text.prepend(prepend),
  Replace: ({ pattern, content }: { pattern: Pattern; content: string }) => {
    const matcher = regExpOf(pattern);
    return (text) => text.replace(matcher, () => content, true);
  },
};

/** The normaliser that `stage` describes. */
export function normalizerOf(stage: Stage | null): Normalizer {
  return chain(buildStages('normalizer', stage, builders));
}
