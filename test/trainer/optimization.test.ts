import {
  F,
  LightningModule,
  nn,
  optim,
  torch,
  type StepOutput,
  type Tensor,
  type TrainerOptions,
} from 'fulmen';
import { assertClose, BoringModel } from 'fulmen/testing';
import { quietTrainer } from '../support/training';

torch.manualSeed(0);
const samples = torch.randn([11, 3]);

class Line extends LightningModule {
  weight = new nn.Parameter(torch.tensor([0.5, -1, 2]));

  override trainingStep(x: Tensor, _batchIdx: number, _extra?: unknown): StepOutput {
    return x.matmul(this.weight).sub(1).square().mean();
  }

  override configureOptimizers(): optim.Optimizer | optim.Optimizer[] {
    return new optim.SGD([this.weight], { lr: 0.1 });
  }
}

async function trained(
  data: Iterable<unknown>,
  options: TrainerOptions = {},
  model = new Line(),
): Promise<Tensor> {
  await quietTrainer({ precision: 64, ...options }).fit(model, data);
  return model.weight.detach();
}

describe('an accumulation window equals one large batch', () => {
  const exactly = { rtol: 0, atol: 1e-14 };

  test('when its batches differ in size and the last window is short', async () => {
    const accumulated = await trained(samples.split([1, 4, 2, 3, 1]), { accumulateGradBatches: 3 });
    assertClose(accumulated, await trained(samples.split([7, 4])), exactly);
  });

  test('when the data has no length', async () => {
    const stream = { [Symbol.iterator]: () => samples.split(2)[Symbol.iterator]() };
    assertClose(
      await trained(stream, { accumulateGradBatches: 4 }),
      await trained(samples.split(8)),
      exactly,
    );
  });

  test('when steps return their own weight, or skip their batch', async () => {
    const model = new Line();
    model.trainingStep = (batch: unknown, batchIdx) => {
      const { rows } = batch as { rows: number[] };
      const x = samples.double().narrow(0, rows[0], rows[1]);
      return rows[1] === 0
        ? null
        : { loss: Line.prototype.trainingStep.call(model, x, batchIdx) as Tensor, weight: rows[1] * 1e6 };
    };
    const batches = [
      [0, 0],
      [0, 2],
      [2, 9],
      [0, 0],
    ].map((rows) => ({ rows }));
    assertClose(
      await trained(batches, { accumulateGradBatches: 4 }, model),
      await trained([samples]),
      exactly,
    );
  });
});

test('manual optimization ends where automatic does, and each step counts', async () => {
  class Manual extends Line {
    override automaticOptimization = false;
    override trainingStep(x: Tensor, batchIdx: number): void {
      const optimizer = this.optimizers();
      optimizer.zeroGrad();
      this.manualBackward(super.trainingStep(x, batchIdx) as Tensor);
      this.clipGradients(optimizer, { gradientClipVal: 0.3 });
      optimizer.step();
    }
  }
  const model = new Manual();
  assertClose(
    await trained(samples.split(4), {}, model),
    await trained(samples.split(4), { gradientClipVal: 0.3 }),
  );
  expect(model.globalStep).toBe(3);
});

test("several optimizers each get a call of the step, with the others' parameters frozen", async () => {
  const frozen: boolean[][] = [];
  class Pair extends Line {
    bias = new nn.Parameter(torch.zeros([1]));
    override trainingStep(x: Tensor, _batchIdx: number, optimizerIdx: number): Tensor {
      frozen[optimizerIdx] = this.parameters().map(({ requiresGrad }) => !requiresGrad);
      return x.matmul(this.weight).add(this.bias).square().mean();
    }
    override configureOptimizers(): optim.Optimizer[] {
      return this.parameters().map((parameter) => new optim.SGD([parameter], { lr: 0.1 }));
    }
  }
  const model = new Pair();
  await trained([samples], {}, model);
  expect(frozen).toEqual([
    [false, true],
    [true, false],
  ]);
  expect(model.bias.item()).not.toBe(0);
  expect(model.parameters().every(({ requiresGrad }) => requiresGrad)).toBe(true);
});

