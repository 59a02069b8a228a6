// Tensors whose elements may be elsewhere, for sharded training. `native/core/paging.cpp` is the other side.
import { dtypeCode, type Device, type DType } from './dtype';
import { scope } from './memory';
import { native as core, type Handle } from './native';
import { adopt, type Tensor } from './tensor';

/** Called before an operator gets a paged tensor that has no memory, with the `storageId` of each paged operand. */
export type FaultHandler = (storages: readonly Tensor['storageId'][]) => void;

interface PagingAddon {
  paged(shape: readonly number[], dtype: number, device: string, onFault: FaultHandler): Handle;
  setResident(tensor: Handle, resident: boolean): void;
  isPaged(tensor: Handle): boolean;
  wasWritten(tensor: Handle): boolean;
  returnMemoryPromptly(promptly: boolean): void;
  mapFile(descriptor: number, bytes: number): Handle;
  dropMappedPages(tensor: Handle): boolean;
}

const native = core as unknown as PagingAddon;

/** A tensor with no memory. Its shape and dtype can be read, and any operator on it or on a view calls `onFault`. */
export function paged(shape: readonly number[], dtype: DType, device: Device, onFault: FaultHandler): Tensor {
  return adopt(native.paged(shape, dtypeCode('paged', dtype), device, onFault));
}

/** Gives a paged tensor and its views uninitialised memory, or takes it away. */
export function setResident(tensor: Tensor, resident: boolean): void {
  native.setResident(tensor.handle, resident);
}

/** The bytes of the storage of `tensor`, to be read later. Those of a paged one are a copy, as they may leave meanwhile. */
export function lastingBytesOf(tensor: Tensor): Tensor {
  return native.isPaged(tensor.handle)
    ? scope(() => tensor.detach().storageBytes().clone())
    : tensor.storageBytes();
}

/** Whether an operator has changed a paged tensor since it became resident. Writes to `storageBytes()` do not count. */
export function wasWritten(tensor: Tensor): boolean {
  return native.wasWritten(tensor.handle);
}

/** Whether the process gives the host memory of large tensors back to the system as soon as they are freed. */
export function returnMemoryPromptly(promptly: boolean): void {
  native.returnMemoryPromptly(promptly);
}

/** Reserves `bytes` in an open file, and gives a uint8 tensor that lives there. The file may then be closed. */
export function mapFile(descriptor: number, bytes: number): Tensor {
  return adopt(native.mapFile(descriptor, bytes));
}

/** If `tensor` lives in a file, takes its pages out of this process until their next use, and gives true. */
export function dropMappedPages(tensor: Tensor): boolean {
  return native.dropMappedPages(tensor.handle);
}
