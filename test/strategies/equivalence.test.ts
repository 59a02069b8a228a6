// Every strategy ends with the weights of plain training, over drawn combinations of features.
// FULMEN_PROPERTY_RUNS and FULMEN_PROPERTY_SEED choose how many, and which.
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import fc from 'fast-check';
import { assertClose } from 'fulmen/testing';
import { range } from '../support/data';
import { nodeCommand, start } from '../support/ranks';
import { useWarnings } from '../support/warnings';
import { BATCH, train, type Outcome, type Recipe, type Spread } from './fixtures/recipes';

const RANKS = 3;
const TIMEOUT = 60_000;
const numRuns = Number(process.env.FULMEN_PROPERTY_RUNS ?? 30);
const seed = Number(process.env.FULMEN_PROPERTY_SEED ?? 1);

/** The largest difference in a weight that rounding explains. */
const TOLERANCE = { 64: 1e-9, 32: 1e-5, '16-mixed': 2e-3, 'bf16-mixed': 2e-2 };

const SHARDED = ['deepspeed_stage_1', 'deepspeed_stage_1', 'ddp_sharded', 'deepspeed_stage_3', 'fsdp'];
const OFFLOADED = ['deepspeed_stage_2_offload', 'fsdp_cpu_offload', 'deepspeed_stage_3_offload_nvme'];

const sometimes = fc.constantFrom(false, false, true);

/** The samples that one rank gets of one batch. */
const shares = fc
  .tuple(fc.nat(4), fc.nat(RANKS - 1))
  .map(([batch, rank]) => [0, RANKS].map((offset) => batch * BATCH + rank + offset));
const batches = fc.nat(4).map((batch) => range(BATCH).map((offset) => batch * BATCH + offset));

const recipes = fc
  .record({
    // The last batch of an epoch may be half as large as the others.
    samples: fc.constantFrom(24, 27, 30),
    skipped: fc.array(fc.oneof(shares, shares, batches), { maxLength: 5 }),
    ignored: fc.array(fc.nat(29), { maxLength: 4 }),
    secondOptimizer: fc.constantFrom('none', 'disjoint', 'overlapping'),
    optimizer: fc.constantFrom('sgd', 'adamw', 'rmsprop'),
    scheduler: fc.constantFrom('none', 'step', 'epoch'),
    manual: fc.constantFrom(false, false, false, true),
    accumulate: fc.integer({ min: 1, max: 3 }),
    clipping: fc.constantFrom('none', 'norm', 'value'),
    carriesGradients: sometimes,
    frozen: fc.constantFrom('never', 'always', 'firstEpoch', 'everyThirdBatch'),
    branches: sometimes,
    tied: sometimes,
    batchNorm: sometimes,
    endsEpochAt: fc.constantFrom(null, null, 2, 3),
    validates: sometimes,
    precision: fc.constantFrom<Recipe['precision']>(64, 64, 64, 64, 32, 'bf16-mixed', '16-mixed'),
  })
  .map(({ skipped, ...recipe }): Recipe => {
    const ignored = skipped.flat();
    // Batch norm refuses a batch of one sample, and makes too much of the rounding in a batch of two.
    if (recipe.batchNorm) return { ...recipe, ignored, samples: 30, precision: 64 };
    return { ...recipe, ignored: [...ignored, ...recipe.ignored] };
  });

