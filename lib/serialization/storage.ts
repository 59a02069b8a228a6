// Moves the bytes of tensors in and out in pieces, and describes a tensor as a view of such bytes.
import { describe, isPlainObject } from '../common/values';
import { messageOf } from '../common/errors';
import { backendOf, dtypeSize, empty, scope, type Device, type DType, type Tensor } from '../tensor';
import { lastingBytesOf } from '../tensor/paging';
import { corrupt } from './input-file';
import { CHUNK_BYTES, MAX_DIMENSIONS } from './limits';
import { steadier } from './live-tensors';

/** Where loaded tensors go: one device for all, or a table or function from the device that each was on. */
export type MapLocation = Device | Readonly<Partial<Record<Device, Device>>> | ((saved: Device) => Device);

/** How a tensor reads its storage. `offset` and `stride` count elements. */
export interface View {
  dtype: DType;
  shape: number[];
  stride: number[];
  offset: number;
}

/** The view that `tensor` is. */
export function viewOf(tensor: Tensor): View {
  return {
    dtype: tensor.dtype,
    shape: tensor.shape,
    stride: tensor.stride(),
    offset: tensor.storageOffset(),
  };
}

/** Why `tensor` has no bytes to write, or `undefined` if it has. */
export function unwritable(tensor: Tensor): string | undefined {
  if (tensor.isDisposed) return 'a tensor that was freed. Call keep() on it before its scope ends';
  if (tensor.isSparse) return 'a sparse tensor. Call toDense() on it';
  if (tensor.device === 'meta') return "a tensor on 'meta', which has no data";
  if (tensor.ndim > MAX_DIMENSIONS)
    return `a tensor of ${tensor.ndim} dimensions, past the limit of ${MAX_DIMENSIONS}. Reshape it`;
  const { shape, stride, offset } = viewOf(tensor);
  if ([...shape, ...stride, offset].every(isCount) && isCountable(shape)) return undefined;
  return `a tensor of shape ${describe(shape)} and strides ${describe(stride)}, which counts past the limit of 2^53 elements`;
}

/** Whether the product of the sizes other than 0 is exact in JavaScript. */
export function isCountable(shape: readonly number[]): boolean {
  return isCount(shape.reduce((product, size) => product * Math.max(size, 1), 1));
}

/** The storages of the tensors that are being written, each once. It holds them until `dispose`. */
export class StorageSet {
  /** A uint8 tensor over each storage. */
  readonly all: Tensor[] = [];
  private readonly indices = new Map<number | bigint, number>();

  constructor(private readonly steady = steadier()) {}

  /** The place in `all` of the storage of `tensor`, and the view of it that has the values of `tensor`. */
  add(tensor: Tensor): { index: number; view: View } {
    return scope(() => {
      const plain = tensor.detach().resolveConj().resolveNeg();
      let index = this.indices.get(plain.storageId);
      if (index === undefined) {
        index = this.all.push(this.steady(lastingBytesOf(plain)).keep()) - 1;
        this.indices.set(plain.storageId, index);
      }
      return { index, view: viewOf(plain) };
    });
  }

  dispose(): void {
    for (const bytes of this.all) bytes.dispose();
  }
}

/** The contents of the one-dimensional uint8 tensor `bytes`, in pieces. */
export function* chunksOf(bytes: Tensor): Generator<Uint8Array> {
  const length = bytes.numel();
  for (let done = 0; done < length; done += CHUNK_BYTES) {
    yield scope(() => bytes.narrow(0, done, Math.min(CHUNK_BYTES, length - done)).toBytes());
  }
}

/** Fills the one-dimensional uint8 tensor `bytes` from `chunks`. */
export async function fill(bytes: Tensor, chunks: AsyncIterable<Uint8Array>): Promise<void> {
  let done = 0;
  for await (const chunk of chunks) {
    scope(() => void bytes.narrow(0, done, chunk.length).copyFromBytes_(chunk));
    done += chunk.length;
  }
}

/** Checks the option `mapLocation` of `call`, and gives it as a function. */
export function checkMapLocation(
  call: string,
  mapLocation: MapLocation | null | undefined,
): (saved: Device) => Device {
  if (mapLocation == null) return (saved) => saved;
  if (typeof mapLocation === 'string') return () => mapLocation;
  if (typeof mapLocation === 'function') return mapLocation;
  if (isPlainObject(mapLocation))
    return (saved) => (Object.hasOwn(mapLocation, saved) && mapLocation[saved]) || saved;
  throw new TypeError(
    `${call}: mapLocation must be a device, an object of devices or a function, received ${describe(mapLocation)}.`,
  );
}

/** A new storage of `length` bytes, as a uint8 tensor. `remedy` is the option that avoids `device`. */
export function allocate(length: number, device: Device, remedy = "{ mapLocation: 'cpu' }"): Tensor {
  try {
    return empty([length], { dtype: 'uint8', device });
  } catch (error) {
    if (backendOf(device).isHost) throw error;
    const reason = messageOf(error).split('\n')[0];
    throw new Error(`a tensor cannot be put on ${describe(device)} here. Pass ${remedy}. ${reason}`, {
      cause: error,
    });
  }
}

/** Whether `value` can be a size, a stride or an offset. */
export function isCount(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}

/** A new leaf tensor that reads the storage `bytes` as `view` says. A view that leaves it is refused. */
export function tensorOver(bytes: Tensor, { dtype, shape, stride, offset }: View): Tensor {
  if (
    shape.length > MAX_DIMENSIONS ||
    shape.length !== stride.length ||
    ![...shape, ...stride, offset].every(isCount)
  ) {
    throw corrupt(`a tensor has the shape ${describe(shape)} and the strides ${describe(stride)}`);
  }
  const capacity = Math.floor(bytes.numel() / dtypeSize(dtype));
  const last = shape.reduce((sum, size, dim) => sum + (size - 1) * stride[dim], offset);
  if ((!shape.includes(0) && last >= capacity) || !isCountable(shape)) {
    throw corrupt(`a tensor of shape ${describe(shape)} does not fit its storage of ${capacity} elements`);
  }
  return scope(() =>
    bytes
      .narrow(0, 0, capacity * dtypeSize(dtype))
      .view(dtype)
      .asStrided(shape, stride, offset)
      .detach(),
  );
}
