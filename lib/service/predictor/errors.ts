// The one error that a Predictor's calls fail with.

/**
 * Why a call failed. `'input'`: the sample cannot be sent or collated. `'model'`: the model threw on it.
 * `'busy'`: the queue or the streams are at their limit. `'load'`: a model or weights could not be loaded.
 * `'crashed'`: the thread ended. `'closed'`: the Predictor is closed.
 */
export type PredictorErrorCode = 'input' | 'model' | 'busy' | 'load' | 'crashed' | 'closed';

/** A call to a {@link Predictor} failed. `code` tells a service which status to answer with. */
export class PredictorError extends Error {
  override name = 'PredictorError';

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
