// Calls that libtorch would answer by ending the process, or never.
import { F, nn, torch } from 'fulmen';

const { ones } = torch;
const lowest = torch.tensor([-(2n ** 63n)]);
const trunc = { roundingMode: 'trunc' };
const adam = { lr: 1, beta1: 0.9, beta2: 0.9, weightDecay: 0, eps: 1, amsgrad: false, maximize: false };
const lstm = (weight: torch.Tensor) =>
  torch.lstm(
    ones(1, 2, 3),
    [ones(1, 2, 1), ones(1, 2, 1)],
    [weight, ones(4, 1)],
    false,
    1,
    0,
    true,
    false,
    false,
  );
const many = <T>(item: T): T[] => new Array<T>(100_000).fill(item);
const bags = (offsets: torch.Tensor) =>
  torch.ops.aten.embedding_bag(ones(2, 1), ones(2).long(), offsets.long());
const scores = ones(5, 1, 3);

test.each<[string, () => unknown, RegExp]>([
  ['the lowest int64 over -1', () => lowest.div(torch.tensor([-1n]), trunc), /does not fit/],
  [
    'the lowest int32 over -1',
    () => torch.tensor(new Int32Array([-(2 ** 31)])).div_(-1, trunc),
    /does not fit/,
  ],
  [
    'batch norm with short statistics',
    () => torch.nativeBatchNorm(ones(2, 9), null, null, ones(1), ones(1), true, 0.1, 0.1),
    /9 elements/,
  ],
  [
    'batch norm without statistics',
    () => torch.nativeBatchNorm(ones(2, 2), null, null, null, null, false, 0.1, 0.1),
    /Running statistics/,
  ],
  [
    'an LSTM without weights',
    () => torch.lstm(ones(2, 1, 3), [ones(1, 1, 2), ones(1, 1, 2)], [], true, 1, 0, false, false, false),
    /at least 4 weights/,
  ],
  [
    'a CTC target that is no class',
    () => F.ctcLoss(scores, torch.tensor([[10n ** 8n]]), [5], [1]),
    /not one of the 3 classes/,
  ],
  [
    'optimizer state of another size',
    () => torch.ops.aten._fused_adam_([ones(99)], [ones(99)], [ones(1)], [ones(1)], [], [ones([])], adam),
    /of its shape \[99]/,
  ],
  ['an LSTM with an empty weight', () => lstm(ones(0, 3)), /params\[0] must have the shape \[4, 3]/],
  [
    'empty running statistics',
    () => torch.batchNormUpdateStats(ones(1, 2, 3), null, ones(0), 0.1),
    /running_var must have 2/,
  ],
  [
    'the highest int64 as a lower bound',
    () => torch.ops.aten.random_.from(ones(1), 2n ** 63n - 1n, null),
    /below the largest/,
  ],
  [
    'a polynomial of huge degree',
    () => torch.special.legendrePolynomialP(ones(1).mul(0.5), 2 ** 50),
    /at most 1048576/,
  ],
  [
    'a tensor of huge degrees',
    () => torch.special.chebyshevPolynomialT(ones(1), lowest.add(1).neg()),
    /at most 1048576/,
  ],
  ['a shape of countless dimensions', () => ones(many(1)), /at most 128 dimensions/],
  ['a view with countless dimensions', () => ones(1).view(many(1)), /at most 128 dimensions/],
  ['rolling countless dimensions', () => ones(1).roll(many(1), many(0)), /at most 128 dimensions/],
  [
    'bytes in countless dimensions',
    () => torch.fromBytes(new Uint8Array(1), 'uint8', many(1)),
    /at most 128/,
  ],
  ['countless new axes', () => ones(1).set(many(null), 1), /at most 128 indices/],
  ['a grid of countless axes', () => torch.ops.aten.meshgrid.default(many(ones(1))), /at most 128/],
  ['a derivative of unequal shapes', () => torch.ops.aten.gelu_backward(ones(0), ones(2, 1)), /unchecked/],
  ['bags with a matrix of offsets', () => bags(ones(2, 0)), /start of each bag/],
  ['indices with no bag', () => bags(ones(0)), /start of each bag/],
  ['a bag that ends before it starts', () => bags(torch.tensor([0, 1e6, 1])), /must not decrease/],
  ['a median along an expanded dimension', () => ones(1).expand([9]).median(0), /contiguous\(\) first/],
  ['the same without NaNs', () => ones(1).expand([9]).nanmedian(0), /contiguous\(\) first/],
  ['a bigint of groups', () => F.groupNorm(ones(2, 2), 2n as never), /numGroups must be a whole number/],
  ['a search in -1 bins', () => torch.ops.aten.choose_qparams_optimized(ones(2), 2, -1, 2, 8), /unchecked/],
  ['an internal kernel', () => torch.ops.aten._stack.default([], 1000), /torch\.ops\.unchecked/],
])('%s is an error', (_what, call, message) => {
  expect(call).toThrow(message);
});

test('the checks let sound calls through', () => {
  expect(lowest.div(2, trunc).item({ bigint: true })).toBe(-(2n ** 62n));
  const [padded, plain] = [[1n, -100n], [1n]].map((targets) =>
    F.ctcLoss(scores, torch.tensor([targets]), [5], [1]).item(),
  );
  expect(lstm(ones(4, 3))[0].shape).toEqual([1, 2, 1]);
  expect(ones(many(1).slice(0, 128)).dim()).toBe(128);
  expect(ones(100).split(many(1).slice(0, 100))).toHaveLength(100);
  expect(torch.special.legendrePolynomialP(ones(1).mul(0.5), 2).item()).toBe(-0.125);
  expect(padded).toBe(plain);
  expect(ones(3).expand([2, 3]).median(1)[0].tolist()).toEqual([1, 1]);
  // Not `_stack`: libtorch for arm64 has SVE instructions in it, which end the process on a core without them.
  expect(torch.ops.unchecked(() => torch.ops.aten.gelu_backward(ones(2, 1), ones(2, 1))).shape).toEqual([
    2, 1,
  ]);
});

test.each<[(wrong: never) => unknown, string]>([
  [(wrong) => torch.checkpoint(wrong), "torch.checkpoint: 'body' must be a function"],
  [(M) => torch.svdLowrank(ones(2, 2), { M }), "torch.svdLowrank: 'M' must be a Tensor"],
  [(wrong) => ones(1).copyFromBytes_(wrong), 'Tensor.copyFromBytes_: expected a typed array'],
  [(wrong) => ones(1).newTensor(1, wrong), 'Tensor.newTensor: expected an object of options'],
  [(wrong) => nn.utils.clipGradsWithNorm_([], 1, wrong), "'totalNorm' must be a Tensor"],
  [
    (distanceFunction) => F.tripletMarginWithDistanceLoss(scores, scores, scores, { distanceFunction }),
    "'distanceFunction' must be a function",
  ],
])('a hand-written function names the argument that has the wrong type: %#', (call, message) => {
  expect(() => call(7 as never)).toThrow(`${message}, received 7.`);
});
