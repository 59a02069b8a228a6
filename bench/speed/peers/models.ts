// The workloads of `../../models.ts` in Fulmen. `../session.ts` describes what a peer reports.
import { readSync, writeSync } from 'node:fs';
import { DataLoader, LightningModule, optim, TensorDataset, torch, Trainer, type Tensor } from 'fulmen';
import {
  AutoModelForCausalLM,
  AutoModelForSequenceClassification,
  type SequenceClassifier,
} from 'fulmen/models';
import type { Plan } from '../workloads';

const plan = JSON.parse(process.argv[2]) as Plan;
const CHANNEL = 3;
const NEW_TOKENS = 64;

let started = 0;

function endRound(loss: number): void {
  writeSync(CHANNEL, `${loss} ${(performance.now() - started) / 1000}\n`);
  readSync(CHANNEL, Buffer.alloc(1));
  started = performance.now();
}

/** Rows of random tokens. Each but the first of a batch has up to a half of padding. */
function makeRows(count: number): [ids: Tensor, mask: Tensor] {
  const ids = torch.randint(1000, 20_000, [count, plan.length]);
  const lengths = torch
    .randint(plan.length / 2, plan.length + 1, [count, 1])
    .set(`::${plan.batchSize}`, plan.length);
  const mask = torch.arange(plan.length).lt(lengths).long();
  return [ids.mul(mask), mask];
}

class Classifier extends LightningModule {
  constructor(readonly model: SequenceClassifier) {
    super();
  }

  override trainingStep([inputIds, attentionMask, labels]: Tensor[]): Tensor {
    if (this.globalStep === 0) torch.manualSeed(1);
    const { loss } = this.model.forward({ inputIds, attentionMask, labels });
    this.log('loss', loss);
    return loss;
  }

  override onTrainBatchEnd({ loss }: { loss: Tensor }): void {
    if (this.globalStep === 1) writeSync(CHANNEL, 'started\n');
    if (this.globalStep % plan.steps === 0) endRound(loss.item());
  }

  override configureOptimizers(): optim.Optimizer {
    return new optim.AdamW(this.parameters(), { lr: 2e-5 });
  }
}

async function fineTune(): Promise<void> {
  const name = 'sentence-transformers/all-MiniLM-L6-v2';
  const data = new TensorDataset(...makeRows(plan.samples), torch.randint(3, [plan.samples]));
  const model = await AutoModelForSequenceClassification.fromPretrained(name, { numLabels: 3 });
  const trainer = new Trainer({ accelerator: 'cpu', maxSteps: plan.rounds * plan.steps });
  await trainer.fit(new Classifier(model.train()), new DataLoader(data, { batchSize: plan.batchSize }));
}

/** It reports the mean of the tokens as its loss, which shows whether the peers wrote the same. */
async function generate(): Promise<void> {
  const [inputIds, attentionMask] = makeRows(plan.batchSize).map((rows) => rows.flip([1]));
  const model = await AutoModelForCausalLM.fromPretrained('HuggingFaceTB/SmolLM2-135M-Instruct');
  const options = { minNewTokens: NEW_TOKENS, maxNewTokens: NEW_TOKENS, doSample: false };
  writeSync(CHANNEL, 'started\n');
  for (let tokens = NEW_TOKENS; tokens <= plan.rounds * plan.steps; tokens += NEW_TOKENS) {
    const rows = await model.generate({ inputIds, attentionMask }, options);
    if (tokens % plan.steps === 0) endRound(rows.double().mean().item());
  }
}

torch.manualSeed(0);
await (plan.inference ? generate() : fineTune());
