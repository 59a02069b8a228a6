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
    for (let i = 0; i < 10_000; i++) slots.add(torch.empty([250_000]).id % 2 ** 26);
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
