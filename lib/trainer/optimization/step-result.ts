// What `trainingStep` gets, and the checks of what it returns.
import { MisconfigurationError } from '../../common/errors';
import { describe, isPlainObject } from '../../common/values';
import type { LightningModule, StepResult } from '../../core';
import { batchSizeOf } from '../../core/batch-size';
import { mapTensors, Tensor } from '../../tensor';

/** One call of `trainingStep`. */
export interface StepArgs {
  batch: unknown;
  batchIdx: number;
  optIdx: number;
  hiddens: unknown;
  /** Whether it closes the accumulation window, so that the optimizer steps after it. */
  closes: boolean;
}

/** A step's output as an object, or `undefined` if it skipped the batch. */
export function resultOf(module: LightningModule, output: unknown): StepResult | undefined {
  if (output instanceof Tensor) return { loss: output };
  if (output == null || isPlainObject(output)) return output ?? undefined;
  throw badStep(
    module,
    describe(output),
    'Return the loss as a tensor, { loss, … }, or null to skip the batch.',
  );
}

/** The loss to run the backward pass from, or `null` for a skipped batch. */
export function lossOf(module: LightningModule, result: StepResult | undefined): Tensor | null {
  if (!result || result.loss === null) return null;
  const { loss } = result;
  if (!(loss instanceof Tensor))
    throw badStep(module, describe(result), "Its 'loss' must be a tensor, or null to skip the batch.");
  if (loss.numel() !== 1)
    throw badStep(module, describe(loss), 'Reduce the loss to one number, as with mean().');
  if (loss.requiresGrad) return loss;
  throw badStep(
    module,
    'a loss with no graph, so no gradient can reach the parameters',
    'Compute it from them without detach(), item() or noGrad, and check that not all of them are frozen.',
  );
}

/** How many things the loss is a mean over. */
export function weightOf(result: StepResult | undefined, batch: unknown): number {
  const given = result?.weight ?? batchSizeOf(batch);
  const weight = given instanceof Tensor ? given.item() : given;
  if (typeof weight === 'number' && weight >= 0 && weight < Infinity) return weight;
  throw new MisconfigurationError(
    `trainingStep: 'weight' must be a number from 0 up, received ${describe(given)}.`,
  );
}

/** The result without its graph. */
export function detached(result: StepResult | undefined): StepResult {
  return mapTensors(result ?? {}, (tensor) => tensor.detach());
}

function badStep(module: LightningModule, returned: string, advice: string): Error {
  return new MisconfigurationError(`${module.constructor.name}.trainingStep returned ${returned}. ${advice}`);
}
