// Cases for the rules of products, convolutions, pooling, normalization, attention and losses.
import { F, torch, type Tensor } from 'fulmen';
import { range } from '../../../support/data';
import type { Case, Cases } from '../fixtures/compare';
import type { Draw } from '../fixtures/draw';
import { each } from './elementwise';

const { aten } = torch.ops;

/** A case for each of `ranks`. */
function ranked(name: string, ranks: number[], make: (d: Draw, rank: number) => ReturnType<Case>): Cases {
  return Object.fromEntries(
    ranks.map((rank, i) => [`${name} ${i} of rank ${rank}`, (d: Draw) => make(d, rank)]),
  );
}

const images = (d: Draw, rank: number, least: number, most: number, channels = d.int(1, 2)): Tensor =>
  d.floats([d.int(1, 2), channels, ...d.ints(rank, least, most)]);
const factors = (d: Draw): object => ({ beta: d.pick(1, 0, d.real()), alpha: d.pick(1, d.real()) });

export const products: Cases = {
  mm: (d) => d.floats([d.int(1, 4), 3]).mm(d.floats([3, d.int(1, 4)])),
  bmm: (d) => d.floats([2, d.int(1, 4), 3]).bmm(d.floats([2, 3, d.int(1, 4)])),
  mv: (d) => d.floats([d.int(1, 4), 3]).mv(d.floats([3])),
  dot: (d) => d.floats([4]).dot(d.floats([4])),
  addmm: (d) => aten.addmm(d.floats(d.within([2, 4])), d.floats([2, 3]), d.floats([3, 4]), factors(d)),
  baddbmm: (d) =>
    aten.baddbmm(d.floats(d.within([2, 2, 4])), d.floats([2, 2, 3]), d.floats([2, 3, 4]), factors(d)),
  addmv: (d) => aten.addmv(d.floats(d.within([2])), d.floats([2, 3]), d.floats([3]), factors(d)),
  unusedNaN: (d) => aten.addmm(d.among([NaN], [2]), d.data([2, 3]), d.data([3, 2]), { beta: 0 }),
  linear: (d) =>
    F.linear(
      d.floats([...d.shape(0), 3]),
      d.floats([4, 3]),
      d.maybe(() => d.floats([4])),
    ),
  ofIntegers: (d) => d.integers([2, 3]).matmul(d.integers([3, 2])),
  ...ranked('convolution', [1, 1, 2, 2, 2, 3], (d, rank) => {
    const [groups, inputs, outputs] = d.ints(3, 1, 3);
    const x = images(d, rank, 5, 7, groups * inputs);
    const [weight, bias] = [
      d.floats([groups * outputs, inputs, ...d.ints(rank, 1, 3)]),
      d.maybe(() => d.floats([groups * outputs])),
    ];
    const each = (low: number, high: number): number[] => d.ints(d.pick(1, rank), low, high);
    return aten[`conv${rank}d`](
      d.pick(x, x.detach()),
      weight,
      bias,
      each(1, 3),
      each(0, 3),
      each(1, 2),
      groups,
    );
  }),
  ...ranked('transposed convolution', [1, 2, 2, 3], (d, rank) => {
    const [groups, inputs, outputs] = d.ints(3, 1, 2);
    const x = images(d, rank, 3, 4, groups * inputs);
    const [weight, bias] = [
      d.floats([groups * inputs, outputs, ...d.ints(rank, 1, 3)]),
      d.maybe(() => d.floats([groups * outputs])),
    ];
    const stride = d.ints(rank, 1, 3);
    const extra = stride.map((size) => d.int(0, size - 1));
    return aten[`conv_transpose${rank}d`](
      x,
      weight,
      bias,
      stride,
      d.ints(rank, 0, 1),
      extra,
      groups,
      d.ints(rank, 1, 2),
    );
  }),
  lstm(d) {
    const [hasBiases, directions] = [d.flag(), d.int(1, 2)];
    const shapes = [[8, 3], [8, 2], ...(hasBiases ? [[8], [8]] : [])];
    const weights = range(directions).flatMap(() => shapes.map((shape) => d.floats(shape, -1, 1)));
    const state = [0, 1].map(() => d.floats([directions, 3, 2]));
    return [
      ...aten.lstm<Tensor[]>(
        d.floats([3, 3, 3]),
        state,
        weights,
        hasBiases,
        1,
        0,
        true,
        directions > 1,
        d.flag(),
      ),
    ];
  },
  samePadding: (d) => F.conv2d(images(d, 2, 4, 5, 2), d.floats([2, 2, 3, 3]), { padding: 'same' }),
};

function windowOf(d: Draw, rank: number): number[][] {
  const sizes = d.ints(rank, 1, 3);
  return [sizes, d.pick(d.ints(rank, 1, 3), []), sizes.map((size) => d.int(0, Math.floor(size / 2)))];
}

const RESAMPLINGS = {
  nearest: [1, 2, 3],
  'nearest-exact': [1, 2, 3],
  linear: [1],
  bilinear: [2, 2],
  trilinear: [3],
  bicubic: [2],
};

