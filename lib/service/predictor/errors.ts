// The one error that a Predictor's calls fail with.
import { messageOf } from '../../common/errors';

/**
 * Why a call failed. `'input'`: the sample cannot be sent or collated. `'model'`: the model threw on it.
 * `'busy'`: the queue or the streams are at their limit. `'load'`: a model or weights could not be loaded.
 * `'crashed'`: the thread ended, or the GPU is lost. `'closed'`: the Predictor is closed.
 */
export type PredictorErrorCode = 'input' | 'model' | 'busy' | 'load' | 'crashed' | 'closed';

/** A call to a {@link Predictor} failed. `code` tells a service which status to answer with. */
export class PredictorError extends Error {
  override name = 'PredictorError';
  /** Whether the GPU is lost, so that no later call can succeed until the process is restarted. */
  isFatal = false;

  constructor(
    readonly code: PredictorErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** The error for a call that comes after `close`, or that it cut short. */
export function closedError(call: string): PredictorError {
  return new PredictorError('closed', `${call}: the Predictor is closed. Create another.`);
}

/** The error for the call during which `device` was lost through `cause`, and for every call after it. */
export function lostDeviceError(call: string, device: string, cause: unknown): PredictorError {
  const message =
    `${call}: ${device} is unusable for the rest of this process, so restart it. The usual cause is an id or ` +
    `an index out of range, which the same model names on the CPU. ${messageOf(cause)}`;
  return Object.assign(new PredictorError('crashed', message, { cause }), { isFatal: true });
}
