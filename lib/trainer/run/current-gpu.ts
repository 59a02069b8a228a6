// CUDA has one current GPU for each thread, which is what 'cuda' means. A run selects its own, so it is switched
// whenever the thread passes between the run and the code beside it.
import { createHook } from 'node:async_hooks';
import { intercept, type Task } from '../../common/task';
import { isInitialized } from '../../distributed';
import { hasGpu } from '../../tensor/cuda/addon';
import { currentDevice, exchangeDevice } from '../../tensor/cuda/devices';
import { randomContext } from '../../tensor/random-stream';

/** Selects a GPU, and gives the one that was current. An error in an async hook would end the process. */
function switchTo(index: number): number {
  try {
    return exchangeDevice(index);
  } catch {
    // CUDA has failed for good, which the next operator reports.
    return index;
  }
}

/**
 * `task`, with a current GPU of its own, also after the awaits of its hooks. The caller's is the same afterwards,
 * unless the process stays a rank of a job, whose collectives use the rank's GPU.
 */
export function* withOwnGpu<T>(task: Task<T>): Task<T> {
  if (!hasGpu()) return yield* task;
  const { stream } = randomContext.value;
  let own = currentDevice();
  /** For each callback on the stack, the GPU to go back to if it is the one that switched. */
  const previous: (number | undefined)[] = [];
  const enter = (): void => {
    const switches = randomContext.value.stream === stream && previous.every((gpu) => gpu === undefined);
    previous.push(switches ? switchTo(own) : undefined);
  };
  const leave = (): void => {
    const gpu = previous.pop();
    if (gpu !== undefined) own = switchTo(gpu);
  };
  const callbacks = createHook({ before: enter, after: leave }).enable();
  try {
    return yield* intercept((stretch) => {
      enter();
      try {
        return stretch();
      } finally {
        leave();
      }
    }, task);
  } finally {
    callbacks.disable();
    if (isInitialized()) switchTo(own);
  }
}
