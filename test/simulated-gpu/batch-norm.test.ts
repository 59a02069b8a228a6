// libtorch's checks of the arguments of its batch-norm kernels. test/gpu checks their numbers.
import { nn, torch, type Tensor } from 'fulmen';

/** It trains as if a second rank had the same batch. */
class Doubled extends nn.SyncBatchNorm {
  protected override sumOverRanks() {
    return (values: Tensor) => values.mul(2);
  }
}

describe.each([
  ['rows', [6, 5], 'contiguous_format'],
  ['images', [3, 5, 4, 2], 'contiguous_format'],
  ['channels-last images', [3, 5, 4, 2], 'channels_last'],
  ['channels-last volumes', [3, 5, 4, 2, 2], 'channels_last_3d'],
  ['an empty batch', [0, 5, 4, 2], 'contiguous_format'],
] as const)('on %s', (_, shape, memoryFormat) => {
  test.each([
    ['float64', 'float64'],
    ['float64', 'float32'],
    ['float32', 'bfloat16'],
    ['float16', 'float32'],
    ['float16', null],
    ['bfloat16', 'bfloat16'],
  ] as const)('%s inputs with weights of %s get gradients of their own dtypes', (dtype, weights) => {
    const layer = new Doubled(5, { affine: weights !== null }).to({
      device: 'cuda',
      dtype: weights ?? dtype,
    });
    const input = torch
      .ones([...shape], { dtype })
      .to({ device: 'cuda', memoryFormat })
      .requiresGrad_();
    layer.forward(input).sum().backward();
    const leaves = [input, ...layer.parameters()];
    expect(leaves.map(({ grad }) => grad?.dtype)).toEqual(leaves.map((leaf) => leaf.dtype));
  });
});

test('an input with more channels than the layer has weights is refused', () => {
  const layer = new Doubled(5, { trackRunningStats: false }).to('cuda');
  expect(() => layer.forward(torch.ones([3, 6, 2], { device: 'cuda' }))).toThrow(/size of tensor/);
});
