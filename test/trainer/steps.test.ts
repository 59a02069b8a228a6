// When the optimizers and schedulers step, and when early stopping ends that.
import {
  DataLoader,
  EarlyStopping,
  LightningModule,
  nn,
  optim,
  torch,
  type Tensor,
  type TrainerOptions,
} from 'fulmen';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const scratch = useScratch();
const warnings = useWarnings();

/** Each step takes the mean of its batches from `w`. Its `val_loss` in each epoch is scripted. */
class Descent extends LightningModule<{ scores?: number[] }> {
  w = new nn.Parameter(torch.zeros([]));

  override trainingStep(x: Tensor | number): Tensor {
    return this.w.mul(x).mean();
  }

  override validationStep(): void {
    this.log('val_loss', this.hparams.scores?.[this.currentEpoch] ?? 1);
  }

  override configureOptimizers(): ReturnType<NonNullable<LightningModule['configureOptimizers']>> {
    return new optim.SGD(this.parameters(), { lr: 1 });
  }
}

describe('an epoch that ends inside an accumulation window steps on that window', () => {
  const values = [2, 4, 100, 7, 7, 7];
  const fit = async (
    model: Descent,
    data: Iterable<unknown>,
    options: TrainerOptions = {},
  ): Promise<number[]> => {
    const { steps } = await quietTrainer({ maxEpochs: 2, accumulateGradBatches: 2, ...options }).fit(
      model,
      data,
    );
    return [steps, model.w.item()];
  };
  const endingAt3 = () =>
    Object.assign(new Descent(), {
      onTrainBatchStart: (_: unknown, i: number) => (i === 3 ? -1 : undefined),
    });

  test('where a stream is shorter than its length', async () => {
    const stream = { length: 10, [Symbol.iterator]: () => values.slice(0, 3).values() };
    expect(await fit(new Descent(), new DataLoader(stream))).toEqual([4, -206]);
  });

  test('where onTrainBatchStart returns -1', async () => {
    expect(await fit(endingAt3(), values)).toEqual([4, -206]);
  });

  test("through the module's own optimizerStep", async () => {
    const model = endingAt3();
    const optimizerStep = jest.spyOn(model, 'optimizerStep');
    expect(await fit(model, values)).toEqual([4, -206]);
    expect(optimizerStep.mock.calls.map(([, batchIdx]) => batchIdx)).toEqual([1, 2, 1, 2]);
  });

  test('after it has filled up, where a hook asks to stop', async () => {
    const callbacks = callback({ onTrainBatchEnd: (trainer) => void (trainer.shouldStop = true) });
    expect(await fit(new Descent(), values, { callbacks })).toEqual([1, -3]);
  });
});

test.each([1, 2, 3])(
  "a step scheduler's frequency counts steps across epochs, in windows of %d",
  async (accumulateGradBatches) => {
    const model = new Descent();
    const steppedAt: number[] = [];
    model.configureOptimizers = () => {
      const optimizer = new optim.SGD(model.parameters(), { lr: 1 });
      const scheduler = new optim.lrScheduler.ExponentialLR(optimizer, 0.5);
      return { optimizer, lrScheduler: { scheduler, interval: 'step', frequency: 5 } };
    };
    model.lrSchedulerStep = () => void steppedAt.push(model.globalStep);
    await quietTrainer({ maxEpochs: -1, maxSteps: 16, accumulateGradBatches }).fit(model, [1, 1, 1, 1]);
    expect(steppedAt).toEqual([5, 10, 15]);
  },
);

test.each([
  [false, [expect.stringMatching(/steps an optimizer directly/)]],
  [true, []],
])('manual optimization with usePlOptimizer: %s warns %j', async (usePlOptimizer, expected) => {
  const model = Object.assign(new Descent(), { automaticOptimization: false });
  model.trainingStep = () => {
    model.manualBackward(model.w.sum());
    model.optimizers({ usePlOptimizer }).step();
    return model.w;
  };
  await quietTrainer({ maxEpochs: 2 }).fit(model, [1, 1]);
  expect(warnings).toEqual(expected);
});

describe('early stopping', () => {
  const fit = (scores: number[], options: TrainerOptions, ckptPath?: string) => {
    const callbacks = new EarlyStopping({ monitor: 'val_loss', patience: 2 });
    const trainer = quietTrainer({ maxEpochs: 8, defaultRootDir: scratch(), callbacks, ...options });
    return trainer.fit(new Descent({ scores }), [1, 1], [1], { ckptPath });
  };

  test.each<[number[], TrainerOptions, number]>([
    [[9, 9, 9, 8, 7, 6, 5, 4], { minEpochs: 5 }, 8],
    [[9, 9, 9, 8, 7, 6, 5, 4], { minSteps: 9 }, 8],
    [[9, 9, 9, 9, 9, 9, 9, 9], { minEpochs: 5 }, 5],
    [[9, 9, 9, 8, 8, 8, 8, 8], { minEpochs: 4 }, 6],
  ])('with the scores %j and %j ends after %d epochs', async (scores, options, epochs) => {
    expect((await fit(scores, options)).epochs).toBe(epochs);
  });

  test('keeps its verdict across a resume', async () => {
    const { checkpointPath } = await fit([], { enableCheckpointing: true });
    expect(await fit([], {}, checkpointPath)).toMatchObject({ epochs: 3, steps: 6 });
  });

  test('gives way to a resumed run with a higher minEpochs', async () => {
    const { checkpointPath } = await fit([], { enableCheckpointing: true });
    expect((await fit([], { minEpochs: 5 }, checkpointPath)).epochs).toBe(5);
  });
});

test('a resumed fit holds no more tensors than the one that it continues', async () => {
  const fit = async (maxEpochs: number, ckptPath?: string): Promise<number> => {
    const before = torch.liveTensors();
    const model = Object.assign(new Descent(), {
      others: Array.from({ length: 50 }, () => new nn.Parameter(torch.ones([1]))),
    });
    let held = 0;
    model.onTrainEpochEnd = () => void (held = torch.liveTensors() - before);
    const trainer = quietTrainer({ maxEpochs });
    await trainer.fit(model, [1, 1], { ckptPath });
    await trainer.saveCheckpoint(scratch('run.ckpt'));
    return held;
  };
  const fresh = await fit(1);
  expect(await fit(2, scratch('run.ckpt'))).toBeLessThan(fresh + 10);
});

test('lowering maxEpochs inside an epoch lets that epoch finish', async () => {
  const model = new Descent();
  const trainer = quietTrainer({ maxEpochs: 5 });
  model.onTrainBatchEnd = () => void (trainer.maxEpochs = 0);
  expect(await trainer.fit(model, [1, 1, 1])).toMatchObject({ epochs: 1, steps: 3 });
});
