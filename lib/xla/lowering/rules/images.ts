// Operators that rearrange the pixels and channels of images.
import { product } from '../../../common/shapes';
import { accumulate, along, gather, replace, scatter, type Selection } from '../elements';
import { widen } from '../promotion';
import type { Rules } from '../rule';
import type { Shape } from '../shapes';
import type { Value } from '../value';
import { checked } from './indexing';

interface Arguments
  extends
    Record<'self' | 'indices', Value>,
    Record<'upscaleFactor' | 'downscaleFactor' | 'groups', number>,
    Record<'kernelSize' | 'dilation' | 'padding' | 'stride' | 'outputSize', number[]> {}

/** Reorders the axes that `x` has when its last ones are cut into `sizes`. All those before count as the first. */
function shuffle(x: Value, sizes: Shape, order: number[]): Value {
  return x.reshape([x.count / product(sizes), ...sizes]).permute(order);
}

/** The pixels of the patches in planes of the `padded` size, by their place in a patch and then by the patch. */
function patchesOf({ self, kernelSize, dilation, stride }: Arguments, padded: Shape): Selection {
  const counts = padded.map(
    (size, i) => Math.floor((size - dilation[i] * (kernelSize[i] - 1) - 1) / stride[i]) + 1,
  );
  const positions = (axis: number): Value => self.builder.iota([...kernelSize, ...counts], axis);
  return {
    axes: [1, 2],
    indices: [0, 1].map((i) =>
      positions(i)
        .mul(dilation[i])
        .add(positions(i + 2).mul(stride[i])),
    ),
  };
}

export const images: Rules<Arguments> = {
  pixel_shuffle: ({ self, upscaleFactor: factor }) =>
    shuffle(self, [factor, factor, ...self.shape.slice(-2)], [0, 3, 1, 4, 2]),
  pixel_unshuffle: ({ self, downscaleFactor: factor }) =>
    shuffle(
      self,
      self.shape.slice(-2).flatMap((size) => [size / factor, factor]),
      [0, 2, 4, 1, 3],
    ),
  channel_shuffle: ({ self, groups }) =>
    shuffle(self, [groups, self.shape[1] / groups, product(self.shape.slice(2))], [0, 2, 1, 3]),
  im2col(args) {
    const { self, padding } = args;
    const planes = shuffle(self, self.shape.slice(-2), [0, 1, 2]).pad([0, ...padding], [0, ...padding]);
    return gather(planes, patchesOf(args, planes.shape.slice(1))).permute([4, 0, 1, 2, 3]);
  },
  col2im(args, { builder, result }) {
    const { self, padding, outputSize } = args;
    const padded = outputSize.map((size, i) => size + 2 * padding[i]);
    const patches = patchesOf(args, padded);
    const pixels = shuffle(widen(self), patches.indices[0].shape, [1, 2, 3, 4, 0]);
    const zeros = builder.full(0, {
      dtype: pixels.dtype,
      shape: [product(result.shape.slice(0, -2)), ...padded],
    });
    const cut = [0, ...padding.map((size) => -size)];
    return scatter(zeros, patches, pixels, accumulate).pad(cut, cut);
  },
  max_unpool2d({ self, indices, outputSize }, call) {
    const planes = (x: Value): Value => shuffle(x, [x.countAlong([-2, -1])], [0, 1]);
    const size = product(outputSize);
    const places = checked(planes(indices), size, call, 'RuntimeError', 'Found an invalid max index: {}');
    const zeros = call.builder.full(0, { dtype: self.dtype, shape: [places.shape[0], size] });
    return scatter(zeros, along(1, places), planes(self), replace);
  },
};
