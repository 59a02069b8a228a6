// How a callback sends values of its own straight to the loggers.
import { MisconfigurationError } from '../common/errors';
import type { Metrics, TrainerView } from '../core';

/** Throws unless there is somewhere to log to. A fast development run has no loggers, and needs none. */
export function requireLogger(callback: object, trainer: TrainerView): void {
  if (trainer.loggers.length > 0 || trainer.fastDevRun || !trainer.isGlobalZero) return;
  throw new MisconfigurationError(
    `${callback.constructor.name}: the Trainer has no logger. Give it one, or remove this callback.`,
  );
}

/** Whether the training batch under way is one whose values reach the loggers. */
export function isLoggingStep(trainer: TrainerView): boolean {
  if (trainer.isAccumulating) return false;
  return (trainer.loggerStep + 1) % trainer.logEveryNSteps === 0 || trainer.shouldStop;
}

/** Logs `metrics` on rank 0, by default under the present step. */
export async function sendMetrics(
  trainer: TrainerView,
  metrics: Metrics,
  step = trainer.loggerStep,
): Promise<void> {
  if (!trainer.isGlobalZero || Object.keys(metrics).length === 0) return;
  for (const logger of trainer.loggers) {
    await logger.logMetrics(metrics, step);
    await logger.save?.();
  }
}
