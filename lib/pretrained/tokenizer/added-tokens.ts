// Tokens that are matched whole, such as `[SEP]`: finding them in a text, and adding them to a definition.
import { escapePattern } from '../../common/names';
import type { AlignedText } from './aligned-text';
import { contentOf, ROLES, withFlags } from './definition';
import type { AddedToken, Config, Definition, TokenEntry } from './definition';
import { WORD_CHARACTER } from './pre-tokenizers';

/** A part of a text, with the token that it is, if it is one. */
export interface Section {
  text: AlignedText;
  token?: AddedToken;
}

const ENDS_IN_WORD = new RegExp(`[${WORD_CHARACTER}]$`, 'u');
const STARTS_IN_WORD = new RegExp(`^[${WORD_CHARACTER}]`, 'u');
const isSpace = (character = ''): boolean => /\p{White_Space}/u.test(character);

/** The function that cuts a text at `tokens`, which are keyed by their spelling. No section is empty. */
export function finderOf(tokens: ReadonlyMap<string, AddedToken>): (text: AlignedText) => Section[] {
  const longestFirst = [...tokens.keys()].filter(Boolean).sort((a, b) => b.length - a.length);
  const pattern = new RegExp(longestFirst.map(escapePattern).join('|') || '[]', 'g');
  return (whole) => {
    const { text } = whole;
    const sections: Section[] = [];
    let position = 0;
    for (const { 0: match, index } of text.matchAll(pattern)) {
      const token = tokens.get(match)!;
      let [start, end] = [index, index + match.length];
      const [before, after] = [text.slice(Math.max(start - 2, 0), start), text.slice(end, end + 2)];
      if (token.single_word && (ENDS_IN_WORD.test(before) || STARTS_IN_WORD.test(after))) continue;
      while (token.lstrip && start > position && isSpace(text[start - 1])) start--;
      while (token.rstrip && isSpace(text[end])) end++;
      if (start > position) sections.push({ text: whole.slice(position, start) });
      sections.push({ text: whole.slice(start, end), token });
      position = end;
    }
    if (position < text.length) sections.push({ text: whole.slice(position) });
    return sections;
  };
}

/** The id of each token of `definition`. */
export function vocabularyOf({ model: { vocab }, added_tokens }: Definition): Map<string, number> {
  const ids = new Map(Array.isArray(vocab) ? vocab.map(([token], id) => [token, id]) : Object.entries(vocab));
  for (const { content, id } of added_tokens) ids.set(content, id);
  return ids;
}

/** `definition` with those of `tokens` that it does not match whole yet. One that is new takes the next id. */
export function withTokens(
  definition: Definition,
  tokens: readonly (Omit<AddedToken, 'id'> & { id?: number })[],
): Definition {
  const added = new Map(definition.added_tokens.map((token) => [token.content, token]));
  if (tokens.every(({ content }) => added.has(content))) return definition;
  const ids = vocabularyOf(definition);
  let nextId = [...ids.values()].reduce((highest, id) => Math.max(highest, id), -1) + 1;
  for (const token of tokens) {
    if (added.has(token.content)) continue;
    const id = ids.get(token.content) ?? token.id ?? nextId;
    nextId = Math.max(nextId, id + 1);
    added.set(token.content, withFlags({ ...token, id }));
  }
  return { ...definition, added_tokens: [...added.values()].sort((a, b) => a.id - b.id) };
}

/** `definition` with every token that `config` names. */
export function withTokensOf(definition: Definition, config: Config): Definition {
  const special: (TokenEntry | null | undefined)[] = [
    ...ROLES.map((role) => config[`${role}_token`]),
    ...(config.additional_special_tokens ?? []),
    ...Object.values<TokenEntry>(config.extra_special_tokens ?? {}),
  ];
  const specialNames = new Set(special.map((entry) => entry && contentOf(entry)));
  return withTokens(definition, [
    ...Object.entries(config.added_tokens_decoder ?? {}).map(([id, token]) => ({
      ...token,
      id: Number(id),
      special: token.special || specialNames.has(token.content),
    })),
    ...special.flatMap((entry) =>
      entry ? { ...(typeof entry === 'string' ? { content: entry } : entry), special: true } : [],
    ),
  ]);
}
