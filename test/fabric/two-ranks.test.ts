// One script on two ranks, against the same work in this process.
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { F, gradNorm, optim, seedEverything, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { nodeCommand, start } from '../support/ranks';
import { descend, loops, mlp, plainTools, samples, weightsOf } from './fixtures/loops';
import { STRATEGIES, WIDE_MIB, wideModel } from './fixtures/sizes';
import { averaged, AVERAGERS, contrastive } from './fixtures/trainer-cases';
import type { Report } from './fixtures/two-ranks';
import { accumulating } from './fixtures/wrapped-cases';

const EXACT = { rtol: 0, atol: 1e-9 };
const BOTH = ['ddp', 'fsdp'] as const;

let folder: string;
let reports: Report[];

const onRanks = <T>(pick: (report: Report) => T): T[] => reports.map(pick);
const twice = <T>(value: T): T[] => [value, value];

beforeAll(async () => {
  folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
  const { code, stderr } = await start(nodeCommand(path.join(__dirname, 'fixtures', 'two-ranks.ts'), folder))
    .ending;
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  reports = [0, 1].map(
    (rank) => JSON.parse(readFileSync(path.join(folder, `${rank}.json`), 'utf8')) as Report,
  );
}, 600_000);

afterAll(() => rmSync(folder, { recursive: true }));

describe.each(Object.keys(loops))('a loop with %s equals one with no Fabric', (name) => {
  let expected: number[];
  beforeAll(async () => void (expected = await loops[name](plainTools)));

  test.each(STRATEGIES)('under %s', (strategy) => {
    assertClose(
      onRanks(({ trained }) => trained[strategy][name]),
      twice(expected),
      EXACT,
    );
  });
});

describe.each(BOTH)('under %s', (strategy) => {
  test('a loop with no scope keeps no tensors', () => {
    expect(onRanks(({ growth }) => growth[strategy].tensors)).toEqual([0, 0]);
  });

  test('such a loop does not grow with the 400 MiB that it makes', () => {
    for (const { growth } of reports) expect(growth[strategy].mebibytes).toBeLessThan(100);
  });

  test('ranks that were seeded apart start from the weights of rank 0', () => {
    seedEverything(10);
    expect(onRanks(({ seededApart }) => seededApart[strategy].weights)).toEqual(
      twice(weightsOf(mlp(5, 4, 1))),
    );
  });

  test('ranks that were seeded apart still see each sample once', () => {
    expect(new Set(reports.flatMap(({ seededApart }) => seededApart[strategy].seen)).size).toBe(32);
  });

  test('an overflow on one rank skips the step on both', () => {
    expect(onRanks(({ overflow }) => overflow[strategy].moved)).toEqual(twice([true, false, true]));
  });

  test('clipping sees unscaled gradients', () => {
    assertClose(
      onRanks(({ overflow }) => overflow[strategy].norm),
      twice(Math.sqrt(8) / 8),
      { rtol: 1e-3, atol: 0 },
    );
  });

  test('gradNorm gives the norms of the whole gradients', () => {
    const [[x, y]] = samples(plainTools);
    const model = mlp(5, 7, 1);
    F.mseLoss(model.forward(x), y.narrow(1, 0, 1)).backward();
    const expected = { ...gradNorm(model, 2), ...gradNorm(model, 'inf') };
    assertClose(
      onRanks(({ norms }) => norms[strategy]),
      twice(expected),
      EXACT,
    );
  });

  test("gradients flow through a LightningModule's allGather", async () => {
    assertClose(
      onRanks(({ trainer }) => trainer.contrastive[strategy]),
      twice(await contrastive({ devices: 1 })),
      EXACT,
    );
  });
});

describe('checkpoints', () => {
  const unbroken = (epochs: number) => {
    const [loader, model] = [samples(plainTools), mlp(5, 300, 3)];
    const optimizer = new optim.Adam(model.parameters(), { lr: 0.01 });
    for (let epoch = 0; epoch < epochs; epoch++)
      for (const [x, y] of loader) descend(plainTools, optimizer, F.mseLoss(model.forward(x), y));
    return { model, optimizer };
  };

  test('carry a run from one strategy to another', () => {
    assertClose(
      onRanks(({ resumed }) => resumed),
      twice({ epochs: 4, weights: weightsOf(unbroken(4).model) }),
      EXACT,
    );
  });

  test('hold whole state dicts under fsdp', async () => {
    const { model, optimizer } = unbroken(1);
    const saved = await torch.load<{ model: Record<string, Tensor>; optimizer: { state: object } }>(
      path.join(folder, '1.ckpt'),
    );
    assertClose(
      [saved.model, saved.optimizer.state],
      [model.stateDict(), optimizer.stateDict().state],
      EXACT,
    );
  });

  test('that rank 0 cannot read fail on every rank', () => {
    expect(onRanks(({ missingFile }) => missingFile)).toEqual(twice(expect.stringContaining('absent.ckpt')));
  });

  test('that rank 0 cannot write fail on every rank', () => {
    expect(onRanks(({ collectives }) => collectives.failedSave)).toEqual(
      twice(expect.stringContaining('marker')),
    );
  });
});

describe('collectives', () => {
  test.each([
    [
      'gathered',
      twice([
        [0, 1],
        [
          [0, 0],
          [1, 1],
        ],
      ]),
    ],
    ['reduced', twice([0.5, 3])],
    ['inGroup', [null, [1, 3]]],
    ['broadcast', twice({ from: 1 })],
    ['metric', twice(5)],
    ['wasThere', [false, true]],
    ['rankZeroOnly', ['ran', 'skipped']],
    ['unlikeShapes', twice(expect.stringContaining('different shapes'))],
    ['unlikeModels', twice(expect.stringContaining('Build the same model on every rank'))],
    ['bareBackward', twice(expect.stringContaining('in place of loss.backward()'))],
  ] as const)('give what they should: %s', (name, expected) => {
    expect(onRanks(({ collectives }) => collectives[name])).toEqual(expected);
  });

  test("tell a rank that asks alone for a sharded optimizer's state", () => {
    expect(reports[0].stateAlone).toContain('the stateDict of a sharded optimizer');
  });

  test('let rank 0 run a sharded model while the other waits', () => {
    const [{ found, expected }] = onRanks(({ evaluatedAlone }) => evaluatedAlone);
    expect(found).toEqual(expected);
  });
});

describe('initModule under fsdp', () => {
  const built = {
    Fabric: (report: Report) => report.builtInShards,
    Trainer: (report: Report) => report.trainer.builtInFiles,
  };

  test.each(Object.entries(built))('of a %s never holds the whole model', (_, pick) => {
    for (const { peak } of onRanks(pick)) expect(peak).toBeLessThan(0.85 * WIDE_MIB);
  });

  test('gives the weights that the seed gives without it', () => {
    const expected = torch.noGrad(() =>
      wideModel()
        .build()
        .forward(torch.ones([1024]))
        .sum()
        .item(),
    );
    const outputs = Object.values(built).flatMap((pick) => onRanks(pick).map(({ output }) => output));
    assertClose(outputs, Array(4).fill(expected), { rtol: 1e-4, atol: 0 });
  });

  test('builds several models before any is set up', () => {
    seedEverything(5);
    expect(onRanks(({ builtTogether }) => builtTogether)).toEqual(
      twice(weightsOf(mlp(5, 7, 3), mlp(3, 4, 2))),
    );
  });
});

describe('nn.parallel.DistributedDataParallel', () => {
  test('trains as one process does, with noSync between steps', () => {
    assertClose(
      onRanks(({ wrapped }) => wrapped.weights),
      twice(accumulating(0, 1)),
      EXACT,
    );
  });

  test("has PyTorch's keys", () => {
    expect(reports[0].wrapped.keys).toContain('module.used.weight');
  });

  test('leaves a parameter that no rank used without a gradient', () => {
    expect(onRanks(({ wrapped }) => wrapped.gradients)).toEqual(twice([3, null]));
  });

  test('starts each forward pass from the buffers of rank 0', () => {
    expect(onRanks(({ wrapped }) => wrapped.seen)).toEqual([2, 3]);
  });

  test('names unused parameters unless they are allowed', () => {
    expect(onRanks(({ wrapped }) => wrapped.unused)).toEqual(
      twice(expect.stringMatching(/idle\.weight.*findUnusedParameters/)),
    );
  });

  test('refuses modules of different shapes', () => {
    expect(onRanks(({ wrapped }) => wrapped.unlike)).toEqual(
      twice(expect.stringContaining('different shapes')),
    );
  });
});

describe.each(Object.keys(AVERAGERS))('%s ends as in one process', (name) => {
  let expected: number[];
  beforeAll(async () => void (expected = await averaged(name, { devices: 1 })));

  test.each(['fsdp', 'fsdp, resumed', 'ddp_sharded'])('under %s', (run) => {
    assertClose(
      onRanks(({ trainer }) => trainer.averages[name][run]),
      twice(expected),
      EXACT,
    );
  });
});

test('a spike on one rank is thrown on both', () => {
  expect(onRanks(({ trainer }) => trainer.spike)).toEqual(twice('Training spike detected in batch 3'));
});

test.each([
  ['ddp', ['setup', 'allGather', 'reduce', 'its own reduce']],
  ['fsdp', ['setup', 'the norm of the gradients', 'a sharded parameter or synchronised batch norm']],
] as const)(
  "the library's own calls go through the meet and reduce of a subclass of %s",
  (strategy, calls) => {
    expect(reports[0].trainer.overridden[strategy]).toEqual(expect.arrayContaining([...calls]));
  },
);
