// Runs that the property test of resuming has drawn. In each, a stop adds a validation at a step whose regular
// validation is still to come, because the batches between the two only accumulate gradients.
import { readdirSync } from 'node:fs';
import { Callback, ModelCheckpoint, type LightningModule, type TrainerView } from 'fulmen';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';
import { fitRecipe, outcomeOf, type Recipe } from './fixtures/drawn-run';

const scratch = useScratch();
useWarnings();

const twoOptimizers: Recipe = {
  samples: 7,
  loaders: ['shuffled'],
  valLoaders: 2,
  optimizers: 'two',
  schedulers: ['plateauByEpoch', 'plateauByStep'],
  callbacks: ['ranking', 'windows', 'nudge', 'tally', 'secondTally'],
  precision: 32,
  accumulateGradBatches: 3,
  validation: { valCheckInterval: 5, checkValEveryNEpoch: null },
  length: { maxEpochs: 4, maxSteps: 7 },
  numSanityValSteps: 0,
  endsEpochAt: null,
};

const averagedWeights: Recipe = {
  samples: 10,
  loaders: ['shuffled'],
  valLoaders: 1,
  optimizers: 'ownStep',
  schedulers: [],
  callbacks: ['nudge', 'stopper', 'secondTally', 'windows', 'ema', 'tally', 'ranking'],
  precision: 64,
  accumulateGradBatches: 3,
  validation: { valCheckInterval: 3 },
  length: { maxEpochs: 3 },
  numSanityValSteps: 1,
  endsEpochAt: null,
};

test.each([
  { recipe: twoOptimizers, hook: 'onBeforeZeroGrad', call: 42, place: 5 },
  { recipe: averagedWeights, hook: 'onTrainBatchStart', call: 33, place: 2 },
])(
  'a run stopped in $hook still ranks the regular validation of that step',
  async ({ recipe, hook, call, place }) => {
    const probe = (onHook: (trainer: TrainerView) => void): [Callback, number] => [
      Object.assign(new Callback(), { [hook]: onHook }),
      place,
    ];
    let calls = 0;
    const unbroken = await fitRecipe(recipe, scratch('unbroken'), {
      seed: 1,
      probe: probe(() => void calls++),
    });

    let callsLeft = call % calls;
    const stopper = probe((trainer) => {
      if (callsLeft-- === 0) trainer.shouldStop = true;
    });
    const stopped = await fitRecipe(recipe, scratch('broken'), { seed: 1, probe: stopper });
    const ckptPath = scratch('stopped.ckpt');
    await stopped.saveCheckpoint(ckptPath);
    const resumed = await fitRecipe(recipe, scratch('broken'), { seed: 2, ckptPath });

    expect(outcomeOf(resumed)).toEqual(outcomeOf(unbroken));
    expect(readdirSync(scratch('broken/ranked'))).toEqual(readdirSync(scratch('unbroken/ranked')));
  },
);

test('a stop that saves only the last checkpoint leaves its step to be ranked on resuming', async () => {
  /** Scores step 4 best, except in the validation that a stop adds. */
  class Scorer extends Callback {
    override onValidationEpochEnd({ shouldStop, globalStep }: TrainerView, module: LightningModule): void {
      module.log('score', shouldStop ? 9 : Math.abs(globalStep - 4));
    }
  }
  class Stopper extends Callback {
    override onTrainBatchEnd(trainer: TrainerView): void {
      if (trainer.globalStep === 4) trainer.shouldStop = true;
    }
  }
  const recipe = { ...averagedWeights, callbacks: [], accumulateGradBatches: 2 };
  const fit = async (others: Callback[], ckptPath?: string): Promise<ModelCheckpoint> => {
    const checkpoint = new ModelCheckpoint(scratch(), { monitor: 'score', saveLast: true });
    await fitRecipe(recipe, scratch(), {
      seed: 1,
      ckptPath,
      options: { callbacks: [new Scorer(), checkpoint, ...others] },
    });
    return checkpoint;
  };

  const stopped = await fit([new Stopper()]);
  const resumed = await fit([], stopped.lastModelPath);

  expect(resumed.bestKModels).toEqual({ [scratch('epoch=1-step=4.ckpt')]: 0 });
});
