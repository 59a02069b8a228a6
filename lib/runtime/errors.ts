// The errors of finding, fetching and loading libtorch and the addons.
import { messageOf } from '../common/errors';

/** Fulmen's native parts are missing or do not fit this machine. The message says how to put that right. */
export class SetupError extends Error {
  override name = 'SetupError';
}

/** The message that `attempt` throws, or `undefined` when it succeeds. */
export function failureOf(attempt: () => unknown): string | undefined {
  try {
    attempt();
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}
