// What the fuzzer's targets have in common.
import { messageOf } from '#lib/common/errors';

/** Draws one of `choices`. */
export type Pick = <T>(choices: readonly T[]) => T;

/** One input, ready to be tried. */
export interface Attempt {
  /** The input, for the report. */
  text: string;
  /** The values that `run` passes, if it is a call. */
  args?: unknown[];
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

/** The subjects that may leave memory as it was, differ from call to call, or give a tensor's address. */
export const UNREPEATABLE = /empty|Empty|resize|^set\.|^native_group_norm\.|\.seed$|liveTensors|storage/;

/** What V8 says when code meets a value that it did not check. */
const RAW =
  /Cannot (read|set|destructure|convert|mix|use 'in')|(?<!what |that |' object )is not (a function|iterable|a constructor|defined)|Invalid (typed )?array length|Invalid string length|Maximum call stack|called on n|of (undefined|null)\b|cannot be converted to a BigInt|Spread syntax/;

/** Whether `error` is a fault of Fulmen's, and not its answer to a senseless input. */
export function isFinding(error: unknown): boolean {
  return error instanceof Finding || RAW.test(messageOf(error));
}

/** A small linear congruential generator: it needs to be repeatable, not good. */
export function picker(seed: string): Pick {
  let state = [...seed].reduce((hash, letter) => Math.imul(hash, 31) + letter.charCodeAt(0), 7);
  return (choices) => choices[((state = Math.imul(state, 1664525) + 1013904223) >>> 12) % choices.length];
}

const SEEDS = Array.from({ length: 4096 }, (_, seed) => String(seed));

/** One input of `subject`, twice. A call may write to its arguments, so each way to make it needs its own. */
export async function drawTwins(subject: Subject, pick: Pick): Promise<[Attempt, Attempt]> {
  const seed = subject.name + pick(SEEDS) + pick(SEEDS);
  return [await subject.draw(picker(seed)), await subject.draw(picker(seed))];
}
