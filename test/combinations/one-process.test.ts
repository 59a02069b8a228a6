// Models by name together with compile, a Fabric, a resume and a Predictor.
import { DataLoader, Fabric, ModelCheckpoint, Predictor, torch, type DType } from 'fulmen';
import { FineTuner, type CausalLM } from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { ids } from '../models/tiny';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { adapted, llama, PROMPT, ROWS, WRITING } from './fixtures/llama';

const scratch = useScratch();

function texts() {
  const samples = [...ids(ROWS)].map((inputIds) => ({ inputIds, labels: inputIds }));
  return new DataLoader(samples, { batchSize: 1, shuffle: true });
}

/** A set that gains the dtype of all logits that `model` computes from now on. */
function logitDtypesOf(model: CausalLM): Set<DType> {
  const dtypes = new Set<DType>();
  model.lmHead.registerForwardHook((_layer, _inputs, logits) => void dtypes.add(logits.dtype));
  return dtypes;
}

test('compiled training of adapters with dropout resumes to the same bits', async () => {
  async function train(ckptPath?: string) {
    const tuner = new FineTuner(adapted({ loraDropout: 0.3 }), { lr: 0.01 });
    const callbacks = new ModelCheckpoint({
      dirpath: scratch(),
      filename: '{step}',
      everyNTrainSteps: 5,
    });
    const trainer = quietTrainer({
      maxSteps: 9,
      maxEpochs: 5,
      compile: true,
      enableCheckpointing: true,
      callbacks,
    });
    await trainer.fit(tuner, texts(), { ckptPath });
    return { weights: tuner.stateDict(), replayed: trainer.compileStats.replayed };
  }
  const [unbroken, resumed] = [await train(), await train(scratch('step=5.ckpt'))];
  expect(resumed.replayed).toBeGreaterThan(0);
  assertClose(resumed.weights, unbroken.weights, { rtol: 0, atol: 0 });
});

test('a compiled model writes the same text each time as an eager one', async () => {
  const write = async (model: CausalLM) =>
    (await model.generate(PROMPT, { ...WRITING, numBeams: 2 })).tolist();
  const [compiled, expected] = [torch.compile(adapted()), await write(adapted())];
  for (let call = 0; call < 3; call++) expect(await write(compiled)).toEqual(expected);
});

describe("a language model writes in a Fabric's mixed precision", () => {
  test.each<[string, (model: Awaited<ReturnType<typeof setUp>>) => unknown]>([
    ['with generate', (model) => model.generate(PROMPT, WRITING)],
    ['with stream', (model) => [...model.stream(PROMPT, WRITING)]],
    [
      'once generate is marked',
      (model) => (model.markForwardMethod('generate'), model.generate(PROMPT, WRITING)),
    ],
  ])('%s', async (_, write) => {
    const model = await setUp();
    const dtypes = logitDtypesOf(model);
    await write(model);
    expect([...dtypes]).toEqual(['bfloat16']);
  });

  function setUp() {
    return new Fabric({ accelerator: 'cpu', precision: 'bf16-mixed' }).setup(llama());
  }
});

test('a stream that was made outside autocast computes in the one that it is read in', () => {
  const model = llama();
  const [dtypes, stream] = [logitDtypesOf(model), model.stream(PROMPT, WRITING)];
  torch.autocast({ deviceType: 'cpu' }, () => [...stream]);
  expect([...dtypes]).toEqual(['bfloat16']);
});

test('a Predictor takes the file of savePretrained, which holds a tied weight once', async () => {
  const trained = adapted();
  await trained.savePretrained(scratch());
  const ckptPath = scratch('model.safetensors');
  const predictor = await Predictor.create<object, { logits: number[][] }>(llama(), {
    ckptPath,
    dtypes: 'int64',
  });
  const { logits } = await predictor.predict({ inputIds: PROMPT }).finally(() => predictor.close());
  assertClose(
    logits,
    trained
      .forward(ids([PROMPT]))
      .logits.get(0)
      .tolist(),
    { rtol: 0, atol: 1e-5 },
  );
});

test('FineTuner.loadFromCheckpoint says how to load the weights instead', async () => {
  const trainer = quietTrainer();
  await trainer.fit(new FineTuner(llama()), texts());
  await trainer.saveCheckpoint(scratch('tuned.ckpt'));
  await expect(FineTuner.loadFromCheckpoint(scratch('tuned.ckpt'))).rejects.toThrow(
    /a checkpoint cannot rebuild.*loadStateDict/,
  );
});

test("a Predictor of a FineTuner takes that FineTuner's checkpoints", async () => {
  const [tuner, trainer] = [new FineTuner(llama(), { lr: 0.01 }), quietTrainer()];
  await trainer.fit(tuner, texts());
  await trainer.saveCheckpoint(scratch('tuned.ckpt'));
  const predictor = await Predictor.create<object, { logits: number[][] }>(new FineTuner(llama()), {
    dtypes: 'int64',
    hparams: 'model',
  });
  await predictor.update(scratch('tuned.ckpt'));
  const { logits } = await predictor.predict({ inputIds: PROMPT }).finally(() => predictor.close());
  const expected = tuner.model.eval().forward(ids([PROMPT])).logits;
  assertClose(logits, expected.get(0).tolist(), { rtol: 0, atol: 1e-5 });
});
