// What belongs to one call of `fit`, `validate`, `test` or `predict`.

/** A run's own variables. Each call starts with new ones. */
export class RunState {
  /** A hook has asked `fit` to end. */
  shouldStop = false;
  /** SIGINT, SIGTERM or SLURM's requeue signal has come. */
  receivedSignal = false;
  receivedSigterm = false;
  /** The ranks have agreed to give up a wait for data. */
  wasInterrupted = false;
  /** The folder that all ranks agreed on. */
  logDir: string | undefined;
  /** The checkpoint that the run started from. */
  ckptPath: string | undefined;
  /** Where the samples of the evaluation batch lie in their dataset. */
  batchIndices: readonly number[] = [];

  constructor(readonly signal?: AbortSignal) {}

  /** Whether a signal or the caller's `AbortSignal` asks the run to end. */
  get isAborted(): boolean {
    return this.receivedSignal || this.signal?.aborted === true;
  }
}
