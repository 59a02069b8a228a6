// The caller's end of the model's thread.
import path from 'node:path';
import { WorkerClient, WorkerExitError, type ErrorRecord } from '../../process';
import { closedError, PredictorError, type PredictorErrorCode } from './errors';
import type { ThreadSettings } from './options';
import type { Request } from './protocol';

/** A worker that runs the model, and whose failures are worded for the Predictor's callers. */
export class ModelThread extends WorkerClient<Request> {
  constructor(settings: ThreadSettings) {
    super(path.join(__dirname, 'worker-main.js'), settings);
  }

  /** Sends `request`, giving away the memory in `transfer`. `call` opens any error. */
  ask<Answer>(call: string, request: Request, transfer?: ArrayBuffer[]): Promise<Answer> {
    const isLoad = request.kind === 'load';
    return this.request<Answer>(request, transfer).catch((cause: ErrorRecord) => {
      if (cause instanceof WorkerExitError) {
        if (cause.wasTerminated) throw closedError(call);
        throw new PredictorError('crashed', `${call}: the model's thread ${cause.message}`, {
          cause: cause.cause,
        });
      }
      const own = cause.name === PredictorError.name && (cause.code as PredictorErrorCode);
      const code = own || (isLoad ? 'load' : 'model');
      const opening = code === 'model' ? 'the model failed on this input: ' : '';
      throw new PredictorError(code, `${call}: ${opening}${cause.message}`, { cause });
    });
  }
}
