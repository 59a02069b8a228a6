// Draws a run, stops it at a drawn point in a drawn way, and compares its resumption with the run that never stopped.
// FULMEN_PROPERTY_RUNS and FULMEN_PROPERTY_SEED set how many runs are drawn, and which.
import { mkdtempSync, rmSync } from 'node:fs';
import path from 'node:path';
import fc from 'fast-check';
import { Callback, type Trainer, type TrainerView } from 'fulmen';
import { useScratch } from '../support/scratch';
import type { MemoryLogger } from '../support/training';
import { useWarnings } from '../support/warnings';
import * as drawn from './fixtures/drawn-run';
import { fitRecipe, outcomeOf, type Recipe } from './fixtures/drawn-run';

const scratch = useScratch();
useWarnings();
const numRuns = Number(process.env.FULMEN_PROPERTY_RUNS ?? 40);
const seed = Number(process.env.FULMEN_PROPERTY_SEED ?? 1);

const HOOKS = [
  ...drawn.COUNTED_HOOKS,
  'onPretrainRoutineStart',
  'onTrainStart',
  'onTrainEnd',
  'onFitEnd',
] as const;
const WAYS = ['save', 'saveFromTimer', 'abort', 'shouldStop', 'maxSteps'] as const;

/** Where and how a run is stopped. */
interface Stop {
  way: (typeof WAYS)[number];
  hook: (typeof HOOKS)[number];
  /** Which of that hook's calls, counted round and round. */
  call: number;
  /** How many callbacks come before the one that stops the run. */
  place: number;
}

const oftenFirst = <T>(usual: fc.Arbitrary<T>, rare: fc.Arbitrary<T>, odds: number): fc.Arbitrary<T> =>
  fc.oneof({ arbitrary: usual, weight: odds }, { arbitrary: rare, weight: 1 });
// Starting a worker takes longer than all else in a case.
const loader = oftenFirst<Recipe['loaders'][number]>(
  fc.constantFrom(...drawn.LOADERS.filter((kind) => kind !== 'workers')),
  fc.constant('workers'),
  25,
);

const recipes: fc.Arbitrary<Recipe> = fc.record({
  samples: fc.integer({ min: 7, max: 11 }),
  loaders: fc.array(loader, { minLength: 1, maxLength: 2 }),
  valLoaders: fc.integer({ min: 1, max: 2 }),
  optimizers: fc.constantFrom(...drawn.OPTIMIZERS),
  schedulers: fc.shuffledSubarray([...drawn.SCHEDULERS]),
  callbacks: fc.shuffledSubarray([...drawn.CALLBACKS], { minLength: 2 }),
  precision: fc.constantFrom<Recipe['precision']>(32, 64, 16, 'bf16-mixed'),
  accumulateGradBatches: fc.integer({ min: 1, max: 3 }),
  validation: fc.constantFrom(
    {},
    { checkValEveryNEpoch: 2 },
    { valCheckInterval: 2 },
    { valCheckInterval: 3 },
    { valCheckInterval: 5, checkValEveryNEpoch: null },
  ),
  length: fc.constantFrom({ maxEpochs: 3 }, { maxEpochs: 4, minEpochs: 3 }, { maxEpochs: 4, maxSteps: 7 }),
  numSanityValSteps: fc.integer({ min: 0, max: 1 }),
  endsEpochAt: oftenFirst<number | null>(fc.constant(null), fc.constant(3), 5),
  compile: fc.constantFrom<Recipe['compile']>(false, false, 'exact', true),
});

const stops: fc.Arbitrary<Stop> = fc.record({
  way: oftenFirst<Stop['way']>(fc.constantFrom(...WAYS), fc.constant('save'), 2),
  hook: fc.constantFrom(...HOOKS),
  call: fc.nat(100),
  place: fc.nat(drawn.CALLBACKS.length),
});

