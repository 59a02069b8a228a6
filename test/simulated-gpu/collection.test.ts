import { GCProfiler } from 'node:v8';
import { F, LightningModule, nn, optim, torch, Trainer, type Tensor } from 'fulmen';
import { inject } from '../cuda-simulator';

test("a model of GPT-2's size needs at most one full collection in ten steps", async () => {
  const profiler = new GCProfiler();
  class Model extends LightningModule {
    blocks = Array.from(
      { length: 12 },
      () => new nn.TransformerEncoderLayer(768, 12, 3072, { batchFirst: true, device: 'cuda' }),
    );
    trainingStep(_: unknown, batchIdx: number): Tensor {
      if (batchIdx === 5) profiler.start();
      const x = torch.empty([8, 1024, 768], { device: 'cuda' });
      return F.mseLoss(
        this.blocks.reduce((hidden, block) => hidden.add(block.forward(hidden)), x),
        x,
      );
    }
    configureOptimizers = () => new optim.AdamW(this.parameters());
  }
  const trainer = new Trainer({
    accelerator: 'cuda',
    devices: 1,
    maxEpochs: 1,
    gradientClipVal: 1,
    logger: false,
    enableCheckpointing: false,
    enableProgressBar: false,
    enableModelSummary: false,
  });
  await trainer.fit(new Model(), new Array<number>(35).fill(0));
  const full = profiler.stop().statistics.filter(({ gcType }) => gcType === 'MarkSweepCompact');
  expect(full.length).toBeLessThanOrEqual(3);
});

describe('when a GPU is full', () => {
  const large = (): Tensor => torch.empty([16, 1024, 1024], { device: 'cuda' });

  /** Runs `body` while the only memory to be had is that of an old tensor which nothing reaches. */
  function withGarbage<T>(body: () => T): T {
    const old: Tensor[] = [];
    (() => void old.push(large()))();
    torch.liveTensors();
    torch.cuda.emptyCache();
    old.length = 0;
    const withdraw = inject('outOfMemory');
    try {
      return body();
    } finally {
      withdraw();
    }
  }

  test('an operator gets the memory of unreachable tensors', () => {
    expect(withGarbage(large).shape).toEqual([16, 1024, 1024]);
  });

  test('a backward pass gets the memory of unreachable tensors', () => {
    const weight = large().requiresGrad_();
    const loss = weight.mul(2).sum();
    withGarbage(() => loss.backward());
    expect(weight.grad?.shape).toEqual(weight.shape);
  });

  test('a backward pass that needs more than that reports it', () => {
    const weights = [large().requiresGrad_(), large().requiresGrad_()];
    const loss = weights[0].mul(2).sum().add(weights[1].mul(2).sum());
    expect(() => withGarbage(() => loss.backward())).toThrow(torch.OutOfMemoryError);
  });
});