export const pooling: Cases = {
  ...ranked('max', [1, 2, 2, 3], (d, rank) => {
    const x = d.leaf(d.among([-1, 0, 1, 2, 3], [2, 2, ...d.ints(rank, 5, 7)]));
    return [
      ...aten[`max_pool${rank}d_with_indices`]<Tensor[]>(
        x,
        ...windowOf(d, rank),
        d.ints(rank, 1, 2),
        d.flag(),
      ),
    ];
  }),
  maxWithoutBatch: (d) => F.maxPool2d(d.floats([2, 5, 4]), 2),
  ...ranked('average', [2, 2, 2, 3], (d, rank) =>
    aten[`avg_pool${rank}d`](
      d.floats([2, 2, ...d.ints(rank, 3, 7)], -2, 2, rank === 3 ? 'float32' : d.dtype),
      ...windowOf(d, rank),
      d.flag(),
      d.flag(),
      d.pick(null, null, 3),
    ),
  ),
  ...ranked('adaptive max', [1, 2, 3], (d, rank) => [
    ...aten[`adaptive_max_pool${rank}d`]<Tensor[]>(images(d, rank, 2, 7), d.ints(rank, 1, 4)),
  ]),
  ...ranked('adaptive average', [1, 2, 3], (d, rank) =>
    aten[`adaptive_avg_pool${rank}d`](images(d, rank, 2, 7), d.ints(rank, 2, 4)),
  ),
  unpool(d) {
    const [values, indices] = aten.max_pool2d_with_indices<Tensor[]>(images(d, 2, 4, 4), [2]);
    return F.maxUnpool2d(values, indices, 2);
  },
  pixel_shuffle: (d) => F.pixelShuffle(images(d, 2, 1, 3, 8), 2),
  channel_shuffle: (d) => F.channelShuffle(images(d, d.int(1, 2), 1, 3, 6), d.int(2, 3)),
  im2col: (d) =>
    aten.im2col(images(d, 2, 5, 7), d.ints(2, 1, 3), d.ints(2, 1, 2), d.ints(2, 0, 2), d.ints(2, 1, 3)),
  globalAverage: (d) => F.adaptiveAvgPool2d(images(d, 2, 2, 4), 1),
  ...(Object.assign(
    {},
    ...Object.entries(RESAMPLINGS).map(([mode, ranks]) =>
      ranked(mode, ranks, (d, rank) =>
        F.interpolate(images(d, rank, 2, 5), {
          mode: mode as keyof typeof RESAMPLINGS,
          ...d.pick({ size: d.ints(rank, 1, 7) }, { scaleFactor: d.pick(0.5, 1.5, 2, 2.5) }),
          ...(!mode.startsWith('nearest') && { alignCorners: d.flag() }),
        }),
      ),
    ),
  ) as Cases),
};

const affine = (d: Draw, shape: number[]): (Tensor | null)[] => [
  d.maybe(() => d.floats(shape)),
  d.maybe(() => d.floats(shape)),
];

function attend(d: Draw, options: (queries: number, keys: number) => object, sharing = 1): Tensor {
  const [batch, heads, queries, keys] = [d.int(1, 2), d.int(1, 2), d.int(1, 5), d.int(1, 5)];
  const of = (count: number, length: number): Tensor =>
    d.floats([batch, length, count, 4]).contiguous().transpose(1, 2);
  const given = { scale: d.maybe(() => d.real(0.2, 1)), enableGqa: sharing > 1, ...options(queries, keys) };
  return F.scaledDotProductAttention(of(heads * sharing, queries), of(heads, keys), of(heads, keys), given);
}

export const normalization: Cases = {
  ...ranked('batch norm in training', [0, 1, 2], (d, rank) => {
    const running = d.flag() ? [d.data([3]), d.data([3], 0.5, 2)] : [null, null];
    return aten.batch_norm(
      d.floats([5, 3, ...d.ints(rank, 1, 3)]),
      ...affine(d, [3]),
      ...running,
      true,
      d.real(0, 1),
      1e-3,
      false,
    );
  }),
  'batch norm in evaluation': (d) =>
    aten.batch_norm(
      images(d, 2, 1, 3, 3),
      ...affine(d, [3]),
      d.data([3]),
      d.data([3], 0.5, 2),
      false,
      0.1,
      1e-3,
      false,
    ),
  instanceNorm: (d) => F.instanceNorm(images(d, 2, 3, 4, 2), d.data([2]), d.data([2], 0.5, 2), d.floats([2])),
  ...ranked('layer norm', [1, 2], (d, rank) => {
    const shape = d.ints(rank, 4, 6);
    return aten.layer_norm(d.floats([...d.shape(0, 2), ...shape]), shape, ...affine(d, shape), 1e-2);
  }),
  ...ranked('group norm', [1, 2], (d, rank) =>
    aten.group_norm(images(d, rank, 4, 5, 6), d.pick(1, 2, 3, 6), d.floats([6]), d.floats([6]), 1e-2),
  ),
  rmsNorm: (d) => F.rmsNorm(d.floats([2, 5]), [5], d.floats([5])),
  weightNorm: (d) => [
    aten._weight_norm(d.floats([3, 2, 4]), d.floats([3, 1, 1]), 0),
    aten._weight_norm(d.floats([3, 4]), d.floats([1, 4]), 1),
  ],
  attention: (d) => attend(d, () => ({})),
  causalAttention: (d) => attend(d, () => ({ isCausal: true })),
  maskedAttention: (d) => attend(d, (queries, keys) => ({ attnMask: d.mask([d.pick(1, queries), keys]) })),
  emptyAttention: (d) =>
    attend(d, (queries, keys) => ({ attnMask: d.mask([queries, 1]).expand([queries, keys]) })),
  biasedAttention: (d) => attend(d, (queries, keys) => ({ attnMask: d.data([1, 1, queries, keys]) })),
  learnedBias: (d) => attend(d, (queries, keys) => ({ attnMask: d.floats([queries, keys]) })),
  groupedAttention: (d) => attend(d, () => ({ isCausal: d.flag() }), 2),
};

