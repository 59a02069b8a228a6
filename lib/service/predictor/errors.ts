// The one error that a Predictor's calls fail with, and its form between threads.
import { messageOf } from '../../common/errors';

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

/** What was thrown in the model's thread. */
export interface Failure {
  code: PredictorErrorCode;
  name: string;
  message: string;
  stack: string | undefined;
}

/** `error` as plain data. `code` applies unless it has its own. */
export function toFailure(error: unknown, code: PredictorErrorCode): Failure {
  const { name = 'Error', stack } = Object(error) as Partial<Error>;
  return {
    code: error instanceof PredictorError ? error.code : code,
    name: String(name),
    message: messageOf(error),
    stack: stack && String(stack),
  };
}

/** The error for the caller of `call`. Its `cause` has the original's name and stack. */
export function fromFailure(call: string, { code, name, message, stack }: Failure): PredictorError {
  const cause = Object.assign(new Error(message), { name, stack });
  const opening = code === 'model' ? 'the model failed on this input: ' : '';
  return new PredictorError(code, `${call}: ${opening}${message}`, { cause });
}

/** The error for a call that comes after `close`, or that it cut short. */
export function closedError(call: string): PredictorError {
  return new PredictorError('closed', `${call}: the Predictor is closed. Create another.`);
}
