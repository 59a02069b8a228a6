import { execFileSync } from 'node:child_process';
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { applyLora, DataLoader, defaultCollate, nn, Predictor, PredictorError, serialize } from 'fulmen';
import { TensorDataset, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { writeProgram, type ProgramCase } from '../support/programs';
import { reference } from '../support/reference';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { Classifier, Probe, probeOf, type Order } from './served-models';

type Served = Predictor<Order, { y: number[]; size: number }, number>;

const scratch = useScratch();

const report = async (predictor: Served) =>
  (await predictor.predict({ x: 0, order: 'report' })) as unknown as ReturnType<Probe['report']>;

const failure = (code: string, message: RegExp): unknown =>
  expect.objectContaining({
    name: 'PredictorError',
    code,
    message: expect.stringMatching(message) as unknown,
  });

const outcomes = (calls: Promise<unknown>[]) =>
  Promise.all(calls.map((call) => call.catch((error: unknown) => error)));

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found: T[] = [];
  for await (const item of items) found.push(item);
  return found;
}

/** A file for the model to wait for. */
function gate() {
  const file = scratch('gate');
  const reached = async () => {
    while (!existsSync(`${file}.reached`)) await setTimeout(2);
  };
  return { file, reached, open: () => writeFileSync(file, '') };
}

function expectClose(actual: unknown, model: nn.Module, ...inputs: Tensor[]): void {
  assertClose(torch.tensor(actual as number[]), (model.eval().forward(...inputs) as Tensor).detach());
}

