// Keeps promises out of scopes and modes.
import { describe, isThenable } from '../common/values';

/**
 * Runs the body of a scope or mode, which must be over when it returns: whatever ran after an `await` would
 * be outside the mode, and other code would have run inside it.
 */
export function runSynchronously<T>(call: string, body: () => T): T {
  if (typeof body !== 'function')
    throw new TypeError(`${call}: expected a function, received ${describe(body)}.`);
  if (Reflect.get(body, Symbol.toStringTag) !== 'AsyncFunction') {
    const result = body();
    if (!isThenable(result)) return result;
    // The error below is the one to report. A rejection that nobody handles would end the process.
    result.then(undefined, () => undefined);
  }
  throw new TypeError(
    `${call}: the function must be synchronous, but it returns a promise. Await outside, and call ${call} around each synchronous part.`,
  );
}
