/** Fulmen's native parts are missing or do not fit this machine. The message says how to put that right. */
export class SetupError extends Error {
  override name = 'SetupError';
}
