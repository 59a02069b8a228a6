import { F, nn, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';

const x = torch.tensor([[1, -2, 3]]);
const classes = torch.tensor([2n]);

describe('F', () => {
  test('takes arguments by position or by name', () => {
    assertClose(F.leakyRelu(x, 0.5), F.leakyRelu(x, { negativeSlope: 0.5 }));
    expect(F.mseLoss(x, torch.zerosLike(x), 'sum').item()).toBe(14);
  });

  test('returns the very input when it works in place', () => {
    const input = torch.ones(2, 4);
    expect(F.relu(input, true)).toBe(input);
    expect(F.dropout1d(input, { inplace: true })).toBe(input);
    expect(input.shape).toEqual([2, 4]);
  });

  test('types the result of max pooling by returnIndices', () => {
    const alone: Tensor = F.maxPool1d(x, 3);
    const [values, indices] = F.maxPool1d(x, 3, { returnIndices: true });
    expect([alone.item(), values.item(), indices.item()]).toEqual([3, 3, 2]);
  });

  test.each<[() => unknown, RegExp]>([
    [() => F.crossEntropy(x, classes, { ignore_index: 1 } as never), /F\.crossEntropy.*write 'ignoreIndex'/],
    [() => F.crossEntropy(x, classes, { reduction: 'avg' as never }), /'avg' is not a valid reduction/],
    [() => F.mseLoss(x, [1, 2, 3] as never), /F\.mseLoss: 'target' must be a Tensor, received \[1, 2, 3\]/],
    [() => F.maxPool2d(x, {} as never), /F\.maxPool2d: the argument 'kernelSize' is missing/],
    [() => F.dropout(x, NaN), /F\.dropout.*between 0 and 1, received NaN/],
    [
      () => F.interpolate(x.unsqueeze(0), 2, { mode: 'bilinear' }),
      /needs an input of 4 dimensions.*\[1, 1, 3\]/,
    ],
    [() => F.binaryCrossEntropy(x, x.view(3)), /'target' must have shape \[1, 3\], received \[3\]/],
  ])('names the call and the fault: %#', (call, message) => {
    expect(call).toThrow(message);
  });

  test('warns once of a target that is broadcast', () => {
    const emit = jest.spyOn(process, 'emitWarning').mockImplementation(() => {});
    try {
      for (let step = 0; step < 3; step++) F.l1Loss(torch.ones(5, 1), torch.ones(5));
      expect(emit.mock.calls).toEqual([[expect.stringMatching(/\[5, 1\].*\[5\]/), 'FulmenWarning']]);
    } finally {
      emit.mockRestore();
    }
  });

  test("leaves alone what a triplet loss's distance function holds on to", () => {
    const seen: Tensor[] = [];
    const distanceFunction = (a: Tensor, b: Tensor) => seen[seen.push(a.sub(b).abs().sum(1)) - 1];
    const loss = F.tripletMarginWithDistanceLoss(x, x.add(2), x.add(1), { distanceFunction, swap: true });
    expect([loss, ...seen].map((tensor) => tensor.item())).toEqual([4, 6, 3, 3]);
  });
});

describe('a loss module', () => {
  test("keeps its weights as buffers, under PyTorch's keys", () => {
    const loss = new nn.BCEWithLogitsLoss({ weight: torch.ones(3), posWeight: torch.ones(3) }).double();
    expect(Object.keys(loss.stateDict())).toEqual(['weight', 'pos_weight']);
    expect(loss.posWeight?.dtype).toBe('float64');
    expect(new nn.CrossEntropyLoss().stateDict()).toEqual({});
  });

  test('takes a module as its distance, and trains it', () => {
    class Scaled extends nn.Module {
      scale = new nn.Parameter(torch.ones([]));
      override forward(a: Tensor, b: Tensor) {
        return F.pairwiseDistance(a, b, 1, 0).mul(this.scale);
      }
    }
    const loss = new nn.TripletMarginWithDistanceLoss({ distanceFunction: new Scaled() });
    loss.forward(x, x.add(2), x.add(1)).backward();
    expect(loss.getParameter('distance_function.scale').grad?.item()).toBe(3);
  });

  test('refuses bad options when it is built', () => {
    expect(() => new nn.MSELoss('average' as never)).toThrow(/MSELoss: 'average' is not a valid reduction/);
    expect(() => new nn.TripletMarginLoss(0)).toThrow(/TripletMarginLoss: 'margin' must be positive/);
    expect(() => new nn.MultiMarginLoss(3 as never)).toThrow(/'p' must be 1 or 2/);
  });
});

test.each([7n, -1n])('an embedding names the id %d, for which it has no row', (id) => {
  expect(() => F.embedding(torch.tensor([1n, id]), torch.ones([3, 2]))).toThrow(
    `rows 0 to 2, but the input holds ${id}.`,
  );
});
