// What all four loops do with a batch: bring it to the device, and run a step hook on it.
import { MisconfigurationError } from '../../common/errors';
import type { StepHook } from '../../strategies';
import type { Context } from '../context';
import { defines, synchronous, type HookName } from '../hooks';
import { wait, type Step, type Task } from '../task';

const TRANSFER_HOOKS = ['onBeforeBatchTransfer', 'transferBatchToDevice', 'onAfterBatchTransfer'] as const;

const STEP_END: Partial<Record<StepHook, HookName>> = {
  trainingStep: 'trainingStepEnd',
  validationStep: 'validationStepEnd',
  testStep: 'testStepEnd',
};

/** Converts a batch to the precision's dtype and moves it to the device. */
export function prepareBatch(context: Context, loaded: unknown, dataloaderIdx: number): Step<unknown> {
  const { strategy, module, datamodule } = context;
  const batch = strategy.precisionPlugin.convertInput(loaded);
  for (const name of TRANSFER_HOOKS) {
    if (defines(module, name) || defines(datamodule, name)) return transfer(context, batch, dataloaderIdx);
  }
  return wait(strategy.batchToDevice(batch));
}

function* transfer(context: Context, batch: unknown, dataloaderIdx: number): Task<unknown> {
  const { strategy, module, datamodule, hooks } = context;
  for (const name of TRANSFER_HOOKS) {
    const owner = datamodule && defines(datamodule, name) ? datamodule : module;
    const moves = name === 'transferBatchToDevice';
    if (defines(owner, name)) {
      const args = moves ? [batch, strategy.rootDevice, dataloaderIdx] : [batch, dataloaderIdx];
      batch = yield* hooks.callOn([owner], name, args);
      if (batch === undefined) {
        throw new MisconfigurationError(
          `${owner.constructor.name}.${name} returned nothing. Return the batch, also when it was changed in place.`,
        );
      }
    } else if (moves) batch = strategy.batchToDevice(batch);
  }
  return batch;
}

/** Runs a step hook and its step-end hook, and logs what the result asks for. */
export function runStep(context: Context, hook: StepHook, args: readonly unknown[]): unknown {
  const { hooks, module, strategy, logbook } = context;
  const stepEnd = STEP_END[hook];
  let output = hooks.as(module, hook, () => strategy.step(hook, args));
  synchronous(module, hook, output);
  if (!stepEnd) return output;
  if (defines(module, stepEnd)) output = hooks.callModuleSync(stepEnd, output) ?? output;
  output = strategy.reduceStepOutput(output);
  logbook.logReturned(hook, output);
  return output;
}
