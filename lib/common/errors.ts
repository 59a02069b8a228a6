/** Options or hooks that cannot work together, or cannot work on this machine. */
export class MisconfigurationError extends Error {
  override name = 'MisconfigurationError';
}

/** The message of anything that was thrown, errors of other realms included. */
export function messageOf(error: unknown): string {
  const message: unknown = typeof error === 'object' && error !== null && Reflect.get(error, 'message');
  return typeof message === 'string' ? message : String(error);
}

/** The `code` of a system error, such as `ENOENT`. */
export function codeOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

/** What `action` returns, or `undefined` if it throws. It is for a look at something that may be absent or hidden. */
export function attempt<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** The lines of the caller's stack, the innermost first. There are up to `limit`, whatever `Error.stackTraceLimit` is. */
export function stackFrames(limit: number): string[] {
  const { stackTraceLimit } = Error;
  const holder: { stack?: string } = {};
  Error.stackTraceLimit = limit;
  Error.captureStackTrace(holder, stackFrames);
  Error.stackTraceLimit = stackTraceLimit;
  return String(holder.stack).split('\n').slice(1);
}