describe('one Predictor', () => {
  let predictor: Served;
  let before: { rng: unknown; threads: number };
  const processState = () => ({ rng: torch.getRngState().tolist(), threads: torch.getNumThreads() });

  beforeAll(async () => {
    before = processState();
    predictor = await Predictor.create(probeOf(2), {
      maxBatchSize: 4,
      maxQueueSize: 12,
      maxStreams: 3,
      numThreads: 3,
    });
  });
  afterAll(() => predictor.close());

  test("runs on another thread in eval and inference mode, and leaves the caller's generator and threads", async () => {
    const seen = await report(predictor);
    expect(seen).toMatchObject({ training: false, inference: true, threads: 3 });
    expect(seen.threadId).toBeGreaterThan(0);
    expect(processState()).toEqual(before);
  });

  test('batches concurrent calls, and gives each its own row in the realm of the caller', async () => {
    const results = await Promise.all([0, 1, 2, 3, 4, 5].map((i) => predictor.predict({ x: [i] })));
    expect(results).toStrictEqual([4, 4, 4, 4, 2, 2].map((size, i) => ({ y: [2 * i], size })));
  });

  test('takes arrays, typed arrays and tensors as they were at the call, and batches like with like', async () => {
    const [array, typed] = [[1, 2], Float32Array.of(9, 3, 4, 9).subarray(1, 3)];
    const calls = [array, typed, [5], [6, 7]].map((x) => predictor.predict({ x }));
    torch.scope(
      () =>
        void calls.push(
          predictor.predict({
            x: torch
              .tensor([
                [1, 8],
                [0, 9],
              ])
              .get(':', 1),
          }),
        ),
    );
    array.fill(0);
    typed.fill(0);
    expect(await Promise.all(calls)).toEqual([
      { y: [2, 4], size: 2 },
      { y: [6, 8], size: 1 },
      { y: [10], size: 1 },
      { y: [12, 14], size: 2 },
      { y: [16, 18], size: 1 },
    ]);
  });

  test('splits tuples, objects and lists of an output alike in a batch of any size', async () => {
    for (const size of [1, 2]) {
      const calls = Array.from({ length: size }, () => predictor.predict({ x: [1, 5], order: 'nested' }));
      expect((await Promise.all(calls))[0]).toEqual([[1, 5], { words: 'nested', best: 1, version: 2 }]);
    }
  });

  const circular: unknown[] = [];
  circular.push(circular, circular);
  test.each([
    [{ x: [1, 'two'], order: '' }, 'model', /the model failed on this input/],
    [{ x: [1, null], order: '' }, 'input', /^Predictor.predict: input.x is null/],
    [{ x: [[1], [2, 3]], order: '' }, 'input', /input.x has shape \[2, 2\]/],
    [{ x: [1, 2 ** 24 + 1], order: '' }, 'input', /16777217, which float32 cannot hold exactly/],
    [{ x: [1, () => 2] }, 'input', /input.x\[1\] is a function/],
    [{ x: new Map() }, 'input', /input.x is an instance of Map/],
    [{ x: circular }, 'input', /nested more than 256 deep/],
    [{ x: new Array(2 ** 30) }, 'input', /more than 16777216 items/],
    [null, 'input', /input is null/],
    [{ x: [1, 2], order: 'throw' }, 'model', /failed on this input: out of range/],
    [{ x: [1, 2], order: 'mean' }, 'model', /first dimension is the batch/],
  ])('a bad sample fails alone (%#)', async (bad, code, message) => {
    const good = (i: number) => ({ x: [i, i], order: '' });
    const results = await outcomes(
      [good(1), bad as Order, good(2), good(3)].map((x) => predictor.predict(x)),
    );
    expect(results).toMatchObject([{ y: [2, 2] }, failure(code, message), { y: [4, 4] }, { y: [6, 6] }]);
  });

  test("the model's own error is the cause, with its stack", async () => {
    const [error] = await outcomes([predictor.predict({ x: 1, order: 'throw' })]);
    expect(error).toBeInstanceOf(PredictorError);
    expect((error as Error).cause).toMatchObject({ name: 'RangeError' });
    expect(((error as Error).cause as Error).stack).toContain('served-models');
  });

  test('a full queue refuses at once, and an abort frees its places without reaching the model', async () => {
    const { file, reached, open } = gate();
    const { predictions } = predictor.stats;
    const running = predictor.predict({ x: 1, order: file });
    await reached();
    const controller = new AbortController();
    const waiting = Array.from({ length: 12 }, () =>
      predictor.predict({ x: 1 }, { signal: controller.signal }),
    );
    const refused = predictor.predict({ x: 1 });
    controller.abort('gone');
    expect(await outcomes([refused, ...waiting])).toEqual([
      failure('busy', /maxQueueSize/),
      ...waiting.map(() => 'gone'),
    ]);
    await expect(predictor.predict({ x: 1 }, { signal: controller.signal })).rejects.toBe('gone');
    const next = predictor.predict({ x: 4 });
    open();
    expect(await Promise.all([running, next])).toMatchObject([{ y: 2 }, { y: 8 }]);
    expect(predictor.stats).toMatchObject({ queued: 0, predictions: predictions + 2 });
  });

  test('frees the tensors of batches, failures and old weights', async () => {
    const { tensors } = await report(predictor);
    await torch.save(probeOf(2).stateDict(), scratch('weights.pt'));
    for (const source of [probeOf(2), scratch('weights.pt'), scratch('weights.pt')]) {
      await predictor.update(source);
      await outcomes(['', 'throw', ''].map((order) => predictor.predict({ x: [1], order })));
    }
    // Each version's cache is the collector's to free.
    expect((await report(predictor)).tensors).toBeLessThanOrEqual(tensors + 9);
  });

  test('streams what the generator yields, and passes its error on', async () => {
    expect(await all(predictor.stream('', { args: [4] }))).toEqual([0, 2, 4, 6]);
    const stream = predictor.stream('throw');
    expect((await stream.next()).value).toBe(0);
    await expect(stream.next()).rejects.toEqual(failure('model', /^Predictor.stream: .*no more/));
    expect(predictor.stats.streams).toBe(0);
  });

  test('a seeded stream repeats beside others', async () => {
    const draws = await Promise.all(
      [7, 8, 7].map((seed) => all(predictor.stream('noise', { args: [3], seed }))),
    );
    expect(draws[0]).toEqual(draws[2]);
    expect(draws[0]).not.toEqual(draws[1]);
  });

  test('a stream stays one item ahead of its reader, shares the thread, and is closed when the reader leaves', async () => {
    const start = await report(predictor);
    for await (const item of predictor.stream('')) {
      expect((await report(predictor)).produced - start.produced).toBe(item / 2 + 2);
      if (item === 4) break;
    }
    expect((await report(predictor)).closed).toBe(start.closed + 1);
  });

  test('an abort ends a stream at once, also while the model is busy, and frees its place', async () => {
    const { file, reached, open } = gate();
    const { closed } = await report(predictor);
    const controller = new AbortController();
    const streams = ['', '', file].map((order) => predictor.stream(order, { signal: controller.signal }));
    for (const stream of streams) await stream.next();
    await expect(predictor.stream('').next()).rejects.toEqual(failure('busy', /maxStreams/));
    const waiting = streams[2].next();
    await reached();
    controller.abort('gone');
    expect(predictor.stats.streams).toBe(0);
    expect(await outcomes([waiting, streams[0].next()])).toEqual(['gone', 'gone']);
    open();
    expect((await report(predictor)).closed).toBe(closed + 3);
  });

  test('updates apply in order and drop no call, and an open stream keeps its weights', async () => {
    const stream = predictor.stream('', { args: [4] });
    await stream.next();
    await torch.saveSafetensors(probeOf(4).stateDict(), scratch('model.safetensors'));
    let updating = true;
    const updates = Promise.all(
      [probeOf(3), pathToFileURL(scratch('model.safetensors'))].map((x) => predictor.update(x)),
    );
    void updates.finally(() => (updating = false));
    const seen: number[] = [];
    while (updating) seen.push((await predictor.predict({ x: [1] })).y[0]);
    expect(seen).toEqual(seen.toSorted());
    expect(await predictor.predict({ x: 1 })).toMatchObject({ y: 4 });
    expect(await all(stream)).toEqual([2, 4, 6]);
  });

  test('an update from a file gets its turns while callers keep the model busy', async () => {
    await torch.save(probeOf(7).stateDict(), scratch('weights.pt'));
    const caller = async () => {
      for (let calls = 0; calls < 100; calls++)
        if ((await predictor.predict({ x: [1], order: 'sleep' })).y[0] === 7) return true;
      return false;
    };
    const callers = Array.from({ length: 12 }, caller);
    await predictor.update(scratch('weights.pt'));
    expect(await Promise.all(callers)).not.toContain(false);
  });

  test('a wrong update leaves the old weights serving', async () => {
    await predictor.update(probeOf(5));
    await torch.save({ scale: torch.zeros([3]) }, scratch('other.pt'));
    await torch.save([1], scratch('list.pt'));
    writeFileSync(scratch('page.ckpt'), '<!doctype html>');
    class Local extends nn.Module {}
    const sources = [
      ...['other.pt', 'list.pt', 'page.ckpt', 'absent.ckpt'].map((name) => scratch(name)),
      new Local(),
      5,
    ];
    expect(await outcomes(sources.map((source) => predictor.update(source as string)))).toMatchObject([
      failure('load', /Size mismatch for scale/),
      failure('load', /neither a checkpoint nor a state dict/),
      failure('load', /HTML/),
      failure('load', /no such file/),
      { message: expect.stringMatching(/model cannot travel/) as unknown },
      { message: 'Predictor.update: expected an nn.Module or the path of a file, received 5.' },
    ]);
    expect(await predictor.predict({ x: 1 })).toMatchObject({ y: 5 });
  });

  test('a sample that kills the thread fails alone, and the newest weights serve on without their file', async () => {
    const predictor: Served = await Predictor.create(probeOf(2));
    await torch.save(probeOf(6).stateDict(), scratch('weights.pt'));
    await predictor.update(scratch('weights.pt'));
    rmSync(scratch('weights.pt'));
    const stream = predictor.stream('');
    await stream.next();
    const results = await outcomes(['', 'exit', ''].map((order) => predictor.predict({ x: 1, order })));
    expect(results).toMatchObject([{ y: 6 }, failure('crashed', /exited with code 3/), { y: 6 }]);
    await expect(all(stream)).rejects.toEqual(failure('crashed', /^Predictor.stream/));
    expect(predictor.stats).toMatchObject({ restarts: 2, streams: 0 });
    await predictor.close();
  });

  test('close answers what was accepted, ends streams and refuses the rest', async () => {
    await predictor.update(probeOf(6));
    const stream = predictor.stream('');
    await stream.next();
    const accepted = [predictor.update(probeOf(6)), ...[1, 2, 3, 4, 5].map((x) => predictor.predict({ x }))];
    await Promise.all([predictor.close(), predictor.close()]);
    expect((await Promise.all(accepted)).map((result) => result?.y)).toEqual([undefined, 6, 12, 18, 24, 30]);
    const late = [
      stream.next(),
      predictor.predict({ x: 1 }),
      predictor.stream('').next(),
      predictor.update(new Probe()),
    ];
    expect(await outcomes(late)).toEqual(late.map(() => failure('closed', /is closed/)));
  });
});

