// A checkpoint from inside an epoch, on another number of XLA's devices.
import { ModelCheckpoint } from 'fulmen';
import { useScratch } from '../support/scratch';
import { Classifier, fitted, loader, useCpuPlugin, xlaTrainer, type Batch } from './fixtures/runs';

useCpuPlugin();
const inScratch = useScratch();

class Counting extends Classifier {
  samples = 0;
  readonly indices = new Set<number>();

  override trainingStep(batch: Batch, batchIdx: number) {
    this.samples += batch[0].size(0);
    this.indices.add(batchIdx);
    return super.trainingStep(batch, batchIdx);
  }
}

test.each([
  { before: 1, after: 2, samples: 24, indices: [1, 2, 3] },
  { before: 2, after: 1, samples: 16, indices: [4, 5, 6, 7] },
])('from $before to $after devices, the epoch goes on from the same sample', async (each) => {
  const { before, after, ...expected } = each;
  const callbacks = new ModelCheckpoint({
    dirpath: inScratch(),
    filename: '{step}',
    everyNTrainSteps: 2,
    saveTopK: -1,
  });
  const saving = xlaTrainer({ devices: before, maxEpochs: 1, enableCheckpointing: true, callbacks });
  await fitted(() => new Classifier(), saving, loader(32, 4));

  const model = new Counting();
  await xlaTrainer({ devices: after, maxEpochs: 1 }).fit(model, loader(32, 4), {
    ckptPath: inScratch('step=2.ckpt'),
  });
  expect({ samples: model.samples, indices: [...model.indices] }).toEqual(expected);
});
