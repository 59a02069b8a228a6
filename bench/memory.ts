// Shows that memory stays flat over 20,000 steps with no `dispose` in user code: `npm run bench:memory`.
// Each style of loop runs in a process of its own, and the benchmark fails if one grows. `--heap 150` first fills
// the JavaScript heap with that many MB, as a service would have, which makes each full collection slow.
import { spawnSync } from 'node:child_process';
import { parseArgs } from 'node:util';
import { GCProfiler } from 'node:v8';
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

const { values: options, positionals } = parseArgs({
  options: { heap: { type: 'string', default: '0' }, steps: { type: 'string', default: '20000' } },
  allowPositionals: true,
});
const STEPS = Number(options.steps);
const BATCH = 32;
const SAMPLES = 5;

const readings: { step: number; peakMiB: number }[] = [];

/** It does not count tensors, because that collects and so would hide growth. */
function read(step: number): void {
  if (step % (STEPS / SAMPLES) > 0) return;
  readings.push({ step, peakMiB: Math.round(process.resourceUsage().maxRSS / 1024) });
}

/** Small linked objects, which are the dearest kind for the collector to mark. */
function fillHeap(megabytes: number): object[] {
  const objects: object[] = [];
  const target = process.memoryUsage().heapUsed + megabytes * 1e6;
  while (process.memoryUsage().heapUsed < target) {
    for (let i = 0; i < 10_000; i++) objects.push({ name: `user ${objects.length}`, roles: [i] });
  }
  return objects;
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

/** The factor by which the peak may grow between the second reading and the last. */
const GROWTH = 1.05;

const styles: Record<string, () => unknown> = {
  Trainer: () => {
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
  'torch.scope': () => byHand(torch.scope),
  'no scope, never yielding': () => byHand((step) => step()),
};

async function measure(style: string): Promise<void> {
  const heap = fillHeap(Number(options.heap));
  const profiler = new GCProfiler();
  profiler.start();
  const start = process.cpuUsage();
  await styles[style]();
  const { user, system } = process.cpuUsage(start);
  const { statistics } = profiler.stop();
  const full = statistics.filter(({ gcType }) => gcType === 'MarkSweepCompact').length;

  console.log(
    `${style}, beside ${heap.length} objects: ${((user + system) / 1000 / STEPS).toFixed(3)} ms of CPU a step,`,
  );
  console.log(
    `${statistics.length - full} minor and ${full} full collections, ${torch.liveTensors()} tensors left.`,
  );
  console.table(readings);
  if (readings[SAMPLES - 1].peakMiB > GROWTH * readings[1].peakMiB) throw new Error(`${style}: memory grew.`);
}

if (positionals.length > 0) {
  await measure(positionals[0]);
} else {
  for (const style of Object.keys(styles)) {
    const { status } = spawnSync(process.execPath, [...process.execArgv, ...process.argv.slice(1), style], {
      stdio: 'inherit',
    });
    if (status !== 0) process.exitCode = 1;
  }
}
