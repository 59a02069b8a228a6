// Broadcasting, grids and index arithmetic: functions of several tensors or shapes.
import { bindArguments, checkChoice, required, type Arguments } from '../../common/arguments';
import { describe, isArray, isPlainObject } from '../../common/values';
import { checkTensor } from '../check-tensor';
import * as kernels from '../generated/kernels';
import { scope } from '../memory';
import type { Tensor } from '../tensor';

/** Tensors given one by one, or as one array. */
export type Tensors = readonly Tensor[] | [tensors: readonly Tensor[]];

/** The tensors of either form. */
export function listOf(tensors: Tensors): readonly Tensor[] {
  return (tensors.length === 1 && isArray(tensors[0]) ? tensors[0] : tensors) as readonly Tensor[];
}

/** Adds dimensions of size 1 to one tensor, or to each of several, until it has enough. */
export interface AtLeast {
  (tensor: Tensor): Tensor;
  (...tensors: Tensors): Tensor[];
}

function atLeast(kernel: (tensors: readonly Tensor[]) => Tensor[]): AtLeast {
  return ((...tensors: Tensors) => {
    const results = kernel(listOf(tensors));
    return tensors.length === 1 && !isArray(tensors[0]) ? results[0] : results;
  }) as AtLeast;
}

/** Views with at least one dimension. */
export const atleast1d = atLeast(kernels.atleast1d);
/** Views with at least two dimensions: a vector becomes a row. */
export const atleast2d = atLeast(kernels.atleast2d);
/** Views with at least three dimensions: `[N]` becomes `[1, N, 1]`, and `[M, N]` becomes `[M, N, 1]`. */
export const atleast3d = atLeast(kernels.atleast3d);

/** Views of `tensors` that all have the shape they broadcast to. */
export function broadcastTensors(...tensors: Tensors): Tensor[] {
  return kernels.broadcastTensors(listOf(tensors));
}

function checkShape(call: string, shape: number | readonly number[]): readonly number[] {
  const sizes = isArray(shape) ? shape : [shape];
  if (sizes.every((size) => Number.isSafeInteger(size) && size >= 0)) return sizes;
  throw new TypeError(`${call}: a shape is made of whole numbers from 0 up, received ${describe(shape)}.`);
}

/** The shape that tensors of `shapes` broadcast to. */
export function broadcastShapes(...shapes: (number | readonly number[])[]): number[] {
  const reversed: number[] = [];
  for (const shape of shapes) {
    checkShape('torch.broadcastShapes', shape)
      .toReversed()
      .forEach((size, d) => {
        if ((reversed[d] ?? 1) === 1) reversed[d] = size;
        else if (size !== 1 && size !== reversed[d]) {
          throw new RangeError(
            `torch.broadcastShapes: ${describe(shapes)} do not broadcast. Counted from the end, sizes must be equal or 1.`,
          );
        }
      });
  }
  return reversed.reverse();
}

/** Views of `tensor` along `dim`: pieces of one size, the last of them shorter, or of the sizes listed. */
export function split(
  tensor: Tensor,
  ...args: Arguments<
    { splitSizeOrSections: number | readonly number[]; dim?: number },
    ['splitSizeOrSections', 'dim']
  >
): Tensor[] {
  checkTensor('torch.split', 'tensor', tensor);
  const { splitSizeOrSections, dim } = bindArguments('torch.split', args, {
    splitSizeOrSections: required,
    dim: 0,
  });
  return tensor.split(splitSizeOrSections, dim);
}

/** A matrix with `tensors` along its diagonal, and zeros elsewhere. */
export function blockDiag(...tensors: Tensors): Tensor {
  return kernels.blockDiag(listOf(tensors));
}

/** One row for each way to pick an element from every vector. */
export function cartesianProd(...tensors: Tensors): Tensor {
  return kernels.cartesianProd(listOf(tensors));
}

/** Options of {@link meshgrid}. */
export interface MeshgridOptions {
  /** 'xy' swaps the first two dimensions, as plots expect. Default 'ij'. */
  indexing?: 'ij' | 'xy' | null;
}

/** For each vector, a grid in which it varies along its own dimension. */
export function meshgrid(
  ...args: Tensors | [...Tensor[], MeshgridOptions] | [readonly Tensor[], MeshgridOptions]
): Tensor[] {
  const count = args.length - Number(isPlainObject(args.at(-1)));
  const { indexing } = bindArguments<MeshgridOptions>('torch.meshgrid', args.slice(count), {
    indexing: null,
  });
  const order = checkChoice('torch.meshgrid', 'indexing', indexing ?? 'ij', ['ij', 'xy']);
  return kernels.meshgrid(listOf(args.slice(0, count) as Tensors), { indexing: order });
}

/** The coordinates, one tensor for each dimension of `shape`, of the flat positions `indices`. */
export function unravelIndex(
  indices: Tensor,
  ...args: Arguments<{ shape: number | readonly number[] }, ['shape']>
): Tensor[] {
  const call = 'torch.unravelIndex';
  checkTensor(call, 'indices', indices);
  const sizes = checkShape(call, bindArguments(call, args, { shape: required }).shape);
  if (!indices.dtype.includes('int'))
    throw new TypeError(`${call}: 'indices' must be integers, received ${indices.dtype}.`);
  if (sizes.includes(0) && indices.numel() > 0)
    throw new RangeError(`${call}: the shape ${describe(sizes)} has no positions.`);
  return scope(() => {
    let rest = indices.long();
    const coordinates = sizes.toReversed().map((size) => {
      const coordinate = rest.remainder(size);
      rest = rest.floorDivide(size);
      return coordinate;
    });
    return coordinates.reverse();
  });
}
