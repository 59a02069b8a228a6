import {
  distributions,
  F,
  LightningModule,
  nn,
  optim,
  Predictor,
  torch,
  type Tensor,
  type TrainerOptions,
} from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { range } from '../support/data';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import { noisyOptions, noisyRun, outcome } from '../trainer/fixtures/noisy';
import { bitsOf } from './fixtures/bits';
import { classification, Telling, type Classifier } from './fixtures/models';

const warnings = useWarnings();
const inScratch = useScratch();

async function fit(options: TrainerOptions, change: (model: Classifier) => unknown = () => {}) {
  const [model, loader] = classification();
  change(model);
  const trainer = quietTrainer(options);
  const { metrics } = await trainer.fit(model, loader, loader);
  return { model, bits: bitsOf([model.stateDict(), metrics]), stats: trainer.compileStats };
}

describe("with compile: 'exact'", () => {
  test.each<[string, TrainerOptions]>([
    ['metrics and logging', {}],
    ['accumulation', { accumulateGradBatches: 3 }],
    ['clipping by norm', { gradientClipVal: 0.1 }],
    ['clipping by value', { gradientClipVal: 0.01, gradientClipAlgorithm: 'value' }],
    ['autocast', { precision: 'bf16-mixed' }],
    ['a gradient scaler', { precision: '16-mixed' }],
    ['float64', { precision: '64-true' }],
  ])('steps with %s are replayed to the same bits', async (_name, options) => {
    const { bits, stats } = await fit({ ...options, maxEpochs: 2, compile: 'exact' });
    expect(bits).toBe((await fit({ ...options, maxEpochs: 2 })).bits);
    expect(stats.reasons).toEqual([]);
    expect(stats.replayed).toBeGreaterThanOrEqual(14);
  });

  test.each<[string, (model: Classifier, x: Tensor) => Tensor]>([
    ["the run's first random draw", (model, x) => F.dropout(model.forward(x)).mean()],
    [
      'a logged value that has a graph of its own',
      (model, x) => (model.log('norm', model.rare.weight.norm()), model.forward(x).mean()),
    ],
    [
      'distributions that check their arguments',
      (model, x) => {
        const posterior = new distributions.Normal(model.forward(x), model.rare.bias!.exp());
        const policy = new distributions.Categorical({ logits: posterior.rsample() });
        return policy.logProb(policy.sample()).mean();
      },
    ],
    [
      'gaussianNllLoss',
      (model, x) => F.gaussianNllLoss(model.forward(x), x.get(':', ':3'), model.forward(x).exp()),
    ],
  ])('%s does not keep a step eager', async (_name, lossOf) => {
    const train = async (compile: TrainerOptions['compile']) => {
      const [model] = classification();
      model.trainingStep = ([x]) => lossOf(model, x);
      const trainer = quietTrainer({ compile });
      await trainer.fit(
        model,
        range(6).map(() => [torch.randn([4, 8])]),
      );
      return { bits: bitsOf(model.stateDict()), ...trainer.compileStats };
    };
    expect(await train('exact')).toMatchObject({ bits: (await train(false)).bits, replayed: 3, reasons: [] });
  });

  test('two optimizers that are stepped by hand, on a kept graph, give the same bits', async () => {
    class Gan extends LightningModule {
      override automaticOptimization = false;
      generator = new nn.Linear(8, 8);
      critic = new nn.Linear(8, 1);

      override trainingStep([x]: Tensor[]): void {
        const [forGenerator, forCritic] = this.optimizers<optim.Optimizer[]>();
        const fake = this.generator.forward(torch.randnLike(x));
        forCritic.zeroGrad();
        this.manualBackward(this.critic.forward(fake.detach()).sub(this.critic.forward(x)).tanh().mean());
        forCritic.step();
        forGenerator.zeroGrad();
        this.manualBackward(F.softplus(this.critic.forward(fake)).mean());
        forGenerator.step();
      }

      override configureOptimizers(): optim.Optimizer[] {
        return [this.generator, this.critic].map((part) => new optim.Adam(part.parameters()));
      }
    }
    const train = async (compile: TrainerOptions['compile']): Promise<string> => {
      const [, loader] = classification(16);
      const model = new Gan();
      await quietTrainer({ compile }).fit(model, loader);
      return bitsOf(model.stateDict());
    };
    expect(await train('exact')).toBe(await train(false));
  });

  test('predictions are replayed to the same bits', async () => {
    const [model] = classification();
    const batches = range(5).map(() => torch.randn([4, 8]));
    const trainer = quietTrainer({ compile: 'exact' });
    expect(bitsOf(await trainer.predict(model, batches))).toBe(
      bitsOf(await quietTrainer().predict(model, batches)),
    );
    expect(trainer.compileStats).toEqual({ replayed: 0, eager: 0, programs: 1, reasons: [] });
  });
});

