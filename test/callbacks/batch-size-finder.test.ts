import { BatchSizeFinder, DataLoader, LightningDataModule, optim, torch, Tuner } from 'fulmen';
import type { LightningModule, OptimizerConfiguration, Tensor, TrainerOptions, TrainerView } from 'fulmen';
import { useScratch } from '../support/scratch';
import { MemoryLogger, quietTrainer } from '../support/training';
import { range, SelfFeeding, Watcher } from '../trainer/fixtures/watcher';

const scratch = useScratch();
beforeEach(() => void jest.spyOn(console, 'log').mockImplementation(() => {}));
afterEach(() => jest.restoreAllMocks());

/** Its schedule spans the run, whatever the batch size. */
class Scheduled extends SelfFeeding {
  override trainingStep(batch: unknown, batchIdx: number): Tensor {
    const loss = super.trainingStep(batch, batchIdx);
    this.log('loss', loss, { onEpoch: true });
    return loss;
  }

  override configureOptimizers(): OptimizerConfiguration {
    const optimizer = new optim.AdamW(this.parameters());
    const scheduler = new optim.lrScheduler.OneCycleLR(optimizer, 0.1, this.trainer.estimatedSteppingBatches);
    return { optimizer, lrScheduler: { scheduler, interval: 'step' } };
  }
}

async function outcomeOf(
  model: SelfFeeding,
  options: TrainerOptions = {},
  ckptPath?: string,
): Promise<unknown[]> {
  const logger = new MemoryLogger();
  torch.manualSeed(0);
  const { steps } = await quietTrainer({ maxEpochs: 2, logger, ...options }).fit(model, { ckptPath });
  return [steps, model.weight.item(), logger.rows];
}

const sizesSeenBy = ({ seen }: Watcher): number[] => [
  ...new Set(seen.map(([batch]) => (batch as unknown[]).length)),
];

test('a fit after the search is one that had that size from the start', async () => {
  const expected = await outcomeOf(Object.assign(new Scheduled(), { batchSize: 16 }));
  expect(await outcomeOf(new Scheduled({ room: 20 }), { callbacks: new BatchSizeFinder() })).toEqual(
    expected,
  );
});

test('a resumed fit takes the size that was found, and does not search', async () => {
  const trainer = quietTrainer({ callbacks: new BatchSizeFinder() });
  await trainer.fit(new SelfFeeding({ room: 20, samples: 64 }));
  await trainer.saveCheckpoint(scratch('a.ckpt'));
  const resumed = new SelfFeeding({ samples: 64 });
  await outcomeOf(resumed, { callbacks: new BatchSizeFinder() }, scratch('a.ckpt'));
  expect(sizesSeenBy(resumed)).toEqual([16]);
});

test('test runs on all of its data at the size that was found', async () => {
  const model = new SelfFeeding({ room: 20, samples: 40 });
  await quietTrainer({ callbacks: new BatchSizeFinder() }).test(model);
  expect(model.seen.slice(-3).map(([batch]) => batch)).toEqual([range(0, 16), range(16, 32), range(32, 40)]);
});

test.each([
  ['power', 75],
  ['binsearch', 95],
] as const)('%s comes down from a first size that does not fit', async (mode, size) => {
  const model = new SelfFeeding({ room: 100, samples: 1000 });
  expect(
    await new Tuner(quietTrainer()).scaleBatchSize(model, { mode, initVal: 300, stepsPerTrial: 1 }),
  ).toBe(size);
});

test('validation counts too', async () => {
  class Hungry extends SelfFeeding {
    override valDataloader(): DataLoader {
      return new DataLoader(torch.arange(100), { batchSize: 2 * this.batchSize });
    }
  }
  expect(await new Tuner(quietTrainer()).scaleBatchSize(new Hungry({ room: 20 }))).toBe(8);
});

test('a subclass may search again as an epoch starts', async () => {
  class Again extends BatchSizeFinder {
    override async onTrainEpochStart(trainer: TrainerView, module: LightningModule): Promise<void> {
      if (trainer.currentEpoch === 0) return;
      Object.assign(module.hparams, { room: 10 });
      await this.scaleBatchSize(trainer, module);
    }
  }
  const [steps] = await outcomeOf(new SelfFeeding({ room: 20, samples: 32 }), { callbacks: new Again() });
  expect(steps).toBe(2 + 4);
});

test("libtorch's own lack of memory ends the search", async () => {
  class Allocating extends SelfFeeding {
    override trainingStep(batch: Tensor, batchIdx: number): Tensor {
      if (batch.shape[0] > 8) torch.empty([2 ** 50]);
      return super.trainingStep(batch, batchIdx);
    }
  }
  expect(await new Tuner(quietTrainer()).scaleBatchSize(new Allocating())).toBe(8);
});

test('with dropLast the size stays within the dataset', async () => {
  class Dropping extends SelfFeeding {
    override trainDataloader(): DataLoader {
      return new DataLoader(torch.arange(20), { batchSize: this.batchSize, dropLast: true });
    }
  }
  expect(await new Tuner(quietTrainer()).scaleBatchSize(new Dropping())).toBe(20);
});

test("the size may be a data module's", async () => {
  const data = LightningDataModule.fromDatasets(torch.arange(100));
  await new Tuner(quietTrainer()).scaleBatchSize(new Watcher({ room: 40 }), data);
  expect(data.batchSize).toBe(32);
});

test('a search that fails puts the size back', async () => {
  const model = Object.assign(new SelfFeeding({ room: 0 }), { batchSize: 7 });
  await expect(new Tuner(quietTrainer()).scaleBatchSize(model)).rejects.toThrow('not even a batch of one');
  expect(model.batchSize).toBe(7);
});

test('another error is not taken for a lack of memory', async () => {
  const model = Object.assign(new SelfFeeding(), {
    trainingStep: () => torch.ones([2]).add(torch.ones([3])),
  });
  await expect(new Tuner(quietTrainer()).scaleBatchSize(model)).rejects.toThrow('must match');
});

test.each<[string, TrainerOptions, DataLoader?]>([
  ['cannot be made again at another size', { callbacks: new BatchSizeFinder() }, new DataLoader([1])],
  ["a field or hyperparameter 'size'", { callbacks: new BatchSizeFinder({ batchArgName: 'size' }) }],
  [
    'cannot search on several processes',
    { callbacks: new BatchSizeFinder(), strategy: 'ddp_spawn', devices: 2 },
  ],
])('a mistake is told: %s', async (message, options, loader = undefined) => {
  await expect(quietTrainer(options).fit(new SelfFeeding(), loader)).rejects.toThrow(message);
});

test('a size that cannot be set is refused', async () => {
  const model = Object.defineProperty(new SelfFeeding(), 'size', { get: () => 2 });
  const trainer = quietTrainer({ callbacks: new BatchSizeFinder({ batchArgName: 'size' }) });
  await expect(trainer.fit(model)).rejects.toThrow("'size' is read-only");
});
