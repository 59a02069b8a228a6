// Trains in a job with compiled steps, and serves the result through a Predictor.
import { tmpdir } from 'node:os';
import { DataLoader, Predictor, Trainer } from 'fulmen';
import Regressor from './model';
import { Points } from './points';

export async function trainAndPredict(): Promise<unknown> {
  const predictor = await Predictor.create(new Regressor({ lr: 0.1 }));
  try {
    const devices = Number(process.env.DEVICES ?? 1);
    const trainer = new Trainer({
      accelerator: 'cpu',
      devices,
      maxEpochs: 1,
      compile: true,
      defaultRootDir: tmpdir(),
    });
    const loader = new DataLoader(new Points(400), { batchSize: 5, numWorkers: 1 });
    const { checkpointPath } = await trainer.start(new Regressor({ lr: 0.1 }), loader).result;
    await predictor.update(checkpointPath);
    return await predictor.predict([2]);
  } finally {
    await predictor.close();
  }
}

/** The result, or the message of what went wrong. */
export const answer = () => trainAndPredict().catch((error: Error) => ({ error: error.message }));
