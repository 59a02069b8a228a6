import { inProcess } from '../support/node';

describe("the thread's own promises are not tracked", () => {
  let isTracked: Record<string, boolean>;

  // Jest tracks promises itself, so this needs a process of its own.
  beforeAll(() => {
    isTracked = inProcess(async ({ DataLoader, LightningModule, nn, optim, torch, Trainer }) => {
      const { executionAsyncResource } = process.getBuiltinModule('node:async_hooks');
      const probe = async (): Promise<boolean> => {
        await new Promise(setImmediate);
        return executionAsyncResource() instanceof Promise;
      };
      const layer = new nn.Linear(1, 1);
      const model = Object.assign(new LightningModule(), {
        layer,
        trainingStep: () => layer.weight.sum(),
        configureOptimizers: () => new optim.SGD(layer.parameters(), { lr: 0.1 }),
      });
      const trainer = new Trainer({
        maxEpochs: -1,
        logger: false,
        enableCheckpointing: false,
        enableProgressBar: false,
        enableModelSummary: false,
      });
      const running = trainer.fit(model, new DataLoader(torch.ones([64, 1])));
      while (trainer.globalStep < 2) await probe();
      const beside = await probe();
      trainer.shouldStop = true;
      await running;
      const after = await probe();
      await new DataLoader({ length: 2, get: () => Promise.resolve(1) })[Symbol.asyncIterator]().next();
      await probe();
      return { beside, after, peeked: await probe() };
    });
  });

  test.each([
    ['beside a run whose hooks are synchronous', 'beside'],
    ['after a run', 'after'],
    ["after a look at a loader's first batch", 'peeked'],
  ])('%s', (_, moment) => expect(isTracked[moment]).toBe(false));
});
