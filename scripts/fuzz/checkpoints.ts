// Resumes `fit` from a checkpoint in which one value under the key `fulmen` has been changed.
import { DataLoader, TensorDataset, torch, type Callback, type Checkpoint, type Trainer } from 'fulmen';
import { callback, quietTrainer } from '../../test/support/training';
import { Regressor } from '../../test/trainer/fixtures/regressor';
import { mutateTree } from './mutations';
import type { Subject } from './subject';

/** In the child's own folder. */
const FILE = 'mutant.ckpt';

/** Each saves other parts of a run: its place in a hook, an open accumulation window, or what a stop rewinds. */
const HOOKS = ['onTrainBatchStart', 'onTrainBatchEnd', 'onValidationBatchEnd', 'onTrainEnd'] as const;

function fit(hooks: Partial<Callback>, maxSteps: number, ckptPath?: string): Promise<unknown> {
  const dataset = new TensorDataset(torch.ones([10, 4]), torch.ones([10, 1]));
  const [training, validation] = [2, 10].map((batchSize) => new DataLoader(dataset, { batchSize }));
  const options = { maxEpochs: 2, maxSteps, accumulateGradBatches: 2, numSanityValSteps: 0 };
  const trainer = quietTrainer({ ...options, callbacks: callback(hooks) });
  return trainer.fit(new Regressor({ schedule: 'step' }), training, validation, { ckptPath });
}

/** A subject for each hook that a checkpoint is written in. */
export async function checkpoints(): Promise<Subject[]> {
  const subjects: Subject[] = [];
  for (const hook of HOOKS) {
    await fit({ [hook]: (trainer: Trainer) => trainer.saveCheckpoint(FILE) }, 4);
    const checkpoint = await torch.load<Checkpoint>(FILE);
    const draw: Subject['draw'] = async (pick) => {
      const [own, text] = mutateTree(pick, { fulmen: checkpoint.fulmen });
      await torch.save({ ...checkpoint, ...own }, FILE);
      return { text, run: () => fit({ [hook]: () => undefined }, 5, FILE) };
    };
    subjects.push({ name: hook, count: 200, draw });
  }
  return subjects;
}
