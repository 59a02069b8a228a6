// `deterministic`, `benchmark` and `detectAnomaly`. libtorch holds them for the whole process, so they are set
// only while the run has the thread.
import { within, type Task } from '../../common/task';
import * as torch from '../../tensor';
import type { Settings } from '../options/settings';

/** `task`, under the switches that `settings` set. */
export function withSwitches<T>(
  { deterministic, benchmark, detectAnomaly }: Settings,
  task: Task<T>,
): Task<T> {
  if (detectAnomaly) task = within(torch.autograd.detectAnomaly, task);
  if (deterministic !== undefined) task = within((stretch) => withDeterminism(deterministic, stretch), task);
  if (benchmark !== undefined) task = within((stretch) => withBenchmark(benchmark, stretch), task);
  return task;
}

function withDeterminism<T>(mode: boolean | 'warn', body: () => T): T {
  const before = [
    torch.areDeterministicAlgorithmsEnabled(),
    torch.isDeterministicAlgorithmsWarnOnlyEnabled(),
  ] as const;
  torch.useDeterministicAlgorithms(mode !== false, mode === 'warn');
  try {
    return body();
  } finally {
    torch.useDeterministicAlgorithms(...before);
  }
}

function withBenchmark<T>(enabled: boolean, body: () => T): T {
  const { cudnn } = torch.backends;
  const before = cudnn.benchmark;
  cudnn.benchmark = enabled;
  try {
    return body();
  } finally {
    cudnn.benchmark = before;
  }
}
