// The partial inverse of max pooling: maxima return to their places, and all else is zero.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import { checkTensor, kernels, scope, type Tensor } from '../../tensor';
import { checkRank, perDimension, type Size } from './checks';

/** Options of the unpoolings: the window is the one that pooled. */
export interface MaxUnpoolOptions {
  /** What the pooling returned with `returnIndices`. */
  indices: Tensor;
  kernelSize: Size;
  /** Default `kernelSize`. */
  stride?: Size | null;
  /** Default 0. */
  padding?: Size;
  /** The pooled input's shape, or its spatial part: several sizes pool to the same one. */
  outputSize?: readonly number[] | null;
}

type UnpoolArguments = Arguments<
  MaxUnpoolOptions,
  ['indices', 'kernelSize', 'stride', 'padding', 'outputSize']
>;

function bindUnpool(dimensions: number, input: Tensor, args: UnpoolArguments) {
  const call = `F.maxUnpool${dimensions}d`;
  checkRank(call, 'input', input, [dimensions + 1, dimensions + 2]);
  const options = bindArguments<MaxUnpoolOptions>(call, args, {
    indices: required,
    kernelSize: required,
    stride: null,
    padding: 0,
    outputSize: null,
  });
  checkTensor(call, 'indices', options.indices);
  const kernel = perDimension(call, 'kernelSize', options.kernelSize, dimensions);
  const stride = perDimension(call, 'stride', options.stride ?? kernel, dimensions);
  const padding = perDimension(call, 'padding', options.padding, dimensions);

  const natural = kernel.map((k, d) => (input.size(d - dimensions) - 1) * stride[d] + k - 2 * padding[d]);
  const wanted = options.outputSize ?? natural;
  const size = perDimension(
    call,
    'outputSize',
    wanted.length === dimensions + 2 ? wanted.slice(2) : wanted,
    dimensions,
  );
  if (size.some((length, d) => length < 0 || Math.abs(length - natural[d]) >= stride[d])) {
    throw new RangeError(
      `${call}: the output size ${describe(size)} must not be negative, and must be less than a stride ` +
        `${describe(stride)} away from ${describe(natural)}.`,
    );
  }
  return { indices: options.indices, size, stride, padding };
}

/** Undoes `maxPool1d`. */
export function maxUnpool1d(input: Tensor, ...args: UnpoolArguments): Tensor {
  const { indices, size } = bindUnpool(1, input, args);
  return scope(() =>
    kernels.maxUnpool2d(input.unsqueeze(-1), indices.unsqueeze(-1), [...size, 1]).squeeze(-1),
  );
}

/** Undoes `maxPool2d`. */
export function maxUnpool2d(input: Tensor, ...args: UnpoolArguments): Tensor {
  const { indices, size } = bindUnpool(2, input, args);
  return kernels.maxUnpool2d(input, indices, size);
}

/** Undoes `maxPool3d`. */
export function maxUnpool3d(input: Tensor, ...args: UnpoolArguments): Tensor {
  const { indices, size, stride, padding } = bindUnpool(3, input, args);
  return kernels.maxUnpool3d(input, indices, size, stride, padding);
}
