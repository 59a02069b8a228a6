// The strategies for TPUs, whose steps XLA compiles and runs.
import { setImmediate } from 'node:timers/promises';
import { isCompiling, type CompileStats } from '../capture';
import { MisconfigurationError } from '../common/errors';
import type { Task } from '../common/task';
import { describe } from '../common/values';
import { warn } from '../common/warn';
import type { RunRequest } from '../core';
import { batchSizeOf } from '../core/batch-size';
import { markedMode } from '../nn/compile';
import { defineTravel } from '../serialization';
import { mapTensors, type Device, type Tensor } from '../tensor';
import type * as Xla from '../xla';
import { ParallelStrategy } from './parallel';
import type { ModelPlacement } from './placement/model-placement';
import { XlaPlacement } from './placement/xla-placement';
import type { DeviceSteps, StrategyOptions, StrategySetup } from './strategy';

/** Options of {@link TPUSpawnStrategy}. */
export interface TPUSpawnOptions extends StrategyOptions {
  /** Prints each compilation and each transfer to the host, with its cause, to the standard error. */
  debug?: boolean;
}

const NO_STATS: CompileStats = { replayed: 0, eager: 0, programs: 0, reasons: [] };

function refuse(problem: string): never {
  throw new MisconfigurationError(problem);
}

/** The steps of the strategy's runs. Between runs it has no devices. */
class XlaSteps implements DeviceSteps {
  open: { steps: Xla.Steps; placement: XlaPlacement } | undefined;
  otherBatches: readonly unknown[] = [];
  /** How the running replica's batch compares in size with the first's. */
  share = 1;
  #earlier = NO_STATS;

  constructor(readonly replicas: number) {}

  get replica(): number {
    return this.open?.placement.replica ?? 0;
  }

  get stats(): CompileStats {
    const { replayed, programs } = this.open?.steps.stats ?? NO_STATS;
    return {
      ...NO_STATS,
      replayed: this.#earlier.replayed + replayed,
      programs: this.#earlier.programs + programs,
    };
  }

  get current(): NonNullable<typeof this.open> {
    return (
      this.open ?? refuse("Trainer: XLA's devices are open only during fit, validate, test and predict.")
    );
  }

  run<T>(kind: 'training' | 'evaluation', step: () => T): T {
    return this.current.steps.run(kind, step);
  }

  onReplicas<T extends { loss: Tensor | null }>(batch: unknown, pass: (batch: unknown) => T): T[] {
    const batches = [batch, ...this.otherBatches];
    return this.current.placement.onReplicas((replica) => {
      this.share = batchSizeOf(batches[replica]) / batchSizeOf(batch) || 1;
      try {
        return pass(batches[replica]);
      } finally {
        this.share = 1;
      }
    });
  }

  finish(): Task {
    this.otherBatches = [];
    return this.current.steps.finish();
  }

  close(): void {
    const steps = this.open?.steps;
    this.#earlier = this.stats;
    this.open = undefined;
    this.otherBatches = [];
    steps?.close();
  }
}

/**
 * `strategy: 'tpu_spawn'` or `'xla'`. One process drives the devices of one host as replicas, and each takes a batch of
 * its own in every training step. It is verified on XLA's CPU back end, and has not run on a TPU.
 */
export class TPUSpawnStrategy extends ParallelStrategy<TPUSpawnOptions> {
  static override distributedBackend = 'tpu_spawn';
  protected static override optionNames = [...ParallelStrategy.optionNames, 'debug'];

  private steps: XlaSteps | undefined;

  static {
    defineTravel(this, { staysBehind: ['steps'] });
  }

  constructor(options: TPUSpawnOptions = {}) {
    super({ ...options, accelerator: 'tpu' });
    const { debug = false } = options;
    if (typeof debug !== 'boolean')
      throw new TypeError(`new ${new.target.name}: debug must be a boolean, received ${describe(debug)}.`);
  }

