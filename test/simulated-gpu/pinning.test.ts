import { DataLoader, TensorDataset, torch, type Tensor, type TrainingData } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { only, startTrace } from '../cuda-simulator';
import { Noisy } from '../data/worker-datasets';
import { quietTrainer } from '../support/training';

const rows = torch.arange(8).float();

/** Whether each batch was in pinned memory as its loader gave it, and where the copies to the GPU came from. */
async function transfers(data: TrainingData): Promise<{ pinned: boolean[]; sources: string[] }> {
  const pinned = new Set<boolean>();
  const model = new BoringModel();
  let traced!: ReturnType<typeof startTrace>;
  model.onTrainStart = () => void (traced = startTrace());
  model.onBeforeBatchTransfer = (batch: Tensor) => (pinned.add([batch].flat()[0].isPinned()), batch);
  model.trainingStep = () => model.layer.weight.sum();
  let sources: string[] = [];
  model.onTrainEnd = () =>
    void (sources = only('copy', traced()).flatMap(({ from, to }) =>
      to === 'cuda:0' && from !== to ? from : [],
    ));
  await quietTrainer({ accelerator: 'cuda', devices: 1, limitValBatches: 0 }).fit(model, data);
  return { pinned: [...pinned], sources: [...new Set(sources)] };
}

test.each<[string, () => TrainingData]>([
  ['the rows of tensors', () => new DataLoader(new TensorDataset(rows), 4)],
  ['samples', () => new DataLoader({ length: 8, get: (i: number) => rows.select(0, i) }, 4)],
  [
    'a stream of typed arrays',
    () => new DataLoader(() => new Set([new Float32Array(2), new Float32Array(2)]), 2),
  ],
  ["a worker's samples", () => new DataLoader(new Noisy(), { batchSize: 4, numWorkers: 1 })],
])('a batch of %s is made in pinned memory, so nothing copies it there', async (_, data) => {
  expect(await transfers(data())).toEqual({ pinned: [true], sources: ['pinned'] });
});

test("a collateFn's own batch is pinned on its way", async () => {
  const data = new DataLoader(rows, { batchSize: 4, collateFn: (samples: Tensor[]) => torch.stack(samples) });
  expect(await transfers(data)).toEqual({ pinned: [false], sources: ['pinned'] });
});

test('a pinned batch has the values of a plain one', () => {
  const batches = (pinMemory: boolean) =>
    [rows, rows.unbind()].flatMap((data) =>
      [...new DataLoader(data, { batchSize: 3, pinMemory })].map((b) => b.tolist()),
    );
  expect(batches(true)).toEqual(batches(false));
});