test('maxWaitMs holds a batch until it is full, padding joins lengths, and force closes a model that hangs', async () => {
  const options = { maxBatchSize: 2, maxWaitMs: 1e6, padding: { x: 0 }, dtypes: { x: 'int64' } } as const;
  const predictor: Served = await Predictor.create(new Probe(), options);
  const first = predictor.predict({ x: [1] });
  await setTimeout(20);
  expect(await Promise.all([first, predictor.predict({ x: [2, 3] })])).toEqual([
    { y: [1, 0], size: 2 },
    { y: [2, 3], size: 2 },
  ]);

  const { file, reached } = gate();
  const stuck = outcomes([predictor.predict({ x: [1], order: file })]);
  const closing = predictor.close();
  await reached();
  await Promise.all([predictor.close({ force: true }), closing]);
  expect(await stuck).toEqual([failure('closed', /^Predictor.predict/)]);
});

test('a LightningModule is served through its hooks, from a checkpoint or as it was trained', async () => {
  const trained = new Classifier({ classes: 2 });
  const trainer = quietTrainer();
  await trainer.fit(trained, new DataLoader(new TensorDataset(torch.randn([4, 3]), torch.randn([4, 2]))));
  await trainer.saveCheckpoint(scratch('last.ckpt'));
  const rng = torch.getRngState().tolist();

  type Result = { scores: number[]; label: string };
  const predictor = await Predictor.create<number[], Result>(new Classifier({ classes: 2 }), {
    ckptPath: scratch('last.ckpt'),
  });
  const fromFile = await predictor.predict([2, 4, 6]);
  await predictor.update(trained);
  const fromModel = await predictor.predict([2, 4, 6]);
  const stream = outcomes([predictor.stream(1).next()]);
  expect(await stream).toEqual([failure('model', /there is no Classifier.generate/)]);
  await predictor.close();

  expectClose(fromFile.scores, trained.net!, torch.tensor([1, 2, 3]));
  expect([fromFile.label, fromModel]).toEqual(['saved', { ...fromFile, label: 'fresh' }]);
  expect(torch.getRngState().tolist()).toEqual(rng);
});

