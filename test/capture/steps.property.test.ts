// Random training steps, run by a Trainer eagerly and with `compile: 'exact'`. FULMEN_SEED and FULMEN_RUNS try others.
import fc from 'fast-check';
import { F, LightningModule, metrics, nn, optim, torch, type Tensor, type TrainerOptions } from 'fulmen';
import { range } from '../support/data';
import { callback, MemoryLogger, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import { bitsOf } from './fixtures/bits';

useWarnings();
const WIDTH = 6;

/** Each takes two activations of the shape `[batch, WIDTH]`, and gives a third. */
type Move = (model: Model, a: Tensor, b: Tensor, step: number) => Tensor;

const moves = {
  linear: (model, a) => model.linear.forward(a),
  norm: (model, a) => model.norm.forward(a),
  tied: (model, a) => a.matmul(model.linear.weight.t()),
  add: (_, a, b) => a.add(b),
  product: (_, a, b) => a.tanh().mul(b.sigmoid()),
  shift: (model, a) => a.add(model.offset),
  views: (_, a, b) => torch.cat([a.get(':', ':2'), b.t().get('2:').t()], 1),
  inPlace: (_, a, b) => a.clone().mul_(0.5).add_(b).relu_(),
  throughView(_, a, b) {
    const target = torch.zeros(a.shape);
    target.narrow(1, 1, 3).copy_(b.narrow(1, 0, 3));
    return target.set([':', 0], a.get(':', 5));
  },
  dropout: (_, a) => F.dropout(a, 0.3),
  noise: (_, a) => a.add(torch.randnLike(a).mul(0.1)),
  ownGenerator: (model, a) => a.mul(torch.rand([WIDTH], { generator: model.generator })),
  reseed: (_, a, __, step) => (torch.manualSeed(step), a),
  schedule: (_, a, __, step) => a.mul(Math.min(1, step / 7)),
  exponent: (_, a, __, step) => a.sigmoid().pow(1.5 + step / 8),
  literal: (_, a, __, step) => a.add(torch.tensor(range(WIDTH).map((i) => Math.sin(i + step))).mul_(0.5)),
  filled: (_, a, __, step) => a.maximum(torch.full([WIDTH], -1 - step / 9)),
  row: (_, a, b, step) => a.add(b.select(0, step % 2)),
  closure: (model, a) => a.div(model.nextDivisor()),
  carried(model, a) {
    const { carried } = model;
    model.carried = a.mean(0).detach();
    return a.add(carried);
  },
  running(model, a) {
    torch.noGrad(() => model.running.mul_(0.9).add_(a.mean(0), { alpha: 0.1 }));
    return a.sub(model.running);
  },
  data: (model, a) => (model.teacher.data.lerp_(model.offset.data, 0.1), a.sub(model.teacher)),
  keep: (model, a) => (model.kept.push(a), a),
  keepView: (model, a) => (model.kept.push(a.detach().get(0), model.running.get('1:3')), a),
  keepBranch: (model, a) => (model.kept.push(model.offset.exp()), a),
  dispose: (_, a, b) => torch.scope(() => a.sin().add(b.cos())),
  item: (_, a, b) => (a.sum().item() > 0 ? a : b),
  tolist: (model, a) => (model.seen.push(a.get(0).tolist()), a),
  mask: (_, a) => a.add(a.get(a.gt(0)).sum().mul(0.01)),
  log: (model, a, b) => (model.log('gap', F.l1Loss(a, b), { onEpoch: true }), a),
  metric: (model, a) => (model.accuracy.update(a, a.detach().argmin(1).remainder(3).mul(2)), a),
  hook: (_, a) => (a.requiresGrad && a.registerHook((gradient) => gradient.mul(0.5)), a),
  checkpoint: (model, a) => torch.checkpoint((input) => F.dropout(model.linear.forward(input), 0.2), a),
  autocast: (model, a) => torch.autocast({ deviceType: 'cpu' }, () => model.linear.forward(a)).float(),
  caught(_, a) {
    try {
      return a.view([5, 7]);
    } catch {
      return a.neg();
    }
  },
} satisfies Record<string, Move>;

interface Instruction {
  move: keyof typeof moves;
  operands: [number, number];
  /** It runs in one step of so many. */
  period: number;
}

const optimizers = {
  sgd: (parameters: Tensor[]) => new optim.SGD(parameters, { lr: 0.02 }),
  momentum: (parameters: Tensor[]) => new optim.SGD(parameters, { lr: 0.02, momentum: 0.9 }),
  adam: (parameters: Tensor[]) => new optim.AdamW(parameters),
  foreach: (parameters: Tensor[]) => new optim.Adam(parameters, { foreach: true }),
};

interface Recipe {
  instructions: Instruction[];
  optimizer: keyof typeof optimizers;
  sizes: number[];
  options: TrainerOptions;
}

class Model extends LightningModule {
  linear = new nn.Linear(WIDTH, WIDTH);
  norm = new nn.BatchNorm1d(WIDTH);
  head = new nn.Linear(WIDTH, 3);
  offset = new nn.Parameter(torch.randn([WIDTH]));
  teacher = this.registerBuffer('teacher', torch.zeros([WIDTH]));
  running = this.registerBuffer('running', torch.zeros([WIDTH]));
  accuracy = new metrics.Accuracy({ task: 'multiclass', numClasses: WIDTH });
  generator = new torch.Generator().manualSeed(3);
  carried = torch.zeros([WIDTH]);
  kept: Tensor[] = [];
  seen: unknown[] = [];
  readonly nextDivisor = (
    (divisor) => () =>
      (divisor += 0.25)
  )(1);
  #steps = 0;

  constructor(private readonly recipe: Recipe) {
    super();
  }

  override trainingStep([x, y]: Tensor[]): Tensor {
    const step = this.#steps++;
    const pool = [x];
    for (const { move, operands, period } of this.recipe.instructions) {
      const [a, b] = operands.map((back) => pool[Math.max(0, pool.length - 1 - back)]);
      if (step % period === 0) pool.push(moves[move](this, a, b, step).float());
    }
    const loss = F.crossEntropy(this.head.forward(pool.at(-1)!), y);
    this.log('loss', loss);
    return loss;
  }

  override validationStep(batch: Tensor[]): Tensor {
    return this.trainingStep(batch);
  }

  override configureOptimizers() {
    const optimizer = optimizers[this.recipe.optimizer](this.parameters());
    const scheduler = new optim.lrScheduler.ExponentialLR(optimizer, 0.97);
    return { optimizer, lrScheduler: { scheduler, interval: 'step' } };
  }
}

async function train(recipe: Recipe, compile: TrainerOptions['compile']) {
  torch.manualSeed(0);
  const model = new Model(recipe);
  const [xs, ys] = [torch.randn([64, WIDTH]), torch.randint(3, [64])];
  const batches = range(14).map((i) =>
    [xs, ys].map((all) => all.narrow(0, 3 * i, recipe.sizes[i % recipe.sizes.length])),
  );
  const logger = new MemoryLogger();
  const outputs: string[] = [];
  const callbacks = callback({
    onTrainBatchEnd: (_trainer, _module, output) =>
      void outputs.push(bitsOf([output, model.parameters().map(({ grad }) => grad)])),
  });
  const trainer = quietTrainer({ ...recipe.options, compile, logger, callbacks, logEveryNSteps: 1 });
  const error = await trainer.fit(model, batches, batches.slice(0, 5)).then(
    () => null,
    () => 'an error',
  );
  const { kept, seen, carried, accuracy } = model;
  const histories = kept.map(({ isLeaf }) => isLeaf);
  const state = [model.stateDict(), trainer.optimizers[0].stateDict(), accuracy.exportState()];
  return {
    outcome: {
      error,
      outputs,
      rows: logger.rows,
      rest: bitsOf([state, kept, histories, seen, carried, torch.rand([2])]),
    },
    stats: trainer.compileStats,
  };
}

const back = fc.integer({ min: 0, max: 2 });
const recipes: fc.Arbitrary<Recipe> = fc.record({
  instructions: fc.array(
    fc.record({
      move: fc.constantFrom(...(Object.keys(moves) as Instruction['move'][])),
      operands: fc.tuple(back, back),
      period: fc.constantFrom(1, 1, 1, 2, 5),
    }),
    { minLength: 2, maxLength: 7 },
  ),
  optimizer: fc.constantFrom(...(Object.keys(optimizers) as Recipe['optimizer'][])),
  sizes: fc.constantFrom([4], [4], [4, 4, 4, 2], [3, 5]),
  options: fc.record(
    {
      accumulateGradBatches: fc.constantFrom(2, 3),
      gradientClipVal: fc.constant(0.5),
      precision: fc.constantFrom('bf16-mixed' as const, '16-mixed' as const),
    },
    { requiredKeys: [] },
  ),
});

test('a compiled run has the bits of an eager one, whatever its steps do', async () => {
  const numRuns = Number(process.env.FULMEN_RUNS ?? 60);
  const counts = { replayed: 0, eager: 0, failed: 0 };
  const property = fc.asyncProperty(recipes, async (recipe) => {
    const eager = await train(recipe, false);
    const { outcome, stats } = await train(recipe, 'exact');
    expect(outcome).toEqual(eager.outcome);
    counts.replayed += stats.replayed;
    counts.eager += stats.eager;
    if (outcome.error) counts.failed++;
  });
  await fc.assert(property, { seed: Number(process.env.FULMEN_SEED ?? 1), numRuns, unbiased: true });
  expect(counts.replayed).toBeGreaterThan(counts.eager / 5);
  expect(counts.failed).toBeLessThan(numRuns / 10);
}, 600_000);