describe('with compile: true', () => {
  test("the weights differ from eager mode's only by rounding", async () => {
    const withoutNoise = (model: Classifier): void => {
      model.configureOptimizers = () => new optim.SGD(model.parameters(), { lr: 0.1 });
    };
    const [compiled, eager] = [await fit({ compile: true }, withoutNoise), await fit({}, withoutNoise)];
    assertClose(compiled.model.stateDict(), eager.model.stateDict(), { rtol: 1e-4, atol: 1e-5 });
  });

  test('the bits do not depend on which steps were replayed', async () => {
    const interrupting = callback({
      onBeforeBackward: (trainer, _module, loss) => void (trainer.globalStep % 3 > 0 && loss.item()),
    });
    expect((await fit({ compile: true, callbacks: interrupting })).bits).toBe(
      (await fit({ compile: true })).bits,
    );
  });
});

test.each(['exact', true] as const)(
  'with compile: %s a resumed run has the bits of an unbroken one',
  async (compile) => {
    const run = async (seed: number, maxSteps: number, ckptPath?: string) => {
      const [model, ...data] = noisyRun(seed);
      const plugins = compile === 'exact' ? noisyOptions().plugins : undefined;
      const trainer = quietTrainer({ ...noisyOptions(), plugins, compile, maxSteps, maxEpochs: 6 });
      await trainer.fit(model, ...data, { ckptPath });
      await trainer.saveCheckpoint(inScratch('last.ckpt'));
      return { bits: outcome(model), replayed: trainer.compileStats.replayed };
    };
    const unbroken = await run(1, -1);
    await run(1, 8);
    expect((await run(2, -1, inScratch('last.ckpt'))).bits).toBe(unbroken.bits);
    expect(unbroken.replayed).toBeGreaterThan(10);
  },
);

describe('compileStats', () => {
  const reading = (model: Classifier): void => {
    const step = model.trainingStep.bind(model);
    model.trainingStep = (batch, batchIdx) => {
      const loss = step(batch, batchIdx);
      loss.item();
      return loss;
    };
  };

  test('counts every training step, and one program each for training and validation', async () => {
    const { stats } = await fit({ compile: true });
    expect([stats.replayed + stats.eager, stats.programs]).toEqual([12, 2]);
  });

  test('names the line that keeps a step eager', async () => {
    expect((await fit({ compile: true }, reading)).stats).toMatchObject({
      replayed: 0,
      reasons: [
        expect.stringMatching(/^item\(\) comes before the backward pass, at .*trainer\.test\.ts:\d+:\d+$/),
      ],
    });
  });

  test("names a hook that the step adds by PyTorch's word", async () => {
    const { stats } = await fit({ compile: true }, (model) => {
      const step = model.trainingStep.bind(model);
      model.trainingStep = (batch, batchIdx) => {
        const loss = step(batch, batchIdx);
        model.parameters()[0].registerPostAccumulateGradHook(() => {});
        return loss;
      };
    });
    expect(stats.reasons[0]).toContain('registerPostAccumulateGradHook() comes before the backward pass');
  });

  test('its first reason is also a warning', async () => {
    await fit({ compile: true }, reading);
    expect(warnings).toEqual([expect.stringMatching(/^compile: a step ran eagerly, because item\(\)/)]);
  });
});

describe('compiling is', () => {
  const OFF = { replayed: 0, eager: 0, programs: 0, reasons: [] };

  test('off by default', async () => {
    expect((await fit({})).stats).toEqual(OFF);
  });

  test('on for a model with a part that torch.compile has marked', async () => {
    const { bits, stats } = await fit({}, (model) => torch.compile(model.net, { mode: 'exact' }));
    expect([bits, stats.replayed > 0]).toEqual([(await fit({})).bits, true]);
  });

  test('off with compile: false, whatever the mark', async () => {
    expect((await fit({ compile: false }, torch.compile)).stats).toEqual(OFF);
  });

  test('off with FULMEN_COMPILE=0', async () => {
    process.env.FULMEN_COMPILE = '0';
    try {
      expect((await fit({ compile: true }, torch.compile)).stats).toEqual(OFF);
    } finally {
      delete process.env.FULMEN_COMPILE;
    }
  });

  test('refused with a mode that does not exist', () => {
    expect(() => quietTrainer({ compile: 'fast' as never })).toThrow(
      /compile must be true or false or 'exact'/,
    );
  });
});

test('a label that is out of range fails a replayed step, at the line of the metric', async () => {
  const [model] = classification();
  model.validationStep = ([x, y]) => model.accuracy.update(x.get(':', ':3'), y);
  const batches = range(5).map((i) => [torch.randn([4, 8]), torch.full([4], i === 4 ? 7n : 1n)]);
  await expect(quietTrainer({ compile: true }).validate(model, batches)).rejects.toThrow(
    /whole numbers from 0 to 2.*trainer\.test\.ts:\d+/s,
  );
});

test('a Predictor compiles a marked model', async () => {
  const model = torch.compile(new Telling(), { mode: 'exact' });
  await using predictor = await Predictor.create<number[], object>(model);
  for (const x of range(4).map((i) => [i, 1 - i])) {
    const y = model.linear
      .forward(torch.tensor([x]))
      .relu()
      .tolist<number[][]>()[0];
    expect(await predictor.predict(x)).toEqual({ y, isCompiled: true });
  }
});
