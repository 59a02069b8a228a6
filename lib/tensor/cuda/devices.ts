// The GPUs, and the one that `'cuda'` means on this thread.
import { native } from '../native';
import { runSynchronously } from '../synchronous';
import { addon, hasGpu, indexOf, type DeviceProperties, type Gpu } from './addon';

let pretended: number | undefined;

/** The number of GPUs that this process can use. */
export function deviceCount(): number {
  return pretended ?? native.cudaDeviceCount();
}

/** Whether there is a GPU to use. `unavailableReason` says why not. */
export function isAvailable(): boolean {
  return deviceCount() > 0;
}

/** Makes `deviceCount` report `count`, or the truth again. For `withDeviceCount`. */
export function overrideDeviceCount(count: number | undefined): void {
  pretended = count;
}

/** The index of the GPU that `'cuda'` means on this thread. */
export function currentDevice(): number {
  return indexOf('torch.cuda.currentDevice', null);
}

/** Makes `gpu` the one that `'cuda'` means on this thread. */
export function setDevice(gpu: Gpu): void {
  const index = indexOf('torch.cuda.setDevice', gpu);
  addon().setDevice(index);
}

/** As `setDevice`, but it makes no context on a GPU that has none yet. Gives the index that was current. */
export function exchangeDevice(index: number): number {
  return addon().exchangeDevice(index);
}

/** Runs `body` with `gpu` as the current one. */
export function device<T>(gpu: Gpu, body: () => T): T {
  const call = 'torch.cuda.device';
  const [index, previous] = [indexOf(call, gpu), currentDevice()];
  addon().setDevice(index);
  try {
    return runSynchronously(call, body);
  } finally {
    exchangeDevice(previous);
  }
}

/** Blocks until all work on all streams of `gpu` is done. */
export function synchronize(gpu?: Gpu): void {
  const index = indexOf('torch.cuda.synchronize', gpu);
  addon().synchronize(index);
}

/**
 * Whether an error, such as a device-side assert, has made `gpu` unusable for the rest of this process. It does not
 * wait for the GPU, so ask after a call has failed.
 */
export function isContextLost(gpu: Gpu): boolean {
  const stream = addon().defaultStream(indexOf('isContextLost', gpu));
  try {
    addon().queryStream(stream);
    return false;
  } catch {
    return true;
  }
}

/** What CUDA reports about `gpu`. */
export function getDeviceProperties(gpu?: Gpu): DeviceProperties {
  const index = indexOf('torch.cuda.getDeviceProperties', gpu);
  return addon().deviceProperties(index);
}

/** The model of `gpu`, such as `'NVIDIA H200'`. */
export function getDeviceName(gpu?: Gpu): string {
  return getDeviceProperties(indexOf('torch.cuda.getDeviceName', gpu)).name;
}

/** The compute capability of `gpu`. */
export function getDeviceCapability(gpu?: Gpu): [major: number, minor: number] {
  const { major, minor } = getDeviceProperties(indexOf('torch.cuda.getDeviceCapability', gpu));
  return [major, minor];
}

/** Whether the current GPU has bfloat16 in hardware, as those from Ampere on do. */
export function isBf16Supported(): boolean {
  return hasGpu() && getDeviceProperties().major >= 8;
}
