// Shows that memory stays flat over 20,000 steps with no `dispose` in user code: `npm run bench:memory`.
// Each style of loop runs in a process of its own, and the benchmark fails if one grows.
import { spawnSync } from 'node:child_process';
import {
  DataLoader,
  F,
  LightningModule,
  nn,
  optim,
  TensorDataset,
  torch,
  Trainer,
  type Tensor,
} from 'fulmen';

const STEPS = 20_000;
const BATCH = 32;
const SAMPLES = 5;

const readings: { step: number; tensors: number; peakMiB: number }[] = [];

function read(step: number): void {
  if (step % (STEPS / SAMPLES) > 0) return;
  readings.push({
    step,
    tensors: torch.liveTensors(),
    peakMiB: Math.round(process.resourceUsage().maxRSS / 1024),
  });
}

class Model extends LightningModule {
  net = new nn.Sequential(new nn.Linear(256, 128), new nn.ReLU(), new nn.Linear(128, 2));

  loss([x, y]: Tensor[]): Tensor {
    return F.mseLoss(this.net.forward(x), y);
  }

  trainingStep(batch: Tensor[]): Tensor {
    const loss = this.loss(batch);
    this.log('loss', loss, { onEpoch: true });
    return loss;
  }

  onTrainBatchEnd(): void {
    read(this.globalStep);
  }

  configureOptimizers() {
    return new optim.Adam(this.parameters());
  }
}

function byHand(around: (step: () => void) => void): void {
  const model = new Model();
  const optimizer = model.configureOptimizers();
  for (let step = 1; step <= STEPS; step++) {
    around(() => {
      optimizer.zeroGrad();
      model.loss([torch.randn([BATCH, 256]), torch.randn([BATCH, 2])]).backward();
      optimizer.step();
    });
    read(step);
  }
}

/** Each style, with the factor by which its peak may grow between the second reading and the last. */
const styles: Record<string, [run: () => unknown, growth: number]> = {
  Trainer: [
    () => {
      const data = new TensorDataset(torch.randn([100 * BATCH, 256]), torch.randn([100 * BATCH, 2]));
      const trainer = new Trainer({
        maxSteps: STEPS,
        logger: false,
        enableCheckpointing: false,
        enableProgressBar: false,
        enableModelSummary: false,
      });
      return trainer.fit(new Model(), new DataLoader(data, { batchSize: BATCH, shuffle: true }));
    },
    1.05,
  ],
  'torch.scope': [() => byHand(torch.scope), 1.05],
  'no scope, never yielding': [() => byHand((step) => step()), 1.25],
};

const style = process.argv[2];
if (style) {
  const [run, growth] = styles[style];
  await run();
  console.log(style);
  console.table(readings);
  if (readings[SAMPLES - 1].peakMiB > growth * readings[1].peakMiB) throw new Error(`${style}: memory grew.`);
} else {
  for (const name of Object.keys(styles)) {
    const { status } = spawnSync(process.execPath, [...process.execArgv, process.argv[1], name], {
      stdio: 'inherit',
    });
    if (status !== 0) process.exitCode = 1;
  }
}