test('built-in and LoRA models need no source, a collateFn is any function, and a tuple is spread', async () => {
  const model = applyLora(new nn.Sequential(new nn.Linear(2, 3), new nn.Dropout(0.5)));
  for (const parameter of model.parameters()) nn.init.normal_(parameter);
  const parse = (text: string) => torch.tensor(JSON.parse(text) as number[]);
  const collateFn = (texts: string[]) => defaultCollate(texts.map((text) => text.split(';').map(parse)));
  const predictor = await Predictor.create(model, { collateFn });
  const [good, bad] = await outcomes(['[1, 2]', '[1,'].map((text) => predictor.predict(text)));
  expect(model.training).toBe(true);
  expectClose(good, model, parse('[1, 2]'));
  expect(bad).toEqual(failure('input', /collateFn failed/));

  const bilinear = new nn.Bilinear(2, 1, 2);
  await predictor.update(bilinear);
  expectClose(await predictor.predict('[1, 2];[3]'), bilinear, parse('[1, 2]'), parse('[3]'));
  await predictor.close();
});

test("an exported program gives Python's outputs, alone and in a batch", async () => {
  const program = reference<Record<string, ProgramCase>>('exports').normEval;
  const predictor = await Predictor.create<Tensor, number[][]>(
    await torch.export.load(writeProgram(scratch('model.pt2'), program)),
    { maxBatchSize: 2 },
  );
  const results = await Promise.all((program.inputs[0] as Tensor).unbind().map((x) => predictor.predict(x)));
  await predictor.close();
  assertClose(torch.tensor(results), program.output);
  expect(predictor.stats).toMatchObject({ predictions: 3, batches: 2 });
});

