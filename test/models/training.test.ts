// The models under the Trainer, in other processes, and in a Predictor.
import { execFileSync } from 'node:child_process';
import {
  applyLora,
  DataLoader,
  FSDPStrategy,
  Predictor,
  torch,
  type Tensor,
  type TrainerOptions,
} from 'fulmen';
import {
  AutoModelForCausalLM,
  AutoModelForSequenceClassification,
  AutoModelForTokenClassification,
} from 'fulmen/models';
import { FineTuner, LlamaDecoderLayer, type ModelInputs, type ModelWithHead } from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { LoadedLate } from './own-family';
import { AUTO, batchFor, headsOf, ids, shaken, TINY, VOCABULARY } from './tiny';

const scratch = useScratch();
const WITHIN = { rtol: 0, atol: 1e-4 };

/** Four rows without padding, so that two ranks' losses have the mean of one's. */
function texts(batchSize: number) {
  const rows = torch.randint(3, VOCABULARY, [4, 6], { generator: new torch.Generator().manualSeed(0) });
  return new DataLoader(
    [...rows].map((inputIds) => ({ inputIds, labels: inputIds })),
    { batchSize },
  );
}

function llama() {
  torch.manualSeed(0);
  return shaken(AutoModelForCausalLM.fromConfig(TINY.llama, { tieWordEmbeddings: true }));
}

/** The samples of one batch. */
function loaderOf(batch: ModelInputs) {
  const sample = (row: number) =>
    Object.fromEntries(Object.entries(batch).map(([name, rows]: [string, Tensor]) => [name, rows.get(row)]));
  return new DataLoader([0, 1, 2].map(sample), { batchSize: 3 });
}

describe('FineTuner', () => {
  test('teaches a classifier its labels, and logs its accuracy', async () => {
    torch.manualSeed(0);
    const model = AutoModelForSequenceClassification.fromConfig(TINY.bert, { numLabels: 3 });
    const loader = loaderOf({ ...batchFor(model), labels: ids([2, 0, 1]) });
    const trainer = quietTrainer({ maxEpochs: 40, checkValEveryNEpoch: 40 });
    const { metrics } = await trainer.fit(new FineTuner(model, { lr: 0.02 }), loader, loader);
    expect(metrics).toMatchObject({ val_acc: 1, val_loss: expect.closeTo(0, 0) as number });
  });

  test('leaves padding out of the accuracy of tokens', async () => {
    const model = AutoModelForTokenClassification.fromConfig(TINY.bert).eval();
    const batch = batchFor(model);
    const labels = model.forward(batch).logits.argmax(-1).maskedFill(batch.attentionMask!.eq(0), -100);
    expect(await quietTrainer().test(new FineTuner(model), loaderOf({ ...batch, labels }))).toMatchObject([
      { test_acc: 1 },
    ]);
  });

  test('warms the rate up, and then lowers it to 0', async () => {
    const rates: number[] = [];
    const note = callback({
      onTrainBatchStart: (trainer) => void rates.push(trainer.optimizers[0].paramGroups[0].lr),
    });
    await quietTrainer({ maxEpochs: 6, callbacks: [note] }).fit(
      new FineTuner(llama(), { lr: 0.04, warmupSteps: 2 }),
      texts(4),
    );
    assertClose(rates, [0, 0.02, 0.04, 0.03, 0.02, 0.01]);
  });

  test('refuses a batch without labels', () =>
    expect(
      quietTrainer().fit(new FineTuner(llama()), loaderOf({ inputIds: ids([[3], [4], [5]]) })),
    ).rejects.toThrow(/a batch must be an object with labels/));
});

describe('with no static source, a model', () => {
  const adapted = () => shaken(applyLora(llama(), { targetModules: ['q_proj', 'v_proj'] }));

  async function tuned(model: ModelWithHead, options: TrainerOptions & { devices: number }) {
    await quietTrainer({ maxEpochs: 3, ...options }).fit(
      new FineTuner(model, { lr: 1e-3 }),
      texts(4 / options.devices),
    );
    return model.stateDict();
  }

  test('learns the same in shards on two ranks, with checkpointed layers', async () => {
    const strategy = new FSDPStrategy({
      autoWrapPolicy: [LlamaDecoderLayer],
      activationCheckpointingPolicy: [LlamaDecoderLayer],
    });
    assertClose(await tuned(llama(), { strategy, devices: 2 }), await tuned(llama(), { devices: 1 }), WITHIN);
  });

  test('learns the same adapters in a job, with gradient checkpointing', async () => {
    const model = adapted().gradientCheckpointingEnable();
    await quietTrainer({ maxEpochs: 3, defaultRootDir: scratch() }).start(
      new FineTuner(model, { lr: 1e-3 }),
      texts(4),
    ).result;
    assertClose(model.stateDict(), await tuned(adapted(), { devices: 1 }), WITHIN);
  });

  test('predicts and streams in a Predictor', async () => {
    const model = llama().eval();
    const predictor = await Predictor.create(model, { dtypes: 'int64' });
    try {
      const { logits } = (await predictor.predict({ inputIds: [3, 4] })) as { logits: number[][] };
      assertClose(
        logits,
        model
          .forward(ids([[3, 4]]))
          .logits.get(0)
          .tolist(),
        WITHIN,
      );
      const steps: unknown[] = [];
      for await (const step of predictor.stream([3, 4], { args: [{ maxNewTokens: 4 }] })) steps.push(step);
      expect(steps).toEqual([...model.stream([3, 4], { maxNewTokens: 4 })]);
    } finally {
      await predictor.close();
    }
  });
});

describe.each(['roberta', 'distilbert', 'gpt2', 'mistral', 't5', 'vit', 'resnet'] as const)(
  'compiled steps of %s',
  (family) => {
    async function tuned(compile: TrainerOptions['compile']) {
      torch.manualSeed(0);
      const model = shaken(AUTO[headsOf(family)[0]].fromConfig(TINY[family]) as ModelWithHead);
      const trainer = quietTrainer({ maxEpochs: 4, compile });
      const { metrics } = await trainer.fit(
        new FineTuner(model, { lr: 1e-3 }),
        loaderOf(batchFor(model, 'left')),
      );
      return { weights: model.stateDict(), loss: metrics.train_loss, stats: trainer.compileStats };
    }

    test("are replayed, and have an eager run's bits", async () => {
      const { weights, stats } = await tuned('exact');
      expect(stats).toMatchObject({ reasons: [], programs: 1 });
      assertClose(weights, (await tuned(false)).weights, { rtol: 0, atol: 0 });
    });

    test("have nearly its loss with Fulmen's kernels", async () =>
      assertClose((await tuned(true)).loss, (await tuned(false)).loss, WITHIN));
  },
);

test('a model that configureModel loads goes straight into the shards of two ranks', async () => {
  await llama().savePretrained(scratch());
  const train = async (options: TrainerOptions & { devices: number }) => {
    const module = new LoadedLate({ folder: scratch() });
    await quietTrainer({ maxEpochs: 2, ...options }).fit(module, texts(4 / options.devices));
    return module.stateDict();
  };
  assertClose(await train({ strategy: 'fsdp', devices: 2 }), await train({ devices: 1 }), WITHIN);
});

test("import 'fulmen' loads none of fulmen/models or fulmen/vision", () => {
  const script =
    "require('fulmen'); console.log(Object.keys(require.cache).filter((file) => /dist.(models|vision)/.test(file)).length)";
  expect(
    execFileSync(process.execPath, ['--input-type=commonjs', '-e', script], { encoding: 'utf8' }).trim(),
  ).toBe('0');
});
