// Finds the methods that were meant to be hooks. JavaScript lets any name pass, and a run would never call them.
import { camelCase, snakeCase } from '../common/names';
import { readsMember } from '../common/source-code';
import { warnOnce } from '../common/warn';
import { Callback, LightningDataModule, LightningModule } from '../core';
import { hooksOf, type HookName } from '../core/hook-table';
import { userClasses } from '../serialization/travel/construction';
import type { Owner } from './hooks';

const HOOKS = new Map<object, readonly HookName[]>([
  [LightningModule.prototype, hooksOf('module')],
  [LightningDataModule.prototype, hooksOf('data')],
  [Callback.prototype, hooksOf('callback')],
]);

const SETTINGS = ['automatic_optimization', 'truncated_bptt_steps', 'example_input_array', 'strict_loading'];

/** Words that are mixed up, because the hooks themselves or other frameworks use both. */
const SYNONYMS = new Map(
  Object.entries({ training: 'train', validation: 'val', valid: 'val', testing: 'test', prediction: 'predict', begin: 'start' }),
); // prettier-ignore

/** Real words that look like a typo of a word in some hook's name. A method that has one is taken as meant. */
const MEANT_WORDS = new Set(
  'and best bit date fix grid match mode patch rest safe send stem stop text vae watch'.split(' '),
);

/** Typos are not looked for in shorter hook names, which are one letter away from too many ordinary names. */
const MIN_LENGTH = 8;

/** A method, and the hook that it was meant to be. */
export interface Misspelling {
  name: string;
  hook: HookName;
}

/** Warns of each hook or setting of `owner` that is misspelt, once in a process. */
export function warnOfMisspeltHooks(owner: Owner): void {
  const { name: cls } = owner.constructor;
  for (const name of SETTINGS.filter((each) => each in owner))
    warnOnce(`${cls}.${name} is never read by the Trainer. Rename it to ${camelCase(name)}.`);
  for (const { name, hook } of misspeltHooks(owner))
    warnOnce(`${cls}.${name} is never called by the Trainer. Rename it to ${hook}.`);
}

/**
 * The methods of `owner` that are named nearly as a hook. One is a helper if its own class or a subclass defines
 * the real hook, or if the code uses it.
 */
export function misspeltHooks(owner: Owner): Misspelling[] {
  const holders: object[] = [];
  let base: object | null = owner;
  for (; base && !HOOKS.has(base); base = Object.getPrototypeOf(base) as object | null) holders.push(base);
  const hooks = (base && HOOKS.get(base)) ?? [];
  const defined = new Set<string>();
  return holders.flatMap((holder) => {
    const names = methodsOf(holder).map(([name]) => name);
    for (const name of names) defined.add(name);
    return names.flatMap((name) => {
      const hook = (hooks as string[]).includes(name) ? undefined : hookMeantBy(name, hooks);
      return hook && !defined.has(hook) && !isUsed(owner, name) ? { name, hook } : [];
    });
  });
}

function methodsOf(holder: object): [string, unknown][] {
  return Object.entries(Object.getOwnPropertyDescriptors(holder)).flatMap(([name, { value }]) =>
    typeof value === 'function' ? [[name, value] as [string, unknown]] : [],
  );
}

/** Whether the code of `owner` reads `this.name`. A field that holds an arrow function only assigns to it. */
function isUsed(owner: Owner, name: string): boolean {
  const pieces = [...userClasses(owner.constructor), ...methodsOf(owner).map(([, method]) => method)];
  return pieces.some((piece) => readsMember(piece, name));
}

function hookMeantBy(name: string, hooks: readonly HookName[]): HookName | undefined {
  // A digit, a `$` or an underscore at either end is never an accident.
  if (!/^[a-z]+(_[a-z]+)*$/i.test(name)) return undefined;
  const words = wordsOf(name);
  const letters = words.join('').replace('optimis', 'optimiz');
  const same = hooks.find(
    (hook) => letters === hook.toLowerCase() || senseOf(words) === senseOf(wordsOf(hook)),
  );
  if (same || words.some((word) => MEANT_WORDS.has(word))) return same;
  return hooks.find((hook) => hook.length >= MIN_LENGTH && isTypoOf(hook.toLowerCase(), letters));
}

const wordsOf = (name: string): string[] => snakeCase(name).split('_');

const senseOf = (words: string[]): string => words.map((word) => SYNONYMS.get(word) ?? word).join('');

/** Whether `typed` is `hook` with one letter missing, added or changed, or with two neighbours swapped. */
function isTypoOf(hook: string, typed: string): boolean {
  // A letter before or after a whole hook name is usually deliberate, as in `testStepA`, `validationSteps` and `evalDataloader`.
  if (typed.includes(hook))
    return typed === hook + hook.at(-1) || (hook.endsWith('dataloader') && typed === `${hook}s`);
  let start = 0;
  while (start < hook.length && hook[start] === typed[start]) start++;
  const [wanted, got] = [hook.slice(start), typed.slice(start)];
  const swapped = got.charAt(1) + got.charAt(0) + got.slice(2);
  return wanted.slice(1) === got || [got.slice(1), wanted.charAt(0) + got.slice(1), swapped].includes(wanted);
}
