// Cases for the rules that create, move, index, order and reduce elements, and for views.
import { F, torch, type Tensor } from 'fulmen';
import { range } from '../../../support/data';
import type { Cases } from '../fixtures/compare';
import type { Draw } from '../fixtures/draw';
import { each } from './elementwise';

const { aten } = torch.ops;
const sizeOf = (x: Tensor, dim: number): number => x.shape.at(dim) ?? 1;

/** A view that a few random steps lead to. */
function viewOf(d: Draw, x: Tensor): Tensor {
  return range(d.int(1, 3)).reduce((view) => {
    if (view.dim() === 0) return view.unsqueeze(0);
    const dim = d.dim(view);
    const start = d.int(0, sizeOf(view, dim) - 1);
    return d.pick(
      () => view.transpose(dim, d.dim(view)),
      () => view.select(dim, start),
      () => aten.slice(view, dim, start, d.int(start + 1, 6), d.int(1, 3)),
      () => (view.dim() > 1 ? view.diagonal(d.int(-1, 0) * Math.min(view.size(0) - 1, 1)) : view),
      () => (view.isContiguous() ? view.view([-1]) : view),
    )();
  }, x);
}

/** Six cases of one kind. */
const several = (name: string, one: Cases[string]): Cases =>
  Object.fromEntries(range(6).map((i) => [`${name} ${i}`, one]));

export const views: Cases = {
  ...several('read', (d) => viewOf(d, d.floats(d.ints(3, 2, 5))).neg()),
  ...several('write', (d) => viewOf(d, d.data(d.ints(3, 2, 5))).add_(1)),
  ...several('write with a gradient', (d) => {
    const whole = d.floats(d.ints(3, 2, 4)).clone();
    viewOf(d, whole).mul_(d.floats([]));
    return whole;
  }),
  split: (d) =>
    d
      .floats([2, 3, 6])
      .split(2, -1)
      .map((part) => part.sin()),
  expanded: (d) =>
    d
      .floats([3, 1])
      .expand([2, 3, 4])
      .mul(d.floats([4])),
  overlapping: (d) => d.floats([2, 7, 3]).unfold(1, d.int(2, 4), d.int(1, 2)).sin(),
  writeOverlapping: (d) => d.data([8]).unfold(0, 3, 2).narrow(0, 0, 2).fill_(1),
  writeExpanded: (d) => d.data([3, 1]).expand([3, 4]).fill_(d.real()),
  writeSeenByOthers(d) {
    const x = d.data([4, 4]);
    const [row, column] = [x.select(0, 1), x.select(1, 2)];
    const before = row.neg();
    column.mul_(3);
    return [before, row.neg()];
  },
  piecemeal(d) {
    const whole = torch.empty([2, 5], { dtype: d.dtype });
    whole.narrow(1, 0, 2).copy_(d.data([2, 2]));
    whole.narrow(1, 2, 3).copy_(d.data([3]));
    return whole;
  },
  channelsLast: (d) => d.floats([2, 3, 2, 4]).contiguous({ memoryFormat: 'channels_last' }).sin(),
  nothing: (d) => [
    d.floats([3, 2]).narrow(0, 1, 0).sin().sum(0),
    torch.cat([d.floats([2]), torch.zeros([0], { dtype: d.dtype })]),
  ],
};

