import { nn, torch, TorchError, type Tensor } from 'fulmen';

const x = torch.ones([2, 3]);

test.each<[string, () => unknown]>([
  ['Linear', () => new nn.Linear(4, 2).forward(x)],
  ['Conv2d', () => new nn.Conv2d(3, 2, 1).forward(torch.ones([1, 2, 4, 4]))],
  ['LayerNorm', () => new nn.LayerNorm(4).forward(x)],
  ['BatchNorm1d', () => new nn.BatchNorm1d(4).forward(x)],
  ['Embedding', () => new nn.Embedding(4, 2).forward(x)],
  ['MaxPool2d', () => new nn.MaxPool2d(2).forward(x)],
  ['LSTM', () => new nn.LSTM(3, 2).forward(x.double())],
  ['CrossEntropyLoss', () => new nn.CrossEntropyLoss().forward(x, torch.zeros([5]).long())],
  ['Linear', () => new nn.Sequential(new nn.ReLU(), new nn.Linear(4, 2)).forward(x)],
  ['Linear', () => nn.utils.parametrizations.weightNorm(new nn.Linear(4, 2)).forward(x)],
])('an error in %s names the layer', (name, call) => {
  expect(call).toThrow(new RegExp(`^${name}: `));
});

test('a renamed error keeps its class, and its stack has the new name', () => {
  const call = () => new nn.Linear(4, 2).forward(x);
  expect(call).toThrow(TorchError);
  const stack: unknown = expect.stringMatching(/^TorchError: Linear: mat1 and mat2/);
  expect(call).toThrow(expect.objectContaining({ stack }) as Error);
});

test("an operator that the user's own module calls keeps its name inside a container", () => {
  class Own extends nn.Module {
    override forward(input: Tensor): Tensor {
      return input.matmul(input);
    }
  }
  expect(() => new nn.Sequential(new Own()).forward(x)).toThrow(/^Tensor\.matmul: /);
});

test("an operator that the user's own parametrization calls keeps its name", () => {
  class Squared extends nn.Module {
    override forward(weight: Tensor): Tensor {
      return weight.matmul(weight);
    }
  }
  const layer = new nn.Linear(3, 2);
  nn.utils.parametrize.registerParametrization(layer, 'weight', new Squared(), { unsafe: true });
  expect(() => layer.forward(x)).toThrow(/^Tensor\.matmul: /);
});
