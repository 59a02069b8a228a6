// Each of these calls ends a Python process.
import { F, torch } from 'fulmen';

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
  expect(padded).toBe(plain);
  expect(torch.ops.unchecked(() => torch.ops.aten._stack([ones(1), ones(1)], 0)).shape).toEqual([2, 1]);
});
