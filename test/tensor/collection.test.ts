import { torch, type Tensor } from 'fulmen';
import { inProcess } from '../support/node';

test('a loop that uses scopes holds a constant number of tensors', () => {
  const counts = inProcess(({ torch, nn, optim, F }) => {
    const model = new nn.Sequential(new nn.Linear(8, 8), new nn.ReLU(), new nn.Linear(8, 2));
    const optimizer = new optim.Adam(model.parameters());
    const seen = [];
    for (let step = 1; step <= 2000; step++) {
      torch.scope(() => {
        optimizer.zeroGrad();
        F.mseLoss(model.forward(torch.randn([4, 8])), torch.ones([4, 2])).backward();
        optimizer.step();
      });
      if (step % 500 > 0) continue;
      gc!();
      seen.push(torch.liveTensors());
    }
    return seen;
  }, '--expose-gc');
  expect(counts).toEqual(Array(4).fill(counts[0]));
});

test('a loop that uses no scope and never yields frees as it goes', () => {
  const live = inProcess(({ torch }) => {
    // Slots are reused, so the number of distinct ones is the most tensors that were ever held at once.
    const slots = new Set<number>();
    for (let i = 0; i < 10_000; i++) slots.add(torch.empty([250_000]).id % 2 ** 27);
    return slots.size;
  });
  expect(live).toBeLessThan(2500);
});

test('collection frees unreachable tensors, also those in a checkpointed graph', () => {
  const leaked = inProcess(({ torch }) => {
    const work = () => {
      const x = torch.ones([2], { requiresGrad: true });
      torch.checkpoint(torch.sin, x).sum();
      x.sum().backward();
      return x.grad!.numel();
    };
    const before = torch.liveTensors();
    for (let i = 0; i < 100; i++) work();
    for (let i = 0; i < 3; i++) {
      gc!();
      torch.liveTensors();
    }
    return torch.liveTensors() - before;
  }, '--expose-gc');
  expect(leaked).toBe(0);
});

describe('the large tensors of a scope', () => {
  /** 8 MiB, which is never written to. */
  const large = () => torch.empty([2048, 1024]);
  const churn = (): void => {
    for (let i = 0; i < 100; i++) large();
  };

  test('go before it ends if they cannot be reached, also where an operator returns a view', () => {
    const left = inProcess(({ torch, F }) => {
      const [column, row] = [torch.ones([2, 1024, 1]), torch.ones([1024, 1])];
      return [() => torch.empty([2048, 1024]), () => F.linear(column, row)].map((make) =>
        torch.scope(() => {
          for (let i = 0; i < 100; i++) make();
          return torch.liveTensors();
        }),
      );
    });
    for (const count of left) expect(count).toBeLessThan(30);
  });

  test('last until it ends if they can be reached, and longer if they are returned or kept', () => {
    const stored: Tensor[] = [];
    const returned = torch.scope(() => {
      stored.push(large().fill_(1), large().fill_(2).keep());
      const inner = torch.scope(() => large().fill_(3));
      churn();
      expect(stored[0].mean().item()).toBe(1);
      return inner;
    });
    expect(() => stored[0].sum()).toThrow(/freed.*keep\(\)/);
    expect([stored[1], returned].map((tensor) => tensor.mean().item())).toEqual([2, 3]);
  });

  test('still serve the graph that saved them', () => {
    const x = torch.full([1024, 1024], 3, { requiresGrad: true });
    torch.scope(() => {
      const loss = x.mul(2).square().sum();
      churn();
      loss.backward();
    });
    expect(x.grad!.equal(torch.fullLike(x, 24))).toBe(true);
  });

  test('include those that stand for lists of positions, which last until they are used', () => {
    const positions = new Int32Array(3 << 20).fill(1);
    const picked = torch.full([2, 2, 2, 2, 2], 7).get(positions, positions, positions, positions, positions);
    expect([picked.shape, picked.mean().item()]).toEqual([[3 << 20], 7]);
  });
});
