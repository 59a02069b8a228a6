// The strategies for TPUs, whose steps XLA compiles and runs.
import { setImmediate } from 'node:timers/promises';
import { isCompiling, type CompileStats } from '../capture';
import { checkFlag } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { warn } from '../common/warn';
import type { RunRequest } from '../core';
import { markedMode } from '../nn/compile';
import { defineTravel } from '../serialization';
import { mapTensors, type Device } from '../tensor';
import { ParallelStrategy } from './parallel';
import type { ModelPlacement } from './placement/model-placement';
import type * as Xla from './placement/xla-placement';
import type { DeviceSteps, StrategyOptions, StrategySetup } from './strategy';

/** Options of {@link TPUSpawnStrategy}. */
export interface TPUSpawnOptions extends StrategyOptions {
  /** Prints each compilation and each transfer to the host, with its cause, to the standard error. */
  debug?: boolean;
}

function refuse(problem: string): never {
  throw new MisconfigurationError(problem);
}

/**
 * `strategy: 'tpu_spawn'` or `'xla'`. One process drives the devices of one host as replicas, and each takes a batch of
 * its own in every training step. It is verified on XLA's CPU back end, and has not run on a TPU.
 */
export class TPUSpawnStrategy extends ParallelStrategy<TPUSpawnOptions> {
  static override distributedBackend = 'tpu_spawn';
  protected static override optionNames = [...ParallelStrategy.optionNames, 'debug'];

  /** It has the devices, from `setupEnvironment` until the run ends. */
  private runPlacement: Xla.XlaPlacement | undefined;
  private earlierStats: CompileStats | undefined;

  static {
    defineTravel(this, { staysBehind: ['runPlacement', 'earlierStats'] });
  }

  constructor(options: TPUSpawnOptions = {}) {
    super({ ...options, accelerator: 'tpu' });
    checkFlag(`new ${new.target.name}`, 'debug', options.debug ?? false);
  }

  /** @internal */
  override get compileStats(): CompileStats {
    const { runPlacement, earlierStats } = this;
    const replayed = (earlierStats?.replayed ?? 0) + (runPlacement?.steps.training ?? 0);
    const programs = (earlierStats?.programs ?? 0) + (runPlacement?.devices.programs ?? 0);
    return { replayed, eager: 0, programs, reasons: [] };
  }

  /** @internal */
  override get deviceSteps(): DeviceSteps | undefined {
    return this.runPlacement;
  }

  /** @internal */
  protected override get modelPlacement(): ModelPlacement {
    return this.runPlacement ?? super.modelPlacement;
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
    return this.runPlacement?.batchShare ?? 1;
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
    this.earlierStats = undefined;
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
    const { XlaPlacement } = require('./placement/xla-placement') as typeof Xla;
    const debug = this.options.debug ? (message: string) => console.error(`XLA: ${message}`) : undefined;
    this.runPlacement = new XlaPlacement(this.module, this.trainer.deviceIds, debug);
  }

  /** A copy, because all of a storage goes to a device, and a batch may be a slice of its dataset. */
  override batchToDevice(batch: unknown): unknown {
    const { devices } =
      this.runPlacement ??
      refuse("Trainer: XLA's devices are open only during fit, validate, test and predict.");
    return mapTensors(batch, (tensor) => devices.adopt(tensor.clone()));
  }

  /** @internal */
  override waitForDevices(): void {
    this.runPlacement?.devices.synchronize();
  }

  override async teardown(): Promise<void> {
    const devices = this.runPlacement?.devices;
    this.earlierStats = this.compileStats;
    this.runPlacement = undefined;
    try {
      devices?.close();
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
