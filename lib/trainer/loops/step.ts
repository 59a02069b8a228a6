// What all four loops do with a batch: bring it to the device, and run a step hook on it.
import { wait, type Step, type Task } from '../../common/task';
import { TRANSFER_HOOKS, transferBatch } from '../../core/batch-transfer';
import type { HookName, SyncHookName } from '../../core/hook-table';
import type { StepHook, Strategy } from '../../strategies';
import type { Tensor } from '../../tensor';
import type { Compilation } from '../../utilities/compilation';
import { defines, synchronous, type Hooks, type Owner } from '../hooks';
import type { Logbook } from '../logging/logbook';

const STEP_END: Partial<Record<StepHook, SyncHookName>> = {
  trainingStep: 'trainingStepEnd',
  validationStep: 'validationStepEnd',
  testStep: 'testStepEnd',
};

/** Runs the step hooks of one run. */
export class StepRunner {
  #hasStepped = false;

  constructor(
    private readonly hooks: Hooks,
    private readonly strategy: Strategy,
    private readonly logbook: Logbook,
    private readonly compilation: Compilation,
  ) {}

  /** Runs `step`, compiled if the Trainer or the module asks for that. */
  compiled<T>(kind: 'training' | 'evaluation', step: () => T): T {
    const { deviceSteps } = this.strategy;
    if (deviceSteps) return deviceSteps.run(kind, step);
    if (!this.#hasStepped) this.compilation.prepare(this.hooks.module);
    this.#hasStepped = true;
    return this.compilation.run(kind, step);
  }

  /** Sends what the latest step has put off to its devices. */
  finish(): Step {
    return this.strategy.deviceSteps?.finish() ?? wait(undefined);
  }

  /** Gives the replicas after the first their batches for the coming training step. */
  *prepareOthers(collate: (replica: number) => unknown): Task {
    const { deviceSteps } = this.strategy;
    if (!deviceSteps) return;
    const batches: unknown[] = [];
    for (let replica = 1; replica < deviceSteps.numReplicas; replica++)
      batches.push(yield* this.prepare(collate(replica), 0));
    deviceSteps.otherBatches = batches;
  }

  /** Converts a batch to the precision's dtype and moves it to the device. */
  prepare(loaded: unknown, dataloaderIdx: number): Step<unknown> {
    const { hooks, strategy } = this;
    const batch = strategy.precisionPlugin.convertInput(loaded);
    if (!TRANSFER_HOOKS.some(this.#ownerOf)) return wait(strategy.batchToDevice(batch));
    return transferBatch(batch, dataloaderIdx, {
      device: strategy.rootDevice,
      move: (batch) => strategy.batchToDevice(batch),
      ownerOf: this.#ownerOf,
      call: (owner, hook, args) => hooks.callOn([owner], hook, args),
    });
  }

  /** Moves the tensors of something that a checkpoint held to the device. */
  toDevice(saved: unknown): unknown {
    return this.strategy.batchToDevice(saved);
  }

  /** `tensor` on the host, so that keeping it takes none of a device's memory. */
  toHost(tensor: Tensor): Tensor {
    return tensor.to({ device: 'cpu', copy: this.strategy.deviceSteps !== undefined });
  }

  /** Runs a step hook and its step-end hook, and logs what the result asks for. */
  run(hook: StepHook, args: readonly unknown[]): unknown {
    const { hooks, strategy, logbook } = this;
    const { module } = hooks;
    const stepEnd = STEP_END[hook];
    let output = hooks.as(module, hook, () => strategy.step(hook, args));
    synchronous(module, hook, output);
    if (!stepEnd) return output;
    if (defines(module, stepEnd)) output = hooks.callModuleSync(stepEnd, output) ?? output;
    output = strategy.reduceStepOutput(output);
    logbook.logReturned(hook, output);
    return output;
  }

  readonly #ownerOf = (hook: HookName): Owner | undefined => {
    const owner = this.hooks.dataOwner(hook);
    return defines(owner, hook) ? owner : undefined;
  };
}
