// A Predictor on one real GPU.
import { nn, Predictor, torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { device, withGpus } from './fixtures/hardware';

const oneGpu = withGpus(1);
const network = () => new nn.Sequential(new nn.Linear(4, 32), new nn.Tanh(), new nn.Linear(32, 3));
const inputs = torch.randn([64, 4]);

async function serving<T>(predictor: Predictor<number[], number[]>, use: () => Promise<T>): Promise<T> {
  try {
    return await use();
  } finally {
    await predictor.close();
  }
}

const predictAll = async (predictor: Predictor<number[], number[]>) =>
  torch.tensor(await Promise.all(inputs.tolist<number[][]>().map((row) => predictor.predict(row))));

oneGpu.each([
  ['32-true', 1e-5],
  ['bf16-mixed', 0.05],
] as const)("concurrent calls at %s get the CPU's answers", async (precision, atol) => {
  const model = network();
  const predictor = await Predictor.create<number[], number[]>(model, { device, precision });
  const answers = await serving(predictor, () => predictAll(predictor));
  assertClose(answers, model.forward(inputs).detach(), { rtol: 0, atol });
});

oneGpu('an update reaches the GPU', async () => {
  const next = network();
  const predictor = await Predictor.create<number[], number[]>(network(), { device });
  const answers = await serving(predictor, async () => {
    await predictor.update(next);
    return predictAll(predictor);
  });
  assertClose(answers, next.forward(inputs).detach(), { rtol: 0, atol: 1e-5 });
});

oneGpu('an id beyond an embedding fails alone, and the next call is served', async () => {
  const predictor = await Predictor.create<number[], number[]>(new nn.Embedding(10, 2), {
    device,
    dtypes: 'int64',
  });
  await serving(predictor, async () => {
    await expect(predictor.predict([10])).rejects.toMatchObject({ code: 'model' });
    await expect(predictor.predict([9])).resolves.toHaveLength(1);
  });
});
