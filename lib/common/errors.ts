/** Options or hooks that cannot work together, or cannot work on this machine. */
export class MisconfigurationError extends Error {
  override name = 'MisconfigurationError';
}

/** The message of anything that was thrown, errors of other realms included. */
export function messageOf(error: unknown): string {
  const message: unknown = typeof error === 'object' && error !== null && Reflect.get(error, 'message');
  return typeof message === 'string' ? message : String(error);
}
