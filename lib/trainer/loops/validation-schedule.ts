// When `fit` validates: `checkValEveryNEpoch` and `valCheckInterval`.
import { milliseconds } from '../../common/duration';
import { MisconfigurationError } from '../../common/errors';
import type { Collectives } from '../../core';
import type { Settings } from '../options/settings';
import type { Progress } from '../state/progress';
import type { Feeds } from './feeds';

interface ScheduleParts {
  feeds: Feeds;
  settings: Readonly<Settings>;
  progress: Readonly<Progress>;
  strategy: Collectives;
}

/** Decides after each training batch, the same on every rank. */
export class ValidationSchedule {
  #lastAt = performance.now();

  constructor(private readonly parts: ScheduleParts) {
    const { feeds, settings } = parts;
    const { valCheckInterval: interval, checkValEveryNEpoch } = settings;
    const length = feeds.numTrainingBatches;
    if (typeof interval !== 'number' || !feeds.validates || length === 0) return;
    if (interval < 1 && length === Infinity) {
      throw new MisconfigurationError(
        `Trainer.fit: valCheckInterval: ${interval} is a fraction, but the training data has no length. Give a count of batches.`,
      );
    }
    if (interval > length && checkValEveryNEpoch !== null) {
      throw new MisconfigurationError(
        `Trainer.fit: valCheckInterval: ${interval} is more than the ${length} batches of an epoch. ` +
          'Lower it, or set checkValEveryNEpoch: null to count batches across epochs.',
      );
    }
  }

  isEnabledThisEpoch(): boolean {
    const { feeds, settings, progress } = this.parts;
    return feeds.validates && (progress.epoch + 1) % (settings.checkValEveryNEpoch ?? 1) === 0;
  }

  isDue(): boolean {
    const { feeds, settings, progress, strategy } = this.parts;
    const interval = settings.valCheckInterval;
    if (interval === undefined) return progress.isLastBatch && this.isEnabledThisEpoch();
    if (!this.isEnabledThisEpoch()) return false;
    if (typeof interval !== 'number') {
      return strategy.reduceBooleanDecision(
        performance.now() - this.#lastAt >= milliseconds(interval),
        false,
      );
    }
    const every = interval < 1 ? Math.max(1, Math.floor(feeds.numTrainingBatches * interval)) : interval;
    return (settings.checkValEveryNEpoch === null ? progress.totalBatches : progress.batches) % every === 0;
  }

  /** Validation has just ended. */
  restartClock(): void {
    this.#lastAt = performance.now();
  }
}
