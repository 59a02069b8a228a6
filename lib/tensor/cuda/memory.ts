// The GPU's caching allocator. All sizes are bytes. As in PyTorch, reading gives nothing where there is no GPU.
import { describe } from '../../common/values';
import { collectGarbage } from '../memory/collection';
import { addon, hasGpu, indexOf, type Gpu } from './addon';

function statistics(call: string, gpu: Gpu | undefined): Partial<Record<string, number>> {
  return hasGpu() ? addon().memoryStats(indexOf(`torch.cuda.${call}`, gpu)) : {};
}

/** The allocator's counters, under PyTorch's keys, such as `'allocated_bytes.all.peak'`. */
export function memoryStats(gpu?: Gpu): Record<string, number> {
  return statistics('memoryStats', gpu) as Record<string, number>;
}

/** The memory that tensors occupy. */
export function memoryAllocated(gpu?: Gpu): number {
  return statistics('memoryAllocated', gpu)['allocated_bytes.all.current'] ?? 0;
}

/** The peak of `memoryAllocated` since the start, or since `resetPeakMemoryStats`. */
export function maxMemoryAllocated(gpu?: Gpu): number {
  return statistics('maxMemoryAllocated', gpu)['allocated_bytes.all.peak'] ?? 0;
}

/** The memory that the allocator holds, in use or not. */
export function memoryReserved(gpu?: Gpu): number {
  return statistics('memoryReserved', gpu)['reserved_bytes.all.current'] ?? 0;
}

/** The peak of `memoryReserved` since the start, or since `resetPeakMemoryStats`. */
export function maxMemoryReserved(gpu?: Gpu): number {
  return statistics('maxMemoryReserved', gpu)['reserved_bytes.all.peak'] ?? 0;
}

/** Lowers every peak to its current value. */
export function resetPeakMemoryStats(gpu?: Gpu): void {
  const index = indexOf('torch.cuda.resetPeakMemoryStats', gpu);
  addon().resetPeakMemoryStats(index);
}

/** Zeroes the counters that only grow. */
export function resetAccumulatedMemoryStats(gpu?: Gpu): void {
  const index = indexOf('torch.cuda.resetAccumulatedMemoryStats', gpu);
  addon().resetAccumulatedMemoryStats(index);
}

/** Frees the tensors that nothing reaches, and gives the memory that no tensor occupies back to the driver. */
export function emptyCache(): void {
  if (!hasGpu()) return;
  collectGarbage();
  addon().emptyCache();
}

/** The memory of `gpu` as the driver sees it, over all processes. */
export function memGetInfo(gpu?: Gpu): [free: number, total: number] {
  const index = indexOf('torch.cuda.memGetInfo', gpu);
  return addon().memoryInfo(index);
}

/** Makes an allocation beyond `fraction` of the GPU's memory an `OutOfMemoryError`. */
export function setPerProcessMemoryFraction(fraction: number, gpu?: Gpu): void {
  const call = 'torch.cuda.setPerProcessMemoryFraction';
  if (typeof fraction !== 'number' || !(fraction >= 0 && fraction <= 1)) {
    throw new RangeError(`${call}: expected a fraction from 0 to 1, received ${describe(fraction)}.`);
  }
  const index = indexOf(call, gpu);
  addon().setMemoryFraction(fraction, index);
}
