// `torch.cuda`.
import { native } from '../native';

let pretended: number | undefined;

/** The number of GPUs that this process can use. */
export function deviceCount(): number {
  return pretended ?? native.cudaDeviceCount();
}

/** Whether there is a GPU to use. */
export function isAvailable(): boolean {
  return deviceCount() > 0;
}

/** @internal Makes `deviceCount` report `count`, or the truth again. For `withDeviceCount`. */
export function overrideDeviceCount(count: number | undefined): void {
  pretended = count;
}
