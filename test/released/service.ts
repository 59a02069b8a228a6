// A service that predicts in a thread, and takes new weights while it runs.
import { nn, Predictor, torch } from 'fulmen';

export async function main(folder: string): Promise<number[]> {
  torch.manualSeed(0);
  const build = () => new nn.Sequential(new nn.Linear(3, 8), new nn.ReLU(), new nn.Linear(8, 2));
  const predictor = await Predictor.create<number[], number[]>(build(), { maxBatchSize: 4 });
  try {
    const before = await predictor.predict([0.1, 0.2, 0.3], { signal: AbortSignal.timeout(60_000) });
    await torch.saveSafetensors(build().stateDict(), `${folder}/new.safetensors`);
    await predictor.update(`${folder}/new.safetensors`);
    return [...before, ...(await predictor.predict([0.1, 0.2, 0.3]))];
  } finally {
    await predictor.close();
  }
}
