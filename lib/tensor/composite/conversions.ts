// Tensors from whatever may already be one, and from raw memory.
import { types } from 'node:util';
import { bindArguments, checkChoice, required, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import { checkTensor } from '../check-tensor';
import { fromBytes, tensor, type TensorData, type TensorOptions } from '../creation';
import { dtypes, dtypeSize, type DType } from '../dtype';
import { scope } from '../memory';
import { Tensor } from '../tensor';
import { bytesOf } from '../typed-arrays';

/** Whether `value` is a tensor. */
export function isTensor(value: unknown): value is Tensor {
  return value instanceof Tensor;
}

/** The number of elements of `input`. */
export function numel(input: Tensor): number {
  checkTensor('torch.numel', 'input', input);
  return input.numel();
}

/** The index of the GPU that holds `input`, or -1. */
export function getDevice(input: Tensor): number {
  checkTensor('torch.getDevice', 'input', input);
  return input.getDevice();
}

type Placement = Pick<TensorOptions, 'dtype' | 'device'>;

/** Like `torch.tensor`, but a tensor keeps its history, and shares its elements if nothing must change. */
export function asTensor(data: TensorData, ...args: Arguments<Placement, ['dtype', 'device']>): Tensor {
  const { dtype, device } = bindArguments<Placement>('torch.asTensor', args, { dtype: null, device: null });
  if (!isTensor(data)) return tensor(data, { dtype, device });
  return data.to({ dtype: dtype ?? undefined, device: device ?? undefined });
}

/** Options of {@link asarray}. */
export interface AsarrayOptions extends Placement {
  /** `true` always copies, and `false` refuses to. */
  copy?: boolean | null;
  /** By default, whether `data` does. */
  requiresGrad?: boolean | null;
}

/** {@link asTensor} with a say over copying. */
export function asarray(data: TensorData, options: AsarrayOptions = {}): Tensor {
  const { copy, requiresGrad, ...placement } = bindArguments<AsarrayOptions>('torch.asarray', [options], {
    dtype: null,
    device: null,
    copy: null,
    requiresGrad: null,
  });
  return scope(() => {
    const converted = asTensor(data, placement);
    const shared = isTensor(data) && converted.dtype === data.dtype && converted.device === data.device;
    if (copy === false && !shared)
      throw new TypeError(`torch.asarray: ${describe(data)} must be copied, but 'copy' is false.`);
    const result = copy && shared ? converted.clone() : converted;
    if (requiresGrad === null || requiresGrad === result.requiresGrad) return result;
    return result.detach().requiresGrad_(requiresGrad);
  });
}

/** Options of {@link frombuffer}. */
export interface FrombufferOptions {
  dtype: DType;
  /** The number of elements. Default -1, for all that follow `offset`. */
  count?: number;
  /** The bytes to skip. Default 0. */
  offset?: number;
  requiresGrad?: boolean;
}

/** A vector with a copy of the bytes of `buffer` as its elements. */
export function frombuffer(buffer: ArrayBufferLike | ArrayBufferView, options: FrombufferOptions): Tensor {
  const call = 'torch.frombuffer';
  const { dtype, count, offset, requiresGrad } = bindArguments<FrombufferOptions>(call, [options], {
    dtype: required,
    count: -1,
    offset: 0,
    requiresGrad: false,
  });
  const view = types.isAnyArrayBuffer(buffer) ? new Uint8Array(buffer) : buffer;
  if (!ArrayBuffer.isView(view))
    throw new TypeError(`${call}: expected a buffer or typed array, received ${describe(buffer)}.`);
  const size = dtypeSize(checkChoice(call, 'dtype', dtype, dtypes));
  const length = count < 0 ? (view.byteLength - offset) / size : count;
  const end = offset + length * size;
  if (![offset, length].every((value) => Number.isInteger(value) && value >= 0) || end > view.byteLength) {
    throw new RangeError(
      `${call}: ${view.byteLength} bytes do not hold ${count < 0 ? 'whole' : count} ${dtype} elements from offset ${offset}.`,
    );
  }
  return fromBytes(bytesOf(view).subarray(offset, end), dtype, [length]).requiresGrad_(requiresGrad);
}
