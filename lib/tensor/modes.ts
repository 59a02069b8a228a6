// Grad mode, inference mode and autocast. Each lasts for one synchronous function and belongs to its thread.
import { checkChoice, checkOptions } from '../common/arguments';
import { availableCores } from '../process/cores';
import { dtypeCode, dtypeOfCode, type DType } from './dtype';
import { native } from './native';
import { runSynchronously } from './synchronous';

/** Whether autograd is recording. */
export function isGradEnabled(): boolean {
  return native.isGradEnabled();
}

function withGradMode<T>(call: string, enabled: boolean, body: () => T): T {
  const previous = native.isGradEnabled();
  native.setGradEnabled(enabled);
  try {
    return runSynchronously(call, body);
  } finally {
    native.setGradEnabled(previous);
  }
}

/** Runs `body` without recording a graph. */
export function noGrad<T>(body: () => T): T {
  return withGradMode('torch.noGrad', false, body);
}

/** Runs `body` with recording on, also inside `noGrad`. */
export function enableGrad<T>(body: () => T): T {
  return withGradMode('torch.enableGrad', true, body);
}

/** Runs `body` with recording on or off. */
export function setGradEnabled<T>(enabled: boolean, body: () => T): T {
  return withGradMode('torch.setGradEnabled', enabled, body);
}

/** Whether inference mode is on. */
export function isInferenceModeEnabled(): boolean {
  return native.isInferenceMode();
}

/** Like `noGrad` and faster, but the tensors that `body` makes can never enter a graph. `false` leaves the mode. */
export function inferenceMode<T>(body: () => T): T;
export function inferenceMode<T>(enabled: boolean, body: () => T): T;
export function inferenceMode<T>(first: boolean | (() => T), second?: () => T): T {
  const [enabled, body] = typeof first === 'boolean' ? [first, second as () => T] : [true, first];
  return native.withInferenceMode(enabled, () => runSynchronously('torch.inferenceMode', body));
}

const autocastDevices = ['cpu', 'cuda'] as const;
const autocastDtypes = ['float16', 'bfloat16'] as const;

/** Where and how {@link autocast} lowers precision. */
export interface AutocastOptions {
  deviceType: (typeof autocastDevices)[number];
  /** By default bfloat16 on the CPU and float16 on CUDA, or that of the enclosing `autocast`. */
  dtype?: (typeof autocastDtypes)[number];
  /** `false` switches an enclosing `autocast` off. */
  enabled?: boolean;
}

/** Whether autocast is on for `deviceType`. */
export function isAutocastEnabled(deviceType: AutocastOptions['deviceType'] = 'cuda'): boolean {
  return native.isAutocastEnabled(
    checkChoice('torch.isAutocastEnabled', 'device type', deviceType, autocastDevices),
  );
}

/** The dtype that autocast lowers to on `deviceType`. */
export function getAutocastDtype(deviceType: AutocastOptions['deviceType']): DType {
  return dtypeOfCode(
    native.autocastDtype(checkChoice('torch.getAutocastDtype', 'device type', deviceType, autocastDevices)),
  );
}

/** Runs `body` in mixed precision: each operator gets the dtype that libtorch deems safe for it. */
export function autocast<T>(options: AutocastOptions, body: () => T): T {
  const call = 'torch.autocast';
  checkOptions(call, options, ['deviceType', 'dtype', 'enabled']);
  const device = checkChoice(call, 'deviceType', options.deviceType, autocastDevices);
  const wasEnabled = native.isAutocastEnabled(device);
  const previous = native.autocastDtype(device);
  const { dtype, enabled = true } = options;
  const code =
    dtype === undefined ? previous : dtypeCode(call, checkChoice(call, 'dtype', dtype, autocastDtypes));
  native.setAutocast(device, enabled, code);
  try {
    return runSynchronously(call, body);
  } finally {
    native.setAutocast(device, wasEnabled, previous);
  }
}

/** Notes the autocast state now, and returns a function that runs a body in that state. */
export function captureAutocast(): <T>(body: () => T) => T {
  const [cpu, cuda] = autocastDevices.map((deviceType) => ({
    deviceType,
    enabled: isAutocastEnabled(deviceType),
    dtype: getAutocastDtype(deviceType) as AutocastOptions['dtype'],
  }));
  return (body) => autocast(cpu, () => autocast(cuda, body));
}

/** The number of threads that one operator may use. */
export function getNumThreads(): number {
  return native.numThreads();
}

/** Sets the number of threads that one operator may use, from 1 to 1,024. */
export function setNumThreads(count: number): void {
  native.setNumThreads(count);
}

// libtorch starts with a thread for each of the machine's cores, whatever part of them a container may use.
if (!process.env.OMP_NUM_THREADS && !process.env.MKL_NUM_THREADS) {
  const cores = availableCores();
  if (getNumThreads() > cores) setNumThreads(cores);
}
