// A kind of hardware. Choosing one touches nothing: devices are first used by `setupDevice`.
import { MisconfigurationError } from '../common/errors';
import { describe, isArray } from '../common/values';
import type { Device } from '../tensor';

const MAX_DEVICES = 4096;

const isIndex = (value: unknown): value is number =>
  Number.isInteger(value) && (value as number) >= 0 && (value as number) <= MAX_DEVICES;

/** The Trainer's `devices`: a count, a list of indices, either of them as text, `-1` or `'auto'`. */
export type DevicesOption = number | string | readonly number[];

/** Base class of accelerators. */
export abstract class Accelerator {
  /** The name that the Trainer's `accelerator` option takes. */
  abstract readonly name: string;

  /** The devices with these indices. */
  abstract getParallelDevices(indices: readonly number[]): Device[];

  /** Whether this machine has such a device. */
  isAvailable(): boolean {
    return true;
  }

  /** How many devices `devices: 'auto'` takes. */
  autoDeviceCount(): number {
    return 1;
  }

  /** The indices of the devices that the option asks for. Throws if it makes no sense here. */
  parseDevices(option: DevicesOption): number[] {
    const devices = this.readDevices(option);
    const indices = isIndex(devices) ? Array.from({ length: devices }, (_, index) => index) : devices;
    if (
      isArray(indices) &&
      indices.length > 0 &&
      indices.every(isIndex) &&
      new Set(indices).size === indices.length
    )
      return [...indices];
    throw new MisconfigurationError(
      `new Trainer: devices must be a count from 1 to ${MAX_DEVICES}${this.otherFormsOfDevices()}, received ${describe(option)}.`,
    );
  }

  /** Makes `device` this process's own, or throws if it cannot be used. */
  setupDevice(_device: Device): void {
    if (this.isAvailable()) return;
    throw new MisconfigurationError(
      `Trainer: this machine has no device for the accelerator '${this.name}'. Choose another, or use 'auto'.`,
    );
  }

  /** @internal The strategy that `strategy: 'auto'` takes, where the number of devices does not decide. */
  defaultStrategy(): string | undefined {
    return undefined;
  }

  /** @internal The option as a count or a list, not yet checked. */
  protected readDevices(option: DevicesOption): unknown {
    if (option === 'auto') return this.autoDeviceCount();
    if (typeof option !== 'string') return option;
    const numbers = option.split(',').flatMap((item) => (item.trim() ? [Number(item)] : []));
    return option.includes(',') ? numbers : numbers[0];
  }

  /** @internal What `devices` may be besides a count, for the error. */
  protected otherFormsOfDevices(): string {
    return ', or a list of different indices';
  }
}
