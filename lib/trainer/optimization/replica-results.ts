// Makes one result of those that replicas in one process gave for their own batches.
import type { LightningModule, StepResult } from '../../core';
import type { DeviceSteps } from '../../strategies/strategy';
import { lossOf, weightOf } from './step-result';

/**
 * Runs `forward` as each replica. The result is that of the first, with the loss and the weight of all the batches
 * together, so that its gradient is the one that DDP's ranks would agree on.
 */
export function forwardOnReplicas(
  module: LightningModule,
  steps: DeviceSteps,
  batch: unknown,
  forward: (batch: unknown) => StepResult | undefined,
): StepResult | undefined {
  const parts = steps.onReplicas(batch, (own) => {
    const result = forward(own);
    const loss = lossOf(module, result);
    return { result, loss, weight: loss ? weightOf(result, own) : 0 };
  });
  const trained = parts.filter(({ weight }) => weight > 0);
  if (trained.length === 0) return parts[0].result;
  const total = trained.reduce((sum, { weight }) => sum + weight, 0);
  const terms = trained.map(({ loss, weight }) => loss!.mul(weight / total));
  return { ...trained[0].result, loss: terms.reduce((sum, term) => sum.add(term)), weight: total };
}
