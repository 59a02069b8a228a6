// This machine, as the connector sees it.
import { warnOnce } from '../common/warn';
import { cudaObstacle, hasNvidiaDriver } from '../runtime';
import { deviceCount, unavailableReason } from '../tensor/cuda';
import type { Machine } from './connector';

/** The environment and the GPUs of this process. */
export function thisMachine(): Machine {
  return { env: process.env, gpuCount: deviceCount, whyNoGpu: unavailableReason };
}

/** Says so if the machine has an NVIDIA driver that Fulmen cannot use, unless CUDA was left out on purpose. */
export function warnOfIdleGpus(): void {
  const obstacle = process.env.FULMEN_CUDA !== '0' && hasNvidiaDriver() && cudaObstacle();
  if (!obstacle) return;
  warnOnce(
    `new Trainer: this machine has an NVIDIA driver, but the run will be on the CPU. ${obstacle} ` +
      "If the CPU is what you want, set accelerator: 'cpu'.",
  );
}