  /** @internal */
  override get deviceSteps(): XlaSteps {
    return (this.steps ??= new XlaSteps(this.parallelDevices.length));
  }

  /** @internal */
  protected override get modelPlacement(): ModelPlacement {
    return this.steps?.open?.placement ?? super.modelPlacement;
  }

  override get numProcesses(): number {
    return 1;
  }

  /** Tensors say that they are on the CPU, also while their elements are on the devices. */
  override get rootDevice(): Device {
    return 'cpu';
  }

  override get worldSize(): number {
    return 1;
  }

  override get globalRank(): number {
    return 0;
  }

  override get localRank(): number {
    return 0;
  }

  override get nodeRank(): number {
    return 0;
  }

  override get batchShare(): number {
    return this.deviceSteps.share;
  }

  override configure(setup: StrategySetup): void {
    if (setup.numNodes > 1) {
      refuse(
        `new Trainer: XLA runs on one host only, and numNodes is ${setup.numNodes}. ` +
          "One process drives a host's devices, and Fulmen has no collectives between hosts for them.",
      );
    }
    if (setup.syncBatchnorm && setup.parallelDevices.length > 1)
      refuse('new Trainer: syncBatchnorm does not work on XLA, where each replica has its own statistics.');
    super.configure({ ...setup, parallelDevices: [this.rootDevice] });
    this.parallelDevices = setup.parallelDevices;
    this.steps = undefined;
  }

  override async setupEnvironment({ trainerOptions }: RunRequest): Promise<void> {
    const launched = this.clusterEnvironment.worldSize() ?? 1;
    if (launched > 1) {
      refuse(
        `Trainer: the launcher started ${launched} processes, but on XLA one process drives all devices of one host.`,
      );
    }
    if (this.module.truncatedBpttSteps && this.parallelDevices.length > 1)
      refuse(`${this.module.constructor.name}: on XLA, truncatedBpttSteps needs devices: 1.`);
    if (trainerOptions.compile ?? markedMode(this.module)) {
      warn(
        'Trainer: the option compile and torch.compile do nothing on XLA, which compiles every step and rounds in its own way.',
      );
    }
    // A block such as `inferenceMode` around the caller would put the thread's dispatch keys back as it ends.
    await setImmediate();
    if (isCompiling())
      refuse('Trainer: another run on this thread is on XLA, or in the middle of a compiled step.');

    // eslint-disable-next-line @typescript-eslint/no-require-imports -- few programs need it, and it is large
    const { Devices, Steps } = require('../xla') as typeof Xla;
    const indices = this.parallelDevices.map((device, index) => Number(device.split(':').at(1) ?? index));
    const debug = this.options.debug ? (message: string) => console.error(`XLA: ${message}`) : undefined;
    const devices = new Devices(indices, debug);
    this.deviceSteps.open = { steps: new Steps(devices), placement: new XlaPlacement(this.module, devices) };
  }

  /** A copy, because all of a storage goes to a device, and a batch may be a slice of its dataset. */
  override batchToDevice(batch: unknown): unknown {
    const { devices } = this.deviceSteps.current.steps;
    return mapTensors(batch, (tensor) => devices.adopt(tensor.clone()));
  }

  /** @internal */
  override waitForDevices(): void {
    this.steps?.open?.steps.synchronize();
  }

  override async teardown(): Promise<void> {
    try {
      this.steps?.close();
    } finally {
      await super.teardown();
    }
  }
}

/** `strategy: 'single_xla'`: the same on one device. */
export class SingleDeviceXLAStrategy extends TPUSpawnStrategy {
  override setupEnvironment(request: RunRequest): Promise<void> {
    const { length } = this.parallelDevices;
    if (length > 1)
      refuse(
        `Trainer: strategy 'single_xla' cannot use ${length} devices. Set devices: 1, or strategy: 'xla'.`,
      );
    return super.setupEnvironment(request);
  }
}
