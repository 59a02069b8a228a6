// The accelerators that come with Fulmen.
import { MisconfigurationError } from '../common/errors';
import { describe } from '../common/values';
import { failureOf } from '../runtime/errors';
import { countTpuChips, requirePjrtPlugin } from '../runtime/pjrt-plugins';
import type { Device } from '../tensor';
import { deviceCount, isAvailable, setDevice, unavailableReason } from '../tensor/cuda';
import { Accelerator, type DevicesOption } from './accelerator';

/** The CPU. Each "device" is one process. */
export class CPUAccelerator extends Accelerator {
  readonly name = 'cpu';

  getParallelDevices(indices: readonly number[]): Device[] {
    return indices.map(() => 'cpu');
  }

  /** @internal */
  protected override get hasIndices(): boolean {
    return false;
  }
}

/** NVIDIA GPUs. */
export class CUDAAccelerator extends Accelerator {
  readonly name = 'cuda';

  getParallelDevices(indices: readonly number[]): Device[] {
    return indices.map((index) => `cuda:${index}` as const);
  }

  override isAvailable(): boolean {
    return isAvailable();
  }

  /** With no GPU it asks for one, so that the error gives the reason. */
  override autoDeviceCount(): number {
    return deviceCount() || 1;
  }

  override parseDevices(option: DevicesOption): number[] {
    const [indices, count] = [super.parseDevices(option), deviceCount()];
    if (Math.max(...indices) < count) return indices;
    const advice =
      count === 0
        ? `${unavailableReason() ?? ''} To do without, use accelerator: 'cpu' or 'auto'`.trimStart()
        : `Ask for at most devices: ${count}`;
    throw new MisconfigurationError(
      `new Trainer: the GPUs ${describe(indices)} were asked for, but this machine has ${count || 'none'}. ${advice}.`,
    );
  }

  /** NCCL, and tensors that a step makes on `'cuda'`, go to the current GPU. */
  override setupDevice(device: Device): void {
    setDevice(device);
  }
}

/** TPUs, or under `PJRT_DEVICE=CPU` the devices of XLA's CPU back end. */
export class TPUAccelerator extends Accelerator {
  readonly name = 'tpu';

  getParallelDevices(indices: readonly number[]): Device[] {
    return indices.map((index) => `xla:${index}` as Device);
  }

  override isAvailable(): boolean {
    return failureOf(requirePjrtPlugin) === undefined;
  }

  /** The TPU chips on the PCI bus, or one. */
  override autoDeviceCount(): number {
    return countTpuChips() || 1;
  }

  /** The strategies for XLA open their devices themselves, and no other can use them. */
  override setupDevice(): never {
    throw new MisconfigurationError(
      "A TPU runs only the steps of a Trainer whose strategy is 'tpu_spawn', 'xla' or 'single_xla'. " +
        "For another strategy or a Fabric, use accelerator: 'cpu' or 'cuda'.",
    );
  }

  /** @internal */
  override defaultStrategy(): string {
    return 'tpu_spawn';
  }
}
