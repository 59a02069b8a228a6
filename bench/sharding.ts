// Peak resident memory of each rank, and the time of a step, under DDP and the three stages of sharding.
// Usage: npm run bench:sharding [-- <strategy>...]
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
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

const STRATEGIES = ['ddp', 'deepspeed_stage_1', 'deepspeed_stage_2', 'deepspeed_stage_3'];
const RANKS = 4;
const [VOCABULARY, WIDTH, LAYERS, LENGTH] = [8192, 1024, 8, 16];
/** With accumulation, stage 1 holds whole gradients beside the optimizer's state. The first step makes that state. */
const [STEPS, ACCUMULATION] = [2, 2];
/** Weights, gradients and AdamW's two moments, in float32. */
const DDP_BYTES = 16;

interface Report {
  rank: number;
  parameters: number;
  /** Bytes above the idle process, from its start to the end of `fit`. */
  peak: number;
  stepSeconds: number;
}

function resident(field: 'VmRSS' | 'VmHWM'): number {
  const status = readFileSync('/proc/self/status', 'utf8');
  return 1024 * Number(new RegExp(`${field}:\\s+(\\d+)`).exec(status)?.[1]);
}

class Transformer extends LightningModule {
  declare tokens: nn.Embedding;
  declare blocks: nn.TransformerEncoderLayer[];
  idle = 0;
  stepEnds: number[] = [];

  override configureModel(): void {
    this.idle = resident('VmRSS');
    this.tokens = new nn.Embedding(VOCABULARY, WIDTH);
    const layer = { dModel: WIDTH, nhead: 16, dimFeedforward: 4 * WIDTH, batchFirst: true, normFirst: true };
    this.blocks = Array.from({ length: LAYERS }, () => new nn.TransformerEncoderLayer(layer));
  }

  override trainingStep([ids]: [Tensor]): Tensor {
    const hidden = this.blocks.reduce((x, block) => block.forward(x), this.tokens.forward(ids));
    return F.crossEntropy(F.linear(hidden, this.tokens.weight).flatten(0, 1), ids.flatten());
  }

  override onTrainBatchEnd(): void {
    if (this.globalStep > this.stepEnds.length) this.stepEnds.push(performance.now());
  }

  override configureOptimizers(): optim.AdamW {
    return new optim.AdamW(this.parameters(), { lr: 1e-4 });
  }
}

async function runRank(strategy: string): Promise<void> {
  const trainer = new Trainer({
    strategy,
    accelerator: 'cpu',
    devices: RANKS,
    barebones: true,
    maxEpochs: 1,
    accumulateGradBatches: ACCUMULATION,
    gradientClipVal: 1,
  });
  const model = new Transformer();
  const ids = torch.randint(VOCABULARY, [RANKS * STEPS * ACCUMULATION, LENGTH]);
  await trainer.fit(model, new DataLoader(new TensorDataset(ids), { batchSize: 1 }));
  const report: Report = {
    rank: trainer.globalRank,
    parameters: model.parameters().reduce((sum, parameter) => sum + parameter.numel(), 0),
    peak: resident('VmHWM') - model.idle,
    stepSeconds: (model.stepEnds[STEPS - 1] - model.stepEnds[0]) / (STEPS - 1) / 1000,
  };
  console.log(JSON.stringify(report));
}

function measure(strategy: string): void {
  const args = [...process.execArgv, process.argv[1], '--run', strategy];
  const reports = execFileSync(process.execPath, args, {
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'inherit'],
  })
    .split('\n')
    .flatMap((line) => (line.startsWith('{') ? (JSON.parse(line) as Report) : []))
    .sort((a, b) => a.rank - b.rank);
  const [{ parameters, stepSeconds }] = reports;
  const peaks = reports.map(({ peak }) => peak);
  const share = Math.max(...peaks) / (DDP_BYTES * parameters);
  console.log(
    `${strategy}: ${(parameters / 1e6).toFixed(1)}M parameters, peaks of ${peaks.map((peak) => Math.round(peak / 2 ** 20)).join(', ')} MiB, ` +
      `${share.toFixed(2)} of ${DDP_BYTES} bytes a parameter, ${stepSeconds.toFixed(1)} s a step`,
  );
}

const given = process.argv.slice(2);
if (given[0] === '--run') void runRank(given[1]);
else (given.length > 0 ? given : STRATEGIES).forEach(measure);
