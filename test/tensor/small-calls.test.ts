import { inProcess } from '../support/node';

let started: { bySmallStep: number; byLargeProduct: number; threads: number };

// OpenMP starts its threads at the first fork, so a new process shows whether there was one.
beforeAll(() => {
  started = inProcess(({ F, nn, optim, torch }) => {
    const count = () => process.getBuiltinModule('node:fs').readdirSync('/proc/self/task').length;
    torch.setNumThreads(2);
    const layers = [new nn.Linear(32, 64), new nn.GELU(), new nn.BatchNorm1d(64), new nn.LayerNorm(64)];
    const model = new nn.Sequential(...layers, new nn.Linear(64, 2));
    const optimizer = new optim.Adam(model.parameters());
    const before = count();
    F.crossEntropy(model.forward(torch.randn(32, 32)), torch.randint(2, [32])).backward();
    optimizer.step();
    const after = count();
    torch.randn(300, 300).mm(torch.randn(300, 300));
    return { bySmallStep: after - before, byLargeProduct: count() - after, threads: torch.getNumThreads() };
  });
});

// On arm64, libtorch's products choose their own threads.
const onX64 = process.arch === 'x64' ? test : test.skip;

onX64('a small training step starts no thread', () => {
  expect(started.bySmallStep).toBe(0);
});

onX64('a large product after it still uses them', () => {
  expect(started.byLargeProduct).toBeGreaterThan(0);
});

test('the thread count is left as it was set', () => {
  expect(started.threads).toBe(2);
});
