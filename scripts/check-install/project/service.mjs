// Trains in another process and predicts on another thread, each of which must find Fulmen and libtorch again.
import { DataLoader, Predictor, TensorDataset, torch, Trainer } from 'fulmen';
import { Line } from './line.mjs';

const x = torch.linspace(-1, 1, 64).unsqueeze(1);
const loader = new DataLoader(new TensorDataset(x, x.mul(3)), { batchSize: 16, shuffle: true });
const { checkpointPath } = await new Trainer({ maxEpochs: 20 }).start(new Line(), loader).result;

const predictor = await Predictor.create(new Line(), { ckptPath: checkpointPath });
const [slope] = await predictor.predict([1]);
await predictor.close();
console.log(`slope ${slope.toFixed(2)}`);
