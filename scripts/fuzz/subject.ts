// What the fuzzer's targets have in common.
import { messageOf } from '#lib/common/errors';

/** Draws one of `choices`. */
export type Pick = <T>(choices: readonly T[]) => T;

/** One input, ready to be tried. */
export interface Attempt {
  /** The input, for the report. */
  text: string;
  run: () => unknown;
}

/** A function or a reader. Each has its own random stream, so a finding repeats when it is run alone. */
export interface Subject {
  name: string;
  /** How many attempts make one round. */
  count: number;
  draw(pick: Pick): Attempt | Promise<Attempt>;
}

/** A result that is wrong in itself, such as a leak or an error of the wrong class. */
export class Finding extends Error {}

/** What V8 says when code meets a value that it did not check. */
const RAW =
  /Cannot (read|set|destructure|convert|mix|use 'in')|(?<!what )is not (a function|iterable|a constructor|defined)|Invalid (typed )?array length|Invalid string length|Maximum call stack|called on n|of (undefined|null)\b|cannot be converted to a BigInt|Spread syntax/;

/** Whether `error` is a fault of Fulmen's, and not its answer to a senseless input. */
export function isFinding(error: unknown): boolean {
  return error instanceof Finding || RAW.test(messageOf(error));
}

/** A small linear congruential generator: it needs to be repeatable, not good. */
export function picker(seed: string): Pick {
  let state = [...seed].reduce((hash, letter) => Math.imul(hash, 31) + letter.charCodeAt(0), 7);
  return (choices) => choices[((state = Math.imul(state, 1664525) + 1013904223) >>> 12) % choices.length];
}