function spreadsFor({ branches, manual, batchNorm }: Recipe): fc.Arbitrary<Spread> {
  const timeout = fc.constant(TIMEOUT);
  const ddp = fc.record({
    name: fc.constant(branches ? 'ddp_find_unused_parameters_true' : 'ddp'),
    options: fc.record({ timeout, bucketCapMb: fc.constantFrom(1e-5, 25), gradientAsBucketView: sometimes }),
    devices: fc.constant(RANKS),
  });
  const sharded = fc.record({
    name: fc.constantFrom(...SHARDED, ...OFFLOADED),
    options: fc.record({ timeout, bucketSize: fc.constantFrom(16, 64, 4096) }),
    devices: fc.constantFrom(RANKS, RANKS, RANKS, 1),
    reduceScatter: fc.boolean(),
  });
  const replicas = fc.record({
    name: fc.constantFrom('dp', 'ddp2'),
    options: fc.constant({}),
    devices: fc.integer({ min: 2, max: 4 }),
  });
  // Replicas refuse manual optimization, and each normalises its own part of the batch.
  return fc.oneof(ddp, ddp, sharded, sharded, sharded, sharded, ...(manual || batchNorm ? [] : [replicas]));
}

const PLAIN: Recipe = {
  ...{
    samples: 30,
    ignored: [],
    secondOptimizer: 'none',
    optimizer: 'sgd',
    scheduler: 'none',
    manual: false,
  },
  ...{
    accumulate: 2,
    clipping: 'none',
    carriesGradients: false,
    frozen: 'never',
    branches: false,
    tied: false,
  },
  ...{ batchNorm: false, endsEpochAt: null, validates: false, precision: 64 },
};

/** Combinations that each take a path of their own, and that a few dozen draws would miss. */
const rareCases: [name: string, features: Partial<Recipe>][] = [
  ['ddp', { frozen: 'everyThirdBatch' }],
  ['deepspeed_stage_1', { frozen: 'everyThirdBatch' }],
  ['deepspeed_stage_1', { carriesGradients: true, secondOptimizer: 'overlapping', ignored: [12, 15] }],
  ['deepspeed_stage_1', { batchNorm: true, branches: true, ignored: [1, 4, 8, 11] }],
];

const draws = [
  ...rareCases.map(([name, features]): [Recipe, Spread] => [
    { ...PLAIN, ...features },
    { name, options: { timeout: TIMEOUT }, devices: RANKS },
  ]),
  ...fc.sample(
    recipes.chain((recipe) => fc.tuple(fc.constant(recipe), spreadsFor(recipe))),
    { numRuns, seed, unbiased: true },
  ),
];

const isRanked = ([, { name, devices }]: (typeof draws)[number]): boolean =>
  devices > 1 && !['dp', 'ddp2'].includes(name);
const ranked = draws.filter(isRanked);

/** For each rank, what it ended each run with, up to the first that failed. */
let outcomes: Outcome[][];
let stderr: string;
useWarnings();

beforeAll(
  async () => {
    const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
    try {
      writeFileSync(path.join(folder, 'draws.json'), JSON.stringify(ranked));
      ({ stderr } = await start(nodeCommand(path.join(__dirname, 'fixtures', 'recipes-script.ts'), folder))
        .ending);
      outcomes = range(RANKS).map((rank) => {
        const file = path.join(folder, `${rank}.jsonl`);
        const lines = existsSync(file) ? readFileSync(file, 'utf8').trimEnd().split('\n') : [];
        return lines.map((line) => JSON.parse(line) as Outcome);
      });
    } finally {
      rmSync(folder, { recursive: true });
    }
  },
  600_000 + 10_000 * numRuns,
);

function outcomesOnRanks(index: number): Outcome[] {
  if (outcomes.every((own) => index < own.length)) return outcomes.map((own) => own[index]);
  throw new Error(`The ranks failed in this run or an earlier one:\n${stderr}`);
}

test.each(draws.map((draw) => [draw[1], draw[0], draw] as const))(
  '%j trains as one device does: %j',
  async (spread, recipe, draw) => {
    const expected = await train(recipe);
    const all = isRanked(draw) ? outcomesOnRanks(ranked.indexOf(draw)) : [await train(recipe, spread)];
    expect(all[0].steps).toBe(expected.steps);
    assertClose(all[0].weights, expected.weights, { rtol: 0, atol: TOLERANCE[recipe.precision] });
    expect(all).toEqual(all.map(() => all[0]));
  },
);
