import { MisconfigurationError } from '../common/errors';

/** The error of a strategy that can be chosen but has nothing to run on. */
export function unavailable(strategy: object): Error {
  return new MisconfigurationError(
    `Trainer: ${strategy.constructor.name} can be selected, but this version of Fulmen cannot run it. ` +
      "Use strategy: 'single_device' with devices: 1.",
  );
}
