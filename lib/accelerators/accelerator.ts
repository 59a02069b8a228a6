// A kind of hardware. Choosing one touches nothing: devices are first used by `setupDevice`.
import { MisconfigurationError } from '../common/errors';
import type { Device } from '../tensor';
import { setDevice } from '../tensor/cuda';

/** Base class of accelerators. */
export abstract class Accelerator {
  /** The name that the Trainer's `accelerator` option takes. */
  abstract readonly name: string;

  /** The devices with these indices. */
  abstract getParallelDevices(indices: readonly number[]): Device[];

  /** Makes `device` this process's own, or throws if it cannot be used. */
  setupDevice(_device: Device): void {}
}

/** The CPU. Each "device" is one process. */
export class CPUAccelerator extends Accelerator {
  readonly name = 'cpu';

  getParallelDevices(indices: readonly number[]): Device[] {
    return indices.map(() => 'cpu');
  }
}

/** NVIDIA GPUs. */
export class CUDAAccelerator extends Accelerator {
  readonly name = 'cuda';

  getParallelDevices(indices: readonly number[]): Device[] {
    return indices.map((index) => `cuda:${index}` as const);
  }

  /** NCCL, and tensors that a step makes on `'cuda'`, go to the current GPU. */
  override setupDevice(device: Device): void {
    setDevice(device);
  }
}

/** TPUs. They can be chosen, but libtorch cannot run on them. */
export class TPUAccelerator extends Accelerator {
  readonly name = 'tpu';

  getParallelDevices(indices: readonly number[]): Device[] {
    return indices.map((index) => `xla:${index}` as Device);
  }

  override setupDevice(): never {
    throw new MisconfigurationError(
      "Trainer: cannot run on a TPU, because libtorch has no XLA back end. Use accelerator: 'cpu' or 'cuda', " +
        "with a strategy such as 'ddp'.",
    );
  }
}