const REDUCTIONS = ['none', 'mean', 'sum'] as const;

/** A case for each reduction, which gets libtorch's code for it. */
function reduced(name: string, make: (d: Draw, reduction: number) => Tensor): Cases {
  return Object.fromEntries(
    REDUCTIONS.map((reduction, code) => [`${name}, ${reduction}`, (d: Draw) => make(d, code)]),
  );
}

function classify(d: Draw, samples: number[], reduction: number): Tensor {
  const options = {
    weight: d.maybe(() => d.data([4], 0.5, 2)),
    ignoreIndex: d.pick(-100, 1),
    labelSmoothing: d.pick(0, 0.1),
  };
  // libtorch counts the weights of smoothed labels by `masked_select`, which `F.crossEntropy` avoids on XLA.
  if (options.weight && REDUCTIONS[reduction] === 'mean') options.labelSmoothing = 0;
  const target = d.among([0, 1, 2, 3, options.ignoreIndex], samples, 'int64');
  return aten.cross_entropy_loss(d.floats(samples.toSpliced(1, 0, 4)), target, { ...options, reduction });
}

export const losses: Cases = {
  ...reduced('one sample', (d, reduction) =>
    aten.nll_loss(
      d.floats([4]),
      d.integers([], 0, 3),
      d.maybe(() => d.data([4], 0.5, 2)),
      reduction,
    ),
  ),
  ...reduced('cross entropy', (d, reduction) => classify(d, [6], reduction)),
  ...reduced('cross entropy of images', (d, reduction) => classify(d, [2, ...d.shape(1, 3)], reduction)),
  probabilities: (d) => F.crossEntropy(d.floats([3, 4]), d.floats([3, 4], 0, 1), { labelSmoothing: 0.1 }),
  integerInput: (d) => aten.smooth_l1_loss(d.integers([2, 4]), d.data([2, 4]), 0, 0.5),
  allIgnored: (d) => F.crossEntropy(d.floats([3, 4]), d.among([-100], [3], 'int64')),
  ...reduced('mse', (d, reduction) => aten.mse_loss(d.floats([2, 3]), d.floats([2, 3]), reduction)),
  ...each(
    'smooth_l1_loss huber_loss',
    (op) => (d) => op(d.floats([2, 4]), d.floats([2, 4]), d.int(0, 2), d.real(0.5, 2)),
  ),
  ...each(
    'l1_loss soft_margin_loss',
    (op) => (d) => op(d.floats([2, 3]), d.among([-1, 1], [2, 3]), d.int(0, 2)),
  ),
  binary: (d) =>
    aten.binary_cross_entropy(
      d.floats([2, 3], 0.1, 0.9),
      d.floats([2, 3], 0, 1),
      d.maybe(() => d.data([3])),
      d.int(0, 2),
    ),
  binaryAtBounds: (d) => aten.binary_cross_entropy(d.among([0, 1], [6]), d.among([0, 1], [6]), null, 0),
  ...reduced('binary with logits', (d, reduction) =>
    aten.binary_cross_entropy_with_logits(
      d.floats([2, 3], -9, 9),
      d.data([2, 3], 0, 1),
      d.maybe(() => d.data([3])),
      d.maybe(() => d.data([3], 0.5, 2)),
      reduction,
    ),
  ),
  divergence: (d) =>
    aten.kl_div(d.floats([2, 3]), d.among([0, 0.25, 0.5], [2, 3]), 2, { logTarget: d.flag() }),
  cosine: (d) => F.cosineEmbeddingLoss(d.floats([3, 4]), d.floats([3, 4]), d.among([-1, 1], [3])),
  triplet: (d) => F.tripletMarginLoss(d.floats([3, 4]), d.floats([3, 4]), d.floats([3, 4])),
};