test.each([
  [64, 0.1],
  ['bf16-mixed', 0.10009765625],
] as const)('precision %s applies to the model and its inputs', async (precision, expected) => {
  const model = new nn.Linear(1, 1, { bias: false });
  nn.init.ones_(model.weight);
  const predictor = await Predictor.create(model, { precision });
  expect([await predictor.predict([0.1]), model.weight.dtype]).toEqual([[expected], 'float32']);
  await predictor.close();
});

test('a script that is an ES module ends by itself once its Predictor is idle', () => {
  const from = JSON.stringify(pathToFileURL(require.resolve('fulmen')));
  const model = `export class Twice extends nn.Module { static source = import.meta.url; forward(x) { return x.mul(2); } }`;
  writeFileSync(scratch('model.mjs'), `import { nn } from ${from}; ${model}`);
  const script = `import { Predictor } from ${from}; import { Twice } from './model.mjs';
    const predictor = await Predictor.create(new Twice(), { maxWaitMs: 5 });
    predictor.predict([1, 2]).then(console.log);`;
  const options = { cwd: scratch(), encoding: 'utf8', env: process.env, timeout: 60_000 } as const;
  expect(execFileSync(process.execPath, ['--input-type=module', '-e', script], options)).toBe('[ 2, 4 ]\n');
});

test.each([
  [{ max_batch_size: 2 }, /unknown option 'max_batch_size'.*maxBatchSize/],
  [{ maxBatchSize: 0 }, /maxBatchSize must be a whole number of at least 1/],
  [{ maxWaitMs: Infinity }, /maxWaitMs must be a number from 0/],
  [{ device: 'gpu' }, /device must be 'cpu' or a GPU/],
  [{ precision: 'half' }, /^Predictor.create: 'half' is not a valid precision/],
  [{ dtypes: { x: 'long' } }, /'long' is not a valid dtype/],
  [{ padding: 0, collateFn: () => 0 }, /do not go with a collateFn/],
  [{ ckptPath: '/absent.ckpt' }, /^Predictor.create: .*no such file/],
])('create refuses %j', async (options, message) => {
  await expect(Predictor.create(new nn.Identity(), options as object)).rejects.toThrow(message);
});

test('a Predictor is refused by name where it would have to travel', async () => {
  const predictor = await Predictor.create(new nn.Identity());
  await expect(serialize({ predictor })).rejects.toThrow('value.predictor cannot travel: it is a Predictor');
  await predictor.close();
});