test('LBFGS evaluates the step as often as it needs', async () => {
  const model = new Line();
  model.configureOptimizers = () => new optim.LBFGS([model.weight]);
  const { solution } = torch.linalg.lstsq(samples.double(), torch.ones([11, 1]).double());
  assertClose(await trained([samples], {}, model), solution.flatten(), { rtol: 0, atol: 1e-4 });
});

test('truncated BPTT steps once for each split, and carries the state over without its graph', async () => {
  const seen: unknown[] = [];
  class Recurrent extends Line {
    override truncatedBpttSteps = 2;
    override trainingStep([x, y]: Tensor[] & Tensor, _batchIdx: number, hiddens: Tensor | null): StepOutput {
      seen.push([x.shape[1], hiddens?.item(), hiddens?.requiresGrad]);
      const loss = F.mseLoss(x.matmul(this.weight), y);
      return {
        loss,
        hiddens: loss
          .mul(0)
          .add(hiddens ?? 0)
          .add(1),
      };
    }
  }
  const trainer = quietTrainer();
  await trainer.fit(new Recurrent(), [[torch.randn([4, 5, 3]), torch.randn([4, 5])]]);
  expect(seen).toEqual([
    [2, undefined, undefined],
    [2, 1, false],
    [1, 2, false],
  ]);
  expect([trainer.globalStep, (trainer.hiddens as Tensor).item()]).toEqual([3, 3]);
});

test.each(['backward', 'optimizerStep', 'optimizerZeroGrad', 'lrSchedulerStep', 'configureGradientClipping'])(
  'switching %s off brings its default back',
  async (hook) => {
    const train = async (hooks: object): Promise<unknown> => {
      torch.manualSeed(0);
      const model = Object.assign(new BoringModel(), hooks);
      await quietTrainer({
        maxEpochs: 2,
        limitTrainBatches: 2,
        limitValBatches: 0,
        gradientClipVal: 0.1,
      }).fit(model);
      return model.layer.weight.tolist();
    };
    expect(await train({ [hook]: null })).toEqual(await train({}));
  },
);

test.each(['norm', 'value'] as const)(
  'manual clipping by %s limits the true gradients under a scaler',
  async (algorithm) => {
    const run = async (precision: 16 | 32): Promise<Tensor> => {
      const model = Object.assign(new Line(), { automaticOptimization: false });
      model.trainingStep = () => {
        const optimizer = model.optimizers();
        optimizer.zeroGrad();
        model.manualBackward(model.weight.square().sum());
        model.clipGradients(optimizer, 1.5, algorithm);
        optimizer.step();
      };
      await quietTrainer({ precision }).fit(model, [samples, samples]);
      return model.weight;
    };
    assertClose(await run(16), await run(32));
  },
);

test('manual clipping refuses a negative limit, which would turn the gradients round', async () => {
  const model = Object.assign(new Line(), { automaticOptimization: false });
  model.trainingStep = () => model.clipGradients(model.optimizers(), -1);
  await expect(quietTrainer().fit(model, [samples])).rejects.toThrow(
    'gradientClipVal must be a number of at least 0',
  );
});

test('trainingEpochEnd gets nothing for a batch that was skipped', async () => {
  const model = new Line();
  model.trainingStep = (_x, batchIdx) => (batchIdx === 1 ? null : { loss: model.weight.sum(), batchIdx });
  const trainingEpochEnd = jest.fn();
  await quietTrainer().fit(Object.assign(model, { trainingEpochEnd }), [samples, samples, samples]);
  expect(trainingEpochEnd.mock.calls).toMatchObject([[[{ batchIdx: 0 }, { batchIdx: 2 }]]]);
});
