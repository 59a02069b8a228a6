// What a service in production asks of a Predictor: several methods, new labels, and figures to watch.
import { nn, Predictor, torch, type PredictorBatchMessage, type PredictorCallMessage } from 'fulmen';
import { useChannel } from '../support/channels';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';
import { Labeller } from './served-models';

const scratch = useScratch();
const warnings = useWarnings();
const calls = useChannel<PredictorCallMessage>('fulmen:predictor:call');
const batches = useChannel<PredictorBatchMessage>('fulmen:predictor:batch');

const labeller = () => new Labeller({ classes: ['ham', 'spam'] });

async function checkpointOf(classes: string[]): Promise<string> {
  const state = new Labeller({ classes }).stateDict();
  await torch.save({ state_dict: state, hyper_parameters: { classes } }, scratch('model.ckpt'));
  return scratch('model.ckpt');
}

let predictor: Predictor<number[], string, string>;

beforeAll(async () => {
  predictor = await Predictor.create(labeller(), {
    name: 'mail',
    maxQueueSize: 4,
    dtypes: 'float32',
    methods: { twice: {}, describe: { dtypes: 'int64', padding: 0 }, spell: {} },
  });
});
afterAll(() => predictor.close());

describe('methods', () => {
  test('concurrent calls are batched by method', async () => {
    const results = await Promise.all([
      predictor.predict([1, 2], { method: 'twice' }),
      predictor.predict([1, 2]),
      predictor.predict([3, 4], { method: 'twice' }),
    ]);
    expect(results).toEqual([[2, 4], 'spam', [6, 8]]);
    expect(batches).toMatchObject([
      { name: 'mail', method: 'twice', size: 2, succeeded: true },
      { name: 'mail', method: 'predictStep', size: 1, succeeded: true },
    ]);
  });

  test('each has a collation of its own', async () => {
    const results = [[7], [8, 9]].map((ids) => predictor.predict(ids, { method: 'describe' }));
    expect((await Promise.all(results))[0]).toEqual({ dtype: 'int64', ids: [7, 0] });
  });

  test('a stream reads the one that it names', async () => {
    const letters = [];
    for await (const letter of predictor.stream('ab', { method: 'spell' })) letters.push(letter);
    expect(letters).toEqual(['a', 'b']);
  });

  test('one that was not listed is refused, although the model has it', async () => {
    await expect(predictor.predict([1], { method: 'train' })).rejects.toThrow(
      "'train' is not a valid method",
    );
    expect(() => predictor.stream('', { method: 'train' })).toThrow("'train' is not a valid method");
  });

  test('a model that lacks one is refused by create and by update', async () => {
    const refusal = "methods names 'twice', which is not a method of Linear";
    await expect(Predictor.create(new nn.Linear(2, 2), { methods: ['twice'] })).rejects.toThrow(refusal);
    await expect(predictor.update(new nn.Linear(2, 2))).rejects.toThrow(refusal);
  });
});

describe('diagnostics', () => {
  test('each call is published once, with its outcome', async () => {
    await Promise.allSettled([
      predictor.predict([1, 2], { signal: AbortSignal.abort() }),
      predictor.predict([Symbol() as never]),
      predictor.predict('text', { method: 'twice' }),
      ...[1, 2, 3, 4].map((x) => predictor.predict([x, x])),
    ]);
    const outcomes = calls.map(({ outcome }) => outcome).sort();
    expect(outcomes).toEqual(['aborted', 'busy', 'input', 'model', 'ok', 'ok', 'ok']);
  });

  test("a prediction's time in the queue is a part of its duration", async () => {
    await predictor.predict([1, 2]);
    expect(calls[0].queueMs).toBeGreaterThan(0);
    expect(calls[0].durationMs).toBeGreaterThan(calls[0].queueMs);
  });

  test('a stream is published when its reader leaves, or when it fails', async () => {
    for await (const letter of predictor.stream('ab', { method: 'spell' })) if (letter) break;
    await expect(predictor.stream('ab').next()).rejects.toThrow('no Labeller.generate');
    expect(calls).toMatchObject([
      { kind: 'stream', method: 'spell', outcome: 'ok' },
      { kind: 'stream', method: 'generate', outcome: 'model' },
    ]);
  });
});

test('a whole number is rounded to the float that dtypes asks for', async () => {
  await expect(predictor.predict([20_000_001, 1])).resolves.toBe('spam');
});

describe("a checkpoint's hyperparameters", () => {
  test("bring no warning if they are the model's", async () => {
    await predictor.update(await checkpointOf(['ham', 'spam']));
    expect(warnings).toEqual([]);
  });

  test("are named in a warning if they are not the model's", async () => {
    await predictor.update(await checkpointOf(['billing', 'shipping']));
    expect(warnings).toEqual([
      expect.stringMatching(/^Predictor.update: .*'classes'.*hparams: 'checkpoint'/),
    ]);
  });

  test("are served under hparams: 'checkpoint', even where they change a layer's size", async () => {
    const following = await Predictor.create(labeller(), { hparams: 'checkpoint' });
    await following.update(await checkpointOf(['billing', 'shipping', 'returns']));
    const label = await following.predict([1, 2]);
    await following.close();
    expect({ label, warnings }).toEqual({ label: 'returns', warnings: [] });
  });
});