export const movement: Cases = {
  ...each('zeros ones', (op) => (d) => op(d.shape(0), { dtype: d.dtype })),
  ...each('zeros_like ones_like zero_ clone', (op) => (d) => op(d.data())),
  ...each('new_zeros new_ones', (op) => (d) => op(d.data(), d.shape())),
  ...each('full_like fill_', (op) => (d) => op(d.pick(d.data(), d.integers(), d.mask()), d.real())),
  full: (d) => [
    aten.full(d.shape(), d.real()),
    d.data().newFull(d.shape(), -Infinity),
    aten.scalar_tensor(d.real()),
  ],
  literals: (d) =>
    [1e21, -1e-7, 1.5e300, 5e-324, -3, -0].map((value) =>
      aten.full([1], torch.float(value), { dtype: 'float64' }).reciprocal().mul(d.real()),
    ),
  fillWithTensor: (d) => d.floats().clone().fill_(d.floats([])),
  conversion: (d) => [
    d.data().long(),
    d.integers().to('uint8'),
    d.data().bool(),
    d.mask().to(d.dtype),
    d.floats().half(),
    d.floats().double(),
  ],
  copy: (d) => d.data([2, 3]).copy_(d.integers(d.within([2, 3]))),
  arange: (d) => [
    torch.arange(d.int(1, 5)),
    torch.arange(d.int(5, 9), 0, -2),
    torch.arange(d.real(), 3, 0.75, { dtype: d.dtype }),
  ],
  linspace: (d) => torch.linspace(d.real(), d.real(), d.int(1, 6), { dtype: d.dtype }),
  eye: (d) => torch.eye(d.int(1, 4), d.int(1, 4)),
  cat(d) {
    const [shape, dim] = [d.shape(2), d.int(-2, 1)];
    return torch.cat([d.floats(shape), d.integers(shape.with(dim, 2)), d.floats(shape.with(dim, 1))], dim);
  },
  stack: (d) => torch.stack([d.floats([2, 3]), d.floats([2, 3])], d.int(-3, 2)),
  flip(d) {
    const x = d.floats();
    return x.flip(d.dims(x));
  },
  rollOfNothing: (d) => d.data([0, 2]).roll([1], [3]),
  roll: (d) => [d.floats().roll([d.int(-7, 7)]), d.floats([3, 4]).roll(d.ints(2, -5, 5), [-1, 0])],
  repeat: (d) => d.floats(d.shape(0, 2)).repeat(d.ints(3, 1, 3)),
  ...each('tril triu', (op) => (d) => op(d.floats(d.shape(2)), d.int(-2, 2))),
  constantPadding: (d) => F.pad(d.floats([2, 3, 4]), d.ints(d.pick(2, 4), -1, 2), 'constant', d.real()),
  ...Object.fromEntries(
    ['reflect', 'replicate', 'circular'].flatMap((mode) =>
      [1, 2, 3].map((rank) => [
        `${mode} ${rank}`,
        (d: Draw) => F.pad(d.floats([2, 1, ...d.ints(rank, 3, 4)]), d.ints(2 * rank, 0, 2), mode),
      ]),
    ),
  ),
  diag_embed: (d) => d.floats([2, 3]).diagEmbed(d.int(-2, 2), d.pick(0, -1), 1),
  diag: (d) => d.floats([3, 4]).diag(d.int(-2, 2)),
  diagonal: (d) => d.floats([3, 2, 4]).diagonal(d.int(-2, 2), 2, 0),
  slice: (d) => aten.slice(d.floats([2, 6]), -1, d.int(-8, 2), d.int(5, 8), d.int(1, 3)),
  select: (d) => d.floats([3, 4]).select(d.int(-2, 1), d.int(-3, 2)),
};

/** A tensor, an axis, and an index for `gather` or `scatter` that names no element twice. */
function scattering(d: Draw): [Tensor, number, Tensor] {
  const x = d.floats();
  const dim = d.dim(x);
  return [
    x,
    dim,
    d.given(() =>
      torch
        .rand(x.shape)
        .argsort(dim)
        .narrow(dim, 0, Math.ceil(sizeOf(x, dim) / 2)),
    ),
  ];
}

/** An index with tensors for some axes of `[3, 4, 3, 4]`, whose elements may repeat. */
function advanced(d: Draw): (Tensor | null)[] {
  const [shape, certain] = [d.shape(1, 2), d.int(0, 3)];
  return range(4).map((axis) => (axis === certain || d.flag() ? d.integers(d.within(shape), -3, 2) : null));
}

