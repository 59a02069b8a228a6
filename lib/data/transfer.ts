// A batch's way to a device: into pinned memory, and from there by copies that do not block.
import { isThenable } from '../common/values';
import { warnOnce } from '../common/warn';
import { backendOf, emptyLike, mapTensors, scope, type Device, type Tensor } from '../tensor';
import { currentStream, isAvailable, stream, Stream } from '../tensor/cuda';
import { isPinnable } from './collate';
import type { Read, Reader } from './reader';

/** A batch of the user's own class takes part through a method, as in PyTorch and Lightning. */
function through(method: 'pinMemory' | 'to', ...args: unknown[]): (value: object) => unknown {
  return (value) => {
    const found: unknown = Reflect.get(value, method);
    return typeof found === 'function' ? ((found.apply(value, args) as unknown) ?? value) : value;
  };
}

/** `Tensor.pinMemory` keeps the strides, so it fails on an expanded tensor and pins the gaps in a slice. */
function pinned(tensor: Tensor): Tensor {
  if (!isPinnable(tensor) || tensor.isPinned()) return tensor;
  return emptyLike(tensor, { pinMemory: true }).copy_(tensor);
}

/** `reader`, with its batches in pinned memory if there is a GPU to pin it for. */
export function pinning(reader: Reader): Reader {
  if (!isAvailable()) {
    warnOnce('DataLoader: pinMemory has no effect, because there is no GPU.');
    return reader;
  }
  const pin = (read: Read): Read => {
    const { batch } = read;
    if (!batch) return read;
    const { size, indices, number } = batch;
    const collate = (): unknown => mapTensors(batch.collate(), pinned, through('pinMemory'));
    return { ...read, batch: { size, indices, number, collate } };
  };
  return {
    read() {
      const read = reader.read();
      return isThenable(read) ? read.then(pin) : pin(read);
    },
    close: (patience) => reader.close(patience),
  };
}

const copyStreams = new Map<Device, Stream>();

/**
 * The host queues a step's kernels well before the GPU has run them. So a copy on a stream of its own goes on
 * while the last step is still computing, and the next step's kernels wait only for what is left of it.
 */
function copyAhead(tensor: Tensor, gpu: Device): Tensor {
  const compute = currentStream(gpu);
  const { device } = compute;
  const copying = copyStreams.get(device) ?? new Stream(device);
  copyStreams.set(device, copying);

  const copy = scope(() => stream(copying, () => pinned(tensor).to({ device, nonBlocking: true })));
  compute.waitStream(copying);
  copy.recordStream(compute);
  return copy;
}

/** `batch` with the tensors in its arrays, objects and Maps, and whatever has a `to` method, on `device`. */
export function moveBatch<Batch>(batch: Batch, device: Device): Batch {
  const { hasStreams } = backendOf(device);
  const move = (tensor: Tensor): Tensor =>
    hasStreams && isPinnable(tensor) ? copyAhead(tensor, device) : tensor.to(device);
  return mapTensors(batch, move, through('to', device));
}
