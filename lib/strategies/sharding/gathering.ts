// Whole tensors for checkpoints. Only rank 0 ever holds them: the others get placeholders of the same shape.
import { isPlainObject } from '../../common/values';
import type { Module } from '../../nn';
import { full, mapTensors, type DType, type Tensor } from '../../tensor';
import { dropMappedPages } from '../../tensor/paging';
import { noGradScope } from './slot';
import type { Transport } from './transport';

/** Makes the uninitialised tensor that a gather fills. */
export type Allocate = (shape: number[], dtype: DType) => Tensor;

/** A tensor of this shape that takes no memory. It is NaN where it can be, so that a use of it shows. */
export function placeholder(shape: number[], dtype: DType): Tensor {
  return noGradScope(() => full([], dtype.includes('float') ? NaN : 0, { dtype }).expand(shape));
}

/** Whether `tensor` has several elements and the memory of one, as a {@link placeholder} does. */
export function isPlaceholder(tensor: Tensor): boolean {
  return tensor.numel() > 1 && tensor.stride().every((stride, dim) => stride === 0 || tensor.size(dim) === 1);
}

/** Only rank 0 gets a checkpoint's larger tensors. The smaller ones go to every rank, because hooks may read them. */
const MAX_SHARED_ELEMENTS = 1024;

/** Saved state as the other ranks get it from rank 0: with placeholders for the tensors of which they will get a part. */
export function hollow<T>(state: T): T {
  return mapTensors(state, (tensor) =>
    tensor.numel() > MAX_SHARED_ELEMENTS ? placeholder(tensor.shape, tensor.dtype) : tensor,
  );
}

/** {@link hollow} for a state dict of `module`, whose buffers stay. */
export function hollowParameters(weights: unknown, module: Module): unknown {
  if (!isPlainObject(weights)) return weights;
  const names = new Set(module.namedParameters({ removeDuplicate: false }).map(([name]) => name));
  return Object.fromEntries(
    Object.entries(weights).map(([key, value]) => [key, names.has(key) ? hollow(value) : value]),
  );
}

/** The tensor of `shape` that every rank's `shard` is a part of: on rank 0, or with `everywhere` on all. */
export function gatherWhole(
  transport: Transport,
  shard: Tensor,
  shape: number[],
  allocate: Allocate,
  everywhere = false,
): Tensor {
  return noGradScope(() => {
    const { dtype } = shard;
    const whole = (everywhere || transport.rank === 0 ? allocate : placeholder)(shape, dtype);
    const items = [{ numel: whole.numel(), dtype }];
    const [from, into] = [() => shard, () => whole];
    if (everywhere) transport.gatherNow(items, from, into);
    else transport.collect(items, from, into);
    for (const tensor of [shard, whole]) dropMappedPages(tensor);
    return whole;
  });
}

/** This rank's part, on the CPU, of the `whole` that rank 0 has. */
export function scatterWhole(transport: Transport, whole: Tensor): Tensor {
  return noGradScope(() => {
    const [numel, dtype] = [whole.numel(), whole.dtype];
    const shard = whole.newEmpty([transport.shardLength(numel)], { device: 'cpu' });
    const source = transport.rank === 0 ? whole.contiguous() : whole;
    transport.scatter(
      [{ numel, dtype }],
      () => source,
      () => shard,
    );
    return shard;
  });
}
