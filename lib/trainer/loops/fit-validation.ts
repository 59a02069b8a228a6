// Validation inside `fit`: when `checkValEveryNEpoch` and `valCheckInterval` call for one, and how it resumes.
import { milliseconds } from '../../common/duration';
import { MisconfigurationError } from '../../common/errors';
import type { Task } from '../../common/task';
import type { Collectives } from '../../core';
import type { HookCursor } from '../checkpoints/hook-cursor';
import type { Recorder } from '../checkpoints/recorder';
import type { Hooks } from '../hooks';
import type { Settings } from '../options/settings';
import type { Progress } from '../state/progress';
import { VALIDATION, type EvaluationLoop } from './evaluation-loop';
import type { Feeds } from './feeds';

interface ValidationParts {
  feeds: Feeds;
  settings: Readonly<Settings>;
  progress: Progress;
  hooks: Hooks;
  cursor: HookCursor;
  evaluation: EvaluationLoop;
  recorder: Recorder;
  strategy: Collectives;
}

/** The validations of one `fit`. Its decisions are the same on every rank. */
export class FitValidation {
  #lastAt = performance.now();

  constructor(private readonly parts: ValidationParts) {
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

  /** Whether this epoch is one that is validated. */
  isEnabledThisEpoch(): boolean {
    const { feeds, settings, progress } = this.parts;
    return feeds.validates && (progress.epoch + 1) % (settings.checkValEveryNEpoch ?? 1) === 0;
  }

  /** Whether a validation follows the latest batch, or the epoch's early end. */
  isDue(): boolean {
    const { feeds, settings, progress, cursor, strategy } = this.parts;
    const interval = settings.valCheckInterval;
    if (cursor.resumed?.count !== undefined) return true;
    if (progress.earlyEnd && !(progress.earlyEnd.ranOut && interval === undefined)) return false;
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

  /** Runs a validation that is due. Until its metrics are final, a resumed run would repeat it. */
  *run(): Task {
    const { progress, recorder } = this.parts;
    const moveOn = (): void => {
      recorder.endValidation();
      progress.next = 'stepSchedulers';
    };
    yield* recorder.beginValidation();
    yield* this.evaluate(moveOn);
    // With no batch to validate on, the metrics never became final.
    moveOn();
  }

  /** Runs the validation loop. `onFinal` runs before `onValidationEnd`. */
  *evaluate(onFinal?: () => void): Task {
    const { hooks, progress, evaluation } = this.parts;
    if (!progress.isAccumulating) yield* hooks.callModule('onValidationModelZeroGrad');
    yield* evaluation.evaluate(VALIDATION, 'validate', progress.loggerStep, onFinal);
    this.#lastAt = performance.now();
  }

  /** Finishes `onValidationEnd`, if the run resumes inside it. Gives whether it does. */
  *finishResumed(): Task<boolean> {
    const resumes = this.parts.cursor.resumed?.hook === 'onValidationEnd';
    if (resumes) yield* this.parts.evaluation.endValidation();
    return resumes;
  }
}
