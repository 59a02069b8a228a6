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
