// A class's hyperparameters are types, which are gone at run time, so a misspelt one would be ignored in silence.
// This looks for each name in the class's code instead.
import { readFileSync } from 'node:fs';
import { distance } from 'fastest-levenshtein';
import { passesOn, tokensOf } from '../../common/source-code';
import { warn } from '../../common/warn';
import { userClasses } from '../../serialization/travel/construction';
import { wasLaunched } from '../../strategies/processes/children';

const letters = (name: string): string => name.replace(/[-_]/g, '').toLowerCase();

/** Warns of each of `names` that neither `cls` nor `file` mentions. It may still be read elsewhere. */
export function warnOfMisspellings(
  cls: { name: string },
  file: string,
  setting: string,
  names: string[],
): void {
  if (wasLaunched()) return;
  const tokens = [...userClasses(cls), readFileSync(file, 'utf8')].flatMap(tokensOf);
  const words = [...new Set(tokens.map((token) => (/^['"]/.test(token) ? token.slice(1, -1) : token)))];
  const read = tokens.filter((_, i) => tokens[i - 2] === 'hparams' && tokens[i - 1] === '.');
  for (const name of names) {
    if (words.includes(name)) continue;
    const nearest =
      words.find((word) => letters(word) === letters(name)) ??
      read.find((word) => distance(word, name) <= 1 + name.length / 5);
    // A class that hands all of `hparams` on reads names that cannot be seen here.
    if (nearest === undefined && passesOn(tokens, 'hparams')) continue;
    const advice =
      nearest === undefined ? '' : ` Did you mean '${nearest}'? Hyperparameters are never renamed.`;
    warn(`${setting}.${name} is set, but ${cls.name} never mentions '${name}'.${advice}`);
  }
}
