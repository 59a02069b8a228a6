// Truncated backpropagation through time: a batch is split along its time dimension, and each split is a step
// that gets the `hiddens` of the one before.
import type { StepResult } from '../../core';
import type { Hooks } from '../hooks';
import type { StepArgs } from './step-result';

/** Runs `step` on each split. Without accumulation the optimizer steps after each, and with it after the last. */
export function runSplits(
  hooks: Hooks,
  state: { hiddens: unknown },
  args: StepArgs,
  accumulates: boolean,
  step: (args: StepArgs) => StepResult | StepResult[],
): unknown[] {
  const splits = hooks.callModuleSync(
    'tbpttSplitBatch',
    args.batch,
    hooks.module.truncatedBpttSteps,
  ) as unknown[];
  state.hiddens = null;
  return splits.map((batch, index) => {
    const closes = !accumulates || (args.closes && index === splits.length - 1);
    const output = step({ ...args, batch, hiddens: state.hiddens, closes });
    state.hiddens = [output].flat().at(-1)?.hiddens ?? null;
    return output;
  });
}
