// What a Predictor publishes through node:diagnostics_channel. With no subscriber, no message is made.
import { channel } from 'node:diagnostics_channel';
import { PredictorError, type PredictorErrorCode } from './errors';

/** On `fulmen:predictor:call`: a prediction or a stream has ended, or was refused. */
export interface PredictorCallMessage {
  /** The Predictor's `name`. */
  name: string;
  kind: 'predict' | 'stream';
  /** The model's method that was asked for. */
  method: string;
  /** `'aborted'` by its signal, or else the `code` of its error. A stream that its reader leaves is `'ok'`. */
  outcome: 'ok' | 'aborted' | PredictorErrorCode;
  /** How long a prediction waited for its batch to be sent to the model. It is 0 for a stream and a refusal. */
  queueMs: number;
  /** The time from the call, or a stream's first read, until its end. */
  durationMs: number;
}

/** On `fulmen:predictor:batch`: the model has answered a batch, or failed on it. */
export interface PredictorBatchMessage {
  /** The Predictor's `name`. */
  name: string;
  /** The model's method that was called. */
  method: string;
  /** The samples in it. */
  size: number;
  /** Whether every sample got a result. */
  succeeded: boolean;
  /** The time from sending it until the answer, which includes waiting for the batch before it. */
  durationMs: number;
}

const calls = channel('fulmen:predictor:call');
const batches = channel('fulmen:predictor:batch');

/** Times one call, from now. */
export class CallTimer {
  readonly since = performance.now();
  #waitedUntil = this.since;

  constructor(
    private readonly name: string,
    private readonly kind: PredictorCallMessage['kind'],
    private readonly method: string,
  ) {}

  /** Notes that the call has waited in the queue until now. */
  leaveQueue(): void {
    this.#waitedUntil = performance.now();
  }

  /** Publishes the end of a batch of `size` that this call led, and that was sent at the time `since`. */
  endBatch(size: number, succeeded: boolean, since: number): void {
    if (!batches.hasSubscribers) return;
    const { name, method } = this;
    const durationMs = performance.now() - since;
    batches.publish({ name, method, size, succeeded, durationMs } satisfies PredictorBatchMessage);
  }

  /** Publishes the call's end. */
  end(outcome: PredictorCallMessage['outcome']): void {
    if (!calls.hasSubscribers) return;
    const { name, kind, method, since } = this;
    const times = { queueMs: this.#waitedUntil - since, durationMs: performance.now() - since };
    calls.publish({ name, kind, method, outcome, ...times } satisfies PredictorCallMessage);
  }
}

/** The outcome of a call that rejected with `reason`. What is not a Predictor's error is a signal's reason. */
export function outcomeOf(reason: unknown): PredictorCallMessage['outcome'] {
  return reason instanceof PredictorError ? reason.code : 'aborted';
}