export const indexing: Cases = {
  embedding: (d) =>
    aten.embedding(
      d.floats([5, 3]),
      d.integers(d.shape(0), 0, 4, d.pick('int64', 'int32')),
      d.int(-1, 4),
      d.flag(),
    ),
  bags: (d) =>
    [0, 0, 1, 1].map((mode, i) => {
      const [table, hasLast] = [i > 0 ? d.floats([5, 3]) : d.data([5, 3]), d.flag()];
      const starts = [0, d.int(0, 3), d.int(3, 5), ...(hasLast ? [6] : [])];
      const offsets = d.given(() => torch.tensor(starts, { dtype: 'int64' }));
      const shares = mode === 0 ? d.maybe(() => d.data([6])) : null;
      return aten.embedding_bag<Tensor[]>(
        table,
        d.integers([6], 0, 4),
        offsets,
        false,
        mode,
        false,
        shares,
        hasLast,
        d.pick(null, 1),
      )[0];
    }),
  one_hot: (d) => torch.inferenceMode(() => F.oneHot(d.integers(d.shape(), 0, 3), 4)),
  ...several('index', (d) => aten.index(d.floats([3, 4, 3, 4]), advanced(d))),
  index_put: (d) =>
    aten.index_put(
      d.floats([3, 4]),
      [null, d.given(() => torch.randperm(4).narrow(0, 0, 2))],
      d.floats(d.within([3, 2])),
    ),
  putByMask: (d) => [
    d.data([3, 4]).set([d.mask([3, 4])], d.real()),
    aten.index_put(d.data([2, 3, 4]), [d.mask([2, 3])], d.data([4]), d.flag()),
    aten.index_put(d.data([2, 3]), [null, d.mask([3])], d.data([]), d.flag()),
  ],
  index_select(d) {
    const x = d.floats(d.shape(1));
    const dim = d.dim(x);
    return x.indexSelect(dim, d.integers(d.pick([], [4]), 0, sizeOf(x, dim) - 1));
  },
  index_add: (d) =>
    d.floats([2, 3, 4]).indexAdd(1, d.integers([5], 0, 2), d.floats([2, 5, 4]), { alpha: d.real() }),
  index_copy: (d) =>
    d.floats([2, 4]).indexCopy(
      -1,
      d.given(() => torch.randperm(4).narrow(0, 0, 3)),
      d.floats([2, 3]),
    ),
  index_fill: (d) => d.floats([3, 4]).indexFill(d.int(-2, 1), d.integers([2], -3, 2), d.real()),
  take: (d) => d.floats([3, 4]).take(d.integers(d.shape(0), -12, 11)),
  gather: (d) => d.floats([3, 4, 3]).gather(d.int(-3, 2), d.integers(d.ints(3, 1, 3), 0, 2)),
  scatter(d) {
    const [x, dim, index] = scattering(d);
    return [x.scatter(dim, index, d.floats(index.shape)), x.scatter(dim, index, d.real())];
  },
  scatterOfNothing: (d) => d.data([3, 4]).scatterAdd(1, d.integers([0]), d.data([0])),
  scatterOfPart: (d) => d.data([3, 4]).scatterAdd(1, d.integers([2, 3], 0, 3), d.data([4, 5])),
  scatterOfNumber: (d) =>
    aten.scatter(d.data([3, 4]), 1, d.integers([2, 3], 0, 3), d.real(), {
      reduce: d.pick('add', 'multiply'),
    }),
  scatter_add: (d) => d.floats([3, 4]).scatterAdd(0, d.integers([5, 4], 0, 2), d.floats([5, 4])),
  scatter_reduce: (d) =>
    ['sum', 'prod', 'mean', 'amax', 'amin'].map((how) =>
      d
        .data([4, 2])
        .scatterReduce(0, d.integers([4, 2], 0, 3), d.data([4, 2]), how, { includeSelf: d.flag() }),
    ),
};

/** Floats with ties, and perhaps NaN. */
const tied = (d: Draw, shape = d.shape(0)): Tensor =>
  d.leaf(d.among([-1, 0, 0, 1, 2, 2, -Infinity, d.pick(NaN, 1)], shape));

