// Several devices of XLA's CPU plugin as replicas.
import { nn, torch, type Tensor, type TrainerOptions } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { callback, MemoryLogger, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import {
  assertSameWeights,
  Classifier,
  CLOSE,
  fitted,
  loader,
  useCpuPlugin,
  xlaTrainer,
} from './fixtures/runs';
import type { Batch } from './fixtures/runs';

useCpuPlugin();
const warnings = useWarnings();

const make = () => new Classifier();

test.each<[number, string, number, TrainerOptions]>([
  [2, 'shuffled batches', 32, { maxEpochs: 2 }],
  [4, 'shuffled batches', 32, { maxEpochs: 2 }],
  [2, 'a short last batch', 28, {}],
  [2, 'accumulated and clipped gradients', 40, { accumulateGradBatches: 2, gradientClipVal: 0.1 }],
])('%i replicas equal one device on %s', async (devices, _name, samples, options) => {
  const one = await fitted(make, quietTrainer(options), loader(samples, 8, true));
  const several = await fitted(make, xlaTrainer({ ...options, devices }), loader(samples, 8 / devices, true));
  assertSameWeights(several, one);
});

test('the devices that are listed are the replicas', async () => {
  const several = await fitted(make, xlaTrainer({ devices: [3, 1] }), loader(32, 4));
  assertSameWeights(several, await fitted(make, quietTrainer()));
});

test("batch norm keeps the first replica's statistics, as under DDP", async () => {
  const normed = () => new Classifier(new nn.Sequential(new nn.BatchNorm1d(6), new nn.Linear(6, 3)));
  const ranks = await fitted(
    normed,
    quietTrainer({ strategy: 'ddp_spawn', devices: 2 }),
    loader(32, 4, true),
  );
  assertSameWeights(await fitted(normed, xlaTrainer({ devices: 2 }), loader(32, 4, true)), ranks);
});

test('replicas may take different branches, or skip their batch', async () => {
  class Branching extends Classifier {
    rare = new nn.Linear(6, 6);
    unused = new nn.Linear(1, 1);

    override trainingStep([inputs, labels]: Batch): Tensor | null {
      const first = labels.get(0).item();
      return first === 0 ? null : this.loss([first === 1 ? this.rare.forward(inputs) : inputs, labels]);
    }
  }
  const branching = () => new Branching();
  const accumulated = await fitted(branching, quietTrainer({ accumulateGradBatches: 2 }), loader(12, 1));
  assertSameWeights(await fitted(branching, xlaTrainer({ devices: 2 }), loader(12, 1)), accumulated);
});

test("a module's own backward finds the gradients of all replicas", async () => {
  class Halving extends Classifier {
    override backward(loss: Tensor): void {
      loss.backward();
      for (const { grad } of this.parameters()) grad!.div_(2);
    }
  }
  const one = await fitted(() => new Halving(), quietTrainer());
  assertSameWeights(await fitted(() => new Halving(), xlaTrainer({ devices: 2 }), loader(32, 4)), one);
});

test("what is logged is the mean over the replicas' batches", async () => {
  const [one, several] = [new MemoryLogger(), new MemoryLogger()];
  await fitted(make, quietTrainer({ logger: one, logEveryNSteps: 2 }));
  await fitted(make, xlaTrainer({ logger: several, logEveryNSteps: 2, devices: 2 }), loader(32, 4));
  assertClose(several.rows, one.rows, CLOSE);
});

test('hooks run once for each step, with the batch of the first replica', async () => {
  const batches: Tensor[] = [];
  const callbacks = callback({
    onTrainBatchStart: (_trainer, _module, batch) => void batches.push((batch as Batch)[0]),
  });
  await fitted(make, xlaTrainer({ devices: 2, callbacks }), loader(16, 4));
  const [[inputs]] = loader(16, 16) as Iterable<Batch>;
  expect(torch.cat(batches).tolist()).toEqual(inputs.view([8, 2, 6]).select(1, 0).tolist());
});

describe('seven samples on two devices', () => {
  const trainer = () => xlaTrainer({ devices: 2 });

  test('are tested once each', async () => {
    expect(await trainer().test(make(), loader(7, 3))).toEqual([{ samples: 7 }]);
  });

  test('give the validation loss of the CPU', async () => {
    const model = make();
    const [{ val_loss }] = await quietTrainer().validate(model, loader(7, 3));
    expect(await trainer().validate(model, loader(7, 3))).toEqual([
      { val_loss: expect.closeTo(val_loss, 5) as number },
    ]);
  });

  test('are predicted in order', async () => {
    const model = make();
    const [actual, expected] = [
      await trainer().predict(model, loader(7, 3)),
      await quietTrainer().predict(model, loader(7, 3)),
    ];
    assertClose(actual, expected, CLOSE);
  });
});

test('replicas draw different dropout masks', async () => {
  const masks: Tensor[] = [];
  class Dropping extends Classifier {
    dropout = new nn.Dropout();

    override trainingStep(batch: Batch): Tensor {
      masks.push(this.dropout.forward(torch.onesLike(batch[0])));
      return this.loss(batch);
    }
  }
  await fitted(() => new Dropping(), xlaTrainer({ devices: 2 }));
  expect(new Set(masks.map((mask) => String(mask.tolist()))).size).toBe(4);
});

test('replicas that may get the same batches give a warning', async () => {
  await fitted(make, xlaTrainer({ devices: 2, useDistributedSampler: false }), loader(4, 4));
  expect(warnings).toEqual([expect.stringMatching(/every replica gets the same batches/)]);
});

test('manual optimization is refused', async () => {
  const manual = () => Object.assign(new Classifier(), { automaticOptimization: false });
  await expect(fitted(manual, xlaTrainer({ devices: 2 }))).rejects.toThrow(/manual optimization.*devices: 1/);
});
