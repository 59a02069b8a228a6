import { inspect } from 'node:util';
import { nn, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { reference } from '../support/reference';

const python = reference<{
  drawn: Tensor[];
  printed: [Tensor, string][];
  annotated: string[];
  indexed: [torch.Index[], Tensor][];
}>('tensor');

test("a seed gives PyTorch's numbers", () => {
  torch.manualSeed(0);
  assertClose([torch.randn(5), torch.rand(2, 2), torch.randperm(6), torch.randint(10, [4])], python.drawn);
});

test.each(python.printed)('tensor %# prints as in PyTorch', (tensor, text) => {
  expect(inspect(tensor)).toBe(text);
});

test('parameters, results and meta tensors are annotated as in PyTorch', () => {
  const weight = new nn.Parameter(torch.ones(2));
  expect([weight, weight.mul(2), torch.empty([2, 3], { device: 'meta' })].map(String)).toEqual(
    python.annotated,
  );
});

test.each(python.indexed)('index %# selects as in PyTorch', (indices, expected) => {
  assertClose(
    torch
      .arange(24)
      .float()
      .reshape(2, 3, 4)
      .get(...indices),
    expected,
  );
});
