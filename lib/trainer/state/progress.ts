// Where `fit` stands. A checkpoint may be taken from any hook, so this says exactly what is left to do.

/**
 * What comes next. After a batch come `validation` (if due) and `stepSchedulers` (those that follow a metric),
 * then another `batch` or the epoch's end hooks, and last `epochSchedulers`.
 */
export type Phase = 'epochStart' | 'batch' | 'validation' | 'stepSchedulers' | 'epochSchedulers';

/** The counters of `fit`. All of its own fields are plain data, and are saved. */
export class Progress {
  next: Phase = 'epochStart';
  /** The epoch under way, from 0. */
  epoch = 0;
  /** Batches of this epoch that have been trained on. */
  batches = 0;
  totalBatches = 0;
  /** Optimizer steps. */
  globalStep = 0;
  /** Batches that closed an accumulation window, counted once their validation is over. */
  loggerStep = 0;
  /** Whether a batch has been read and not yet trained on. */
  isInBatch = false;
  /** Whether the latest batch is the epoch's last. */
  isLastBatch = false;
  /** Whether the latest batch leaves its accumulation window open. */
  isAccumulating = false;
  /** Whether `fit` ended inside this epoch and ran its end hooks. Resuming goes back into it. */
  cutShort = false;
  /** Set where the epoch ended before its last batch: whether that closed a window, and whether the data ran out. */
  earlyEnd: { hasStepped: boolean; ranOut: boolean } | null = null;

  constructor(saved: Partial<Progress> = {}) {
    Object.assign(this, saved);
  }

  /** The epoch as Lightning counts it, where one that was cut short is over. */
  get currentEpoch(): number {
    return this.epoch + Number(this.cutShort);
  }

  /** Whether the latest batch, or the epoch's early end, has closed an accumulation window. */
  get hasStepped(): boolean {
    return this.earlyEnd?.hasStepped ?? !this.isAccumulating;
  }

  /** The fields. A batch that has been read and not yet trained on does not count. */
  stateDict(): Partial<Progress> {
    return { ...this, isLastBatch: this.isLastBatch && !this.isInBatch, isInBatch: false };
  }

  /** Counts the batch that has just been trained on. */
  finishBatch(): void {
    this.isInBatch = false;
    this.batches++;
    this.totalBatches++;
    this.next = 'validation';
  }

  /** Moves on to the start of the next epoch. */
  finishEpoch(): void {
    this.epoch++;
    this.batches = 0;
    this.isLastBatch = false;
    this.earlyEnd = null;
    this.next = 'epochStart';
  }
}
