// Accelerators by name, and the one that `'auto'` stands for.
import { Registry } from '../common/registry';
import { warnOnce } from '../common/warn';
import { cudaObstacle, hasNvidiaDriver } from '../runtime';
import type { Accelerator } from './accelerator';
import { CPUAccelerator, CUDAAccelerator, TPUAccelerator } from './built-in';

/** The names that the Trainer's `accelerator` option takes. Register your own beside the built-in ones. */
export const AcceleratorRegistry = new Registry<Accelerator>('AcceleratorRegistry', 'accelerator');

AcceleratorRegistry.register('cpu', CPUAccelerator);
AcceleratorRegistry.register('gpu', CUDAAccelerator);
AcceleratorRegistry.register('cuda', CUDAAccelerator);
AcceleratorRegistry.register('tpu', TPUAccelerator);

/** The GPUs if there are any, or else the CPU, with a warning where a driver shows that GPUs stand idle. */
export function autoAccelerator(): Accelerator {
  const gpus = AcceleratorRegistry.get('cuda');
  if (gpus.isAvailable()) return gpus;
  const obstacle = process.env.FULMEN_CUDA !== '0' && hasNvidiaDriver() && cudaObstacle();
  if (obstacle) {
    warnOnce(
      `new Trainer: this machine has an NVIDIA driver, but the run will be on the CPU. ${obstacle} ` +
        "If the CPU is what you want, set accelerator: 'cpu'.",
    );
  }
  return AcceleratorRegistry.get('cpu');
}