/** Cases that are run before the drawn ones. */
const examples: [Recipe, Stop][] = [
  // The run stops after the last batch of the shorter stream, whose own state does not say that it has ended.
  [
    {
      samples: 8,
      loaders: ['resumableStream', 'resumableStream'],
      valLoaders: 2,
      optimizers: 'tbptt',
      schedulers: ['step', 'plateauByEpoch', 'epoch', 'plateauByStep'],
      callbacks: ['stopper', 'windows', 'ema', 'ranking', 'secondTally', 'tally', 'nudge'],
      precision: 32,
      accumulateGradBatches: 3,
      validation: { valCheckInterval: 3 },
      length: { maxEpochs: 3 },
      numSanityValSteps: 1,
      endsEpochAt: 3,
    },
    { way: 'maxSteps', hook: 'onTrainBatchStart', call: 2, place: 4 },
  ],
  // Two optimizers have stepped past the recipe's maxSteps when the stop comes, which must not raise that limit.
  [
    {
      samples: 8,
      loaders: ['shuffled', 'shortStream'],
      valLoaders: 1,
      optimizers: 'two',
      schedulers: ['plateauByStep', 'epoch', 'step', 'plateauByEpoch'],
      callbacks: ['nudge', 'tally', 'secondTally'],
      precision: 'bf16-mixed',
      accumulateGradBatches: 1,
      validation: { valCheckInterval: 2 },
      length: { maxEpochs: 4, maxSteps: 7 },
      numSanityValSteps: 0,
      endsEpochAt: null,
    },
    { way: 'maxSteps', hook: 'onValidationStart', call: 63, place: 5 },
  ],
];

/** A callback that hears of every hook. */
function probe(onHook: (hook: Stop['hook'], trainer: TrainerView) => void | Promise<void>): Callback {
  const hooks = HOOKS.map((hook) => [hook, (trainer: TrainerView) => onHook(hook, trainer)]);
  return Object.assign(new Callback(), Object.fromEntries(hooks) as Partial<Callback>);
}

class Killed extends Error {}

/** Runs the recipe until it is stopped at the `nth` call of the hook, and gives the checkpoint to resume from. */
async function stopRun(
  recipe: Recipe,
  folder: string,
  { way, hook, place }: Stop,
  nth: number,
): Promise<string> {
  const file = path.join(folder, 'stopped.ckpt');
  const controller = new AbortController();
  const isSynchronous = /ZeroGrad|Backward|OptimizerStep/.test(hook);
  let calls = 0;
  let saving: Promise<void> | undefined;
  let isSaved = false;
  const stopper = probe((current, trainer) => {
    if (isSaved) throw new Killed();
    if (current !== hook || calls++ !== nth) return;
    const save = (): Promise<void> => trainer.saveCheckpoint(file).then(() => void (isSaved = true));
    if (way === 'abort') controller.abort();
    if (way === 'shouldStop') trainer.shouldStop = true;
    if (way === 'maxSteps')
      (trainer as Trainer).maxSteps = Math.min(trainer.globalStep + 1, recipe.length.maxSteps ?? Infinity);
    if (way === 'saveFromTimer') saving = new Promise(setImmediate).then(save);
    if (way !== 'save') return;
    saving = save();
    if (!isSynchronous) return saving.then(() => Promise.reject(new Killed()));
  });
  try {
    const trainer = await fitRecipe(recipe, folder, {
      seed: 1,
      probe: [stopper, place],
      signal: controller.signal,
    });
    if (trainer.interrupted) return path.join(trainer.checkpointCallback!.dirpath!, 'interrupted.ckpt');
    await (saving ?? trainer.saveCheckpoint(file));
  } catch (error) {
    if (!(error instanceof Killed)) throw error;
  }
  return file;
}

async function compare(recipe: Recipe, stop: Stop, folder: string): Promise<void> {
  let calls = 0;
  const counter = probe((hook) => void (calls += Number(hook === stop.hook)));
  const unbroken = await fitRecipe(recipe, path.join(folder, 'unbroken'), { seed: 1, probe: [counter, 0] });
  fc.pre(calls > 0);
  // That request skips the sanity check, also where minEpochs then keeps the run going.
  fc.pre(stop.way !== 'shouldStop' || stop.hook !== 'onPretrainRoutineStart' || !recipe.length.minEpochs);
  const ckptPath = await stopRun(recipe, folder, stop, stop.call % calls);
  const resumed = await fitRecipe(recipe, folder, { seed: 2, ckptPath });

  expect(outcomeOf(resumed)).toEqual(outcomeOf(unbroken));
  const [allRows, resumedRows] = [unbroken, resumed].map(({ logger }) => (logger as MemoryLogger).rows);
  expect(resumedRows).toEqual(allRows.slice(allRows.length - resumedRows.length));
}

test(
  'a run that is stopped anywhere resumes to the bits of one that never stopped',
  async () => {
    const property = fc.asyncProperty(recipes, stops, async (recipe, stop) => {
      const folder = mkdtempSync(scratch('case-'));
      await compare(recipe, stop, folder).finally(() => rmSync(folder, { recursive: true }));
    });
    await fc.assert(property, {
      seed,
      numRuns: numRuns + examples.length,
      examples,
      endOnFailure: true,
      unbiased: true,
    });
  },
  Math.max(600_000, numRuns * 5_000),
);
