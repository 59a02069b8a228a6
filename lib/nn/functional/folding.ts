// Cutting images into sliding blocks, and putting them together again.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { kernels, type Tensor } from '../../tensor';
import type { Size } from './checks';

/** Options of {@link unfold}. */
export interface UnfoldOptions {
  kernelSize: Size;
  /** The step between the elements of a block. Default 1. */
  dilation?: Size;
  /** Zeros added on both sides. Default 0. */
  padding?: Size;
  /** The step between blocks. Default 1. */
  stride?: Size;
}

/** Options of {@link fold}. */
export interface FoldOptions extends UnfoldOptions {
  /** The height and width of the result. */
  outputSize: Size;
}

const blockDefaults = { kernelSize: required, dilation: 1, padding: 0, stride: 1 };

/** The sliding blocks of `[N, C, H, W]` as columns: `[N, C · kH · kW, blocks]`. */
export function unfold(
  input: Tensor,
  ...args: Arguments<UnfoldOptions, ['kernelSize', 'dilation', 'padding', 'stride']>
): Tensor {
  const { kernelSize, dilation, padding, stride } = bindArguments<UnfoldOptions>(
    'F.unfold',
    args,
    blockDefaults,
  );
  return kernels.im2col(input, kernelSize, dilation, padding, stride);
}

/** Places the columns of {@link unfold} back in an image, and sums where they overlap. */
export function fold(
  input: Tensor,
  ...args: Arguments<FoldOptions, ['outputSize', 'kernelSize', 'dilation', 'padding', 'stride']>
): Tensor {
  const { outputSize, kernelSize, dilation, padding, stride } = bindArguments<FoldOptions>('F.fold', args, {
    outputSize: required,
    ...blockDefaults,
  });
  return kernels.col2im(input, outputSize, kernelSize, dilation, padding, stride);
}
