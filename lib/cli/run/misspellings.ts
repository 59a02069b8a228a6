// A class's hyperparameters are types, which are gone at run time, so a misspelt one would be ignored in silence.
// This looks for each name in the class's code instead.
import { readFileSync } from 'node:fs';
import { distance } from 'fastest-levenshtein';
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
  const code = [...userClasses(cls).map(String), readFileSync(file, 'utf8')].join('\n');
  const words = [...new Set(code.match(/[\p{L}_$][\p{L}\p{N}_$]*/gu))];
  // A class that hands all of `hparams` on reads names that cannot be seen here.
  const handsOn = /[(,.]\s*(this\.)?hparams\s*[,)}]/.test(code.replace(/\b(super|constructor)\(.*/g, ''));
  for (const name of names) {
    if (words.includes(name) || ['"', "'"].some((quote) => code.includes(quote + name + quote))) continue;
    const nearest =
      words.find((word) => letters(word) === letters(name)) ??
      words.find((word) => code.includes(`hparams.${word}`) && distance(word, name) <= 1 + name.length / 5);
    if (nearest === undefined && handsOn) continue;
    const advice =
      nearest === undefined ? '' : ` Did you mean '${nearest}'? Hyperparameters are never renamed.`;
    warn(`${setting}.${name} is set, but ${cls.name} never mentions '${name}'.${advice}`);
  }
}
