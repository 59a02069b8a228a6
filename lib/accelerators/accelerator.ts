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
    if (isIndex(devices) && devices > 0) return Array.from({ length: devices }, (_, index) => index);
    const isList = isArray(devices) && devices.length > 0 && devices.every(isIndex);
    if (this.hasIndices && isList && new Set(devices).size === devices.length) return [...devices];
    const otherForms = this.hasIndices ? ', a list of different indices, or -1' : '';
    throw new MisconfigurationError(
      `new Trainer: devices must be a count from 1 to ${MAX_DEVICES}${otherForms}, received ${describe(option)}.`,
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

  /** @internal Whether its devices can be told apart, so that a list can choose some and `-1` can ask for all. */
  protected get hasIndices(): boolean {
    return true;
  }

  /** @internal The option as a count or a list, not yet checked. */
  private readDevices(option: DevicesOption): unknown {
    const devices = typeof option === 'string' && option !== 'auto' ? parseText(option) : option;
    return devices === 'auto' || (devices === -1 && this.hasIndices) ? this.autoDeviceCount() : devices;
  }
}

/** `'2'` is a count, and `'0, 1'` and `'2,'` are lists. */
function parseText(text: string): number | number[] {
  const numbers = text.split(',').flatMap((item) => (item.trim() ? [Number(item)] : []));
  return text.includes(',') ? numbers : numbers[0];
}