const distinct = (d: Draw): Tensor => d.leaf(d.given(() => torch.randperm(20).view([4, 5]).to(d.dtype)));

export const reductions: Cases = {
  ...each('sum mean nansum amax amin logsumexp', (op) => (d) => {
    const x = d.floats();
    return op(x, d.dims(x), d.flag());
  }),
  whole: (d) => [
    d.floats().sum(),
    d.floats([]).mean(),
    d.floats().max(),
    d.floats().min(),
    d.data([2, 2]).prod(),
  ],
  ofIntegers: (d) => [
    d.mask().sum(),
    d.integers([9], 90, 120, 'int8').sum(),
    d.integers().amax([0]),
    d.integers().mean({ dtype: d.dtype }),
  ],
  prod: (d) => d.data([3, 2]).prod(d.int(-2, 1), d.flag()),
  ...each('_is_any_true _is_all_true', (op) => (d) => [op(d.mask([1])), op(d.mask([2, 2]))]),
  aminmax: (d) => [...aten.aminmax<Tensor[]>(d.data(), { dim: d.pick(0, null) })],
  ...each('any all count_nonzero', (op) => (d) => [
    op(d.mask()),
    op(d.among([0, 0.5], [3, 2, 2]), d.pick([0], [-1, 0], [])),
  ]),
  ...each('var std var_mean std_mean', (op) => (d) => {
    const x = d.floats(d.ints(2, 3, 5));
    const result = op<Tensor | Tensor[]>(x, d.dims(x), {
      correction: d.pick(0, 1, 1.5, null),
      keepdim: d.flag(),
    });
    return Array.isArray(result) ? [...result] : result;
  }),
  vectorNorm: (d) =>
    [0, 1, 2, 3, Infinity, -Infinity].map((order) =>
      torch.linalg.vectorNorm(d.floats([3, 4]), order, d.pick([0], [1], null)),
    ),
  norm: (d) => [aten.norm.Scalar(d.floats()), aten.norm.ScalarOpt_dim(d.floats(), 1, [0], d.flag())],
  dist: (d) => d.floats([2, 3]).dist(d.floats([3]), d.pick(1, 2)),
  cumsum(d) {
    const x = d.floats(d.shape(0));
    return [x.cumsum(d.dim(x)), d.mask().cumsum(0)];
  },
  cumprod: (d) => d.data([3, 4]).cumprod(d.int(-2, 1)),
  trace: (d) => d.data(d.shape(2, 2), -2, 2, 'float32').trace(),
  ...each('max min', (op) => (d) => {
    const x = tied(d);
    return [...op<Tensor[]>(x, d.dim(x), d.flag())];
  }),
  ...each('argmax argmin', (op) => (d) => [
    op(tied(d)),
    op(tied(d, [4, 5]), d.int(-2, 1), d.flag()),
    op(d.integers()),
  ]),
  sort(d) {
    const x = tied(d);
    return [...aten.sort.stable<Tensor[]>(x, { stable: true, dim: d.dim(x), descending: d.flag() })];
  },
  topk: (d) => [...aten.topk<Tensor[]>(distinct(d), d.int(1, 4), d.int(-2, 1), d.flag())],
  kthvalue: (d) => [...aten.kthvalue<Tensor[]>(distinct(d), d.int(1, 4), d.int(-2, 1), d.flag())],
  median: (d) => [tied(d).detach().median(), ...aten.median<Tensor[]>(distinct(d), d.int(-2, 1), d.flag())],
  bucketize: (d) =>
    torch.bucketize(
      d.integers([2, 5]).contiguous(),
      d.given(() => torch.tensor([-4, -0.5, 0, 3])),
      { right: d.flag() },
    ),
  searchsorted: (d) =>
    torch.searchsorted(
      d.given(() => torch.arange(8).view([2, 4])),
      d.integers([2, 5]).contiguous(),
      { side: d.pick('left', 'right') },
    ),
};
