// The caller's end of the model's thread.
import path from 'node:path';
import { warn } from '../../common/warn';
import { WorkerClient, WorkerExitError, type ErrorRecord } from '../../process';
import { backendOf } from '../../tensor';
import { closedError, lostDeviceError, PredictorError, type PredictorErrorCode } from './errors';
import type { ThreadSettings } from './options';
import type { Request } from './protocol';

/** A worker that runs the model, and whose failures are worded for the Predictor's callers. */
export class ModelThread extends WorkerClient<Request> {
  /** The failure with which the device was lost. Every thread shares the device, so another would not help. */
  #lostBy: unknown;

  constructor(private readonly settings: ThreadSettings) {
    super(path.join(__dirname, 'worker-main.js'), settings);
  }

  /** Sends `request`, giving away the memory in `transfer`. `call` opens any error. */
  async ask<Answer>(call: string, request: Request, transfer?: ArrayBuffer[]): Promise<Answer> {
    if (this.#lostBy) throw this.fatalError(call)!;
    return this.request<Answer>(request, transfer).catch((cause: ErrorRecord) => {
      throw this.#errorFor(call, cause, request.kind === 'load' ? 'load' : 'model');
    });
  }

  /** The error for `call` if the device is lost, which `cause` or other code of this process may have brought about. */
  fatalError(call: string, cause: unknown = new Error('A kernel has failed.')): PredictorError | undefined {
    const { device } = this.settings;
    if (!this.#lostBy && !backendOf(device).isLost(device)) return undefined;
    const error = lostDeviceError(call, device, this.#lostBy ?? cause);
    if (!this.#lostBy) warn(error.message);
    this.#lostBy = error.cause;
    return error;
  }

  #errorFor(call: string, cause: ErrorRecord, code: PredictorErrorCode): PredictorError {
    if (cause instanceof WorkerExitError && cause.wasTerminated) return closedError(call);
    const fatal = this.fatalError(call, cause);
    if (fatal) return fatal;
    if (cause instanceof WorkerExitError)
      return new PredictorError('crashed', `${call}: the model's thread ${cause.message}`, {
        cause: cause.cause,
      });
    if (cause.name === PredictorError.name) code = cause.code as PredictorErrorCode;
    const opening = code === 'model' ? 'the model failed on this input: ' : '';
    return new PredictorError(code, `${call}: ${opening}${cause.message}`, { cause });
  }
}
