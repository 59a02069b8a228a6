// Across a stop and a resume, each callback's state counts each hook once.
import { inspect } from 'node:util';
import {
  DataLoader,
  EarlyStopping,
  ModelCheckpoint,
  torch,
  type Callback,
  type Checkpoint,
  type Tensor,
  type TrainerOptions,
} from 'fulmen';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { Diary, Saver, Slope } from './fixtures/diary';

const scratch = useScratch();
const numbers = (count: number) => new DataLoader(Array.from({ length: count }, (_, i) => i + 1));

/** Fits with `middle` between two diaries, and gives the weight and what they wrote down. */
async function fit(middle: Callback[], options: TrainerOptions = {}, ckptPath?: string): Promise<unknown[]> {
  const [model, first, last] = [new Slope({}), new Diary('first'), new Diary('last')];
  const callbacks = [first, ...middle, last];
  const trainer = quietTrainer({ maxEpochs: 2, numSanityValSteps: 0, callbacks, ...options });
  await trainer.fit(model, numbers(4), numbers(4), { ckptPath });
  return [model.w.item(), first.entries, last.entries];
}

test.each(Saver.HOOKS)(
  'a checkpoint from %s resumes for the callbacks before and after its writer',
  async (hook) => {
    const unbroken = await fit([new Saver(scratch())]);
    expect(await fit([], {}, scratch(`${hook}.ckpt`))).toEqual(unbroken);
  },
);

test.each(['onTrainBatchEnd', 'onValidationEnd'])('two ranks resume in %s together', async (hook) => {
  const options = { strategy: 'ddp_spawn', devices: 2 };
  const unbroken = await fit([new Saver(scratch())], options);
  expect(await fit([], options, scratch(`${hook}.ckpt`))).toEqual(unbroken);
});

test('a checkpoint that is written again while a validation is repeated resumes as the first did', async () => {
  const unbroken = await fit([new Saver(scratch())]);
  let calls = 0;
  const again = callback({
    onValidationStart: (trainer) =>
      calls++ === 0 ? trainer.saveCheckpoint(scratch('again.ckpt')) : undefined,
  });
  await fit([again], {}, scratch('onValidationBatchEnd.ckpt'));
  expect(await fit([], {}, scratch('again.ckpt'))).toEqual(unbroken);
});

test('a checkpoint that a resumed run writes as it starts resumes as the first did', async () => {
  const unbroken = await fit([new Saver(scratch())]);
  const hooks = ['onPretrainRoutineStart', 'onTrainStart'] as const;
  const savers = hooks.map((hook) =>
    callback({
      [hook]: (trainer: Parameters<NonNullable<Callback[typeof hook]>>[0]) =>
        trainer.saveCheckpoint(scratch(hook)),
    }),
  );
  await fit(savers, {}, scratch('onTrainBatchEnd.ckpt'));
  for (const hook of hooks) expect(await fit([], {}, scratch(hook))).toEqual(unbroken);
});

test('a checkpoint from onTrainBatchEnd holds no batch', async () => {
  await fit([new Saver(scratch())]);
  const { fulmen } = await torch.load<Checkpoint>(scratch('onTrainBatchEnd.ckpt'));
  expect(fulmen?.ranks).toMatchObject([
    { round: expect.not.objectContaining({ batch: expect.anything() as unknown }) as unknown },
  ]);
});

describe.each<[string, () => unknown]>([
  ['a tensor with no data', () => torch.ones([2], { device: 'meta' })],
  ['a typed array', () => Float32Array.of(1)],
  ['a Map keyed by objects', () => new Map([[{}, 1]])],
  ['a Map keyed by numbers', () => new Map([2, 1].map((key) => [key, key]))],
  ['bigints and a Buffer', () => [1n, 2n ** 3000n, Buffer.from('a')]],
])('with %s', (_, make) => {
  test('in the batch, a run resumes in onTrainBatchStart on the batch as its hooks had left it', async () => {
    type Batch = { extra: unknown; x: Tensor };
    const shown = async (ckptPath?: string): Promise<string[]> => {
      const seen: string[] = [];
      const model = new Slope({});
      model.trainingStep = (batch: unknown) => {
        const { extra, x } = batch as Batch;
        seen.push(inspect([extra instanceof torch.Tensor ? extra.shape : extra, x.item()]));
        return model.w.mul(x).mean();
      };
      const doubler = callback({
        onTrainBatchStart: (_trainer, _module, batch) => void (batch as Batch).x.mul_(2),
      });
      const batches = [1, 2].map((x) => ({ extra: make(), x: torch.full([1], x) }));
      const callbacks = [doubler, new Saver(scratch())];
      await quietTrainer({ maxEpochs: 1, callbacks }).fit(model, batches, { ckptPath });
      return seen;
    };
    const [, second] = await shown();
    expect(await shown(scratch('onTrainBatchStart.ckpt'))).toEqual([second]);
  });

  test("in a step's output, a checkpoint is written", async () => {
    const model = Object.assign(new Slope({}), { onTrainBatchEnd() {}, trainingEpochEnd() {} });
    Object.assign(model, { trainingStep: (x: Tensor) => ({ loss: model.w.mul(x).mean(), extra: make() }) });
    await quietTrainer({ maxEpochs: 1, callbacks: [new Saver(scratch())] }).fit(model, numbers(3));
    expect((await torch.load<Checkpoint>(scratch('onTrainBatchEnd.ckpt'))).global_step).toBe(2);
  });
});

describe('a fit that is asked to stop inside an epoch', () => {
  const stop = async (): Promise<string> => {
    const stopper = callback({
      onTrainBatchEnd: (trainer) => void (trainer.shouldStop = trainer.globalStep === 2),
    });
    const saver = new ModelCheckpoint(scratch());
    await fit([stopper, saver], { enableCheckpointing: true });
    return saver.bestModelPath;
  };

  test('leaves no trace of its last validation and epoch end on the resumed run', async () => {
    expect(await fit([], {}, await stop())).toEqual(await fit([]));
  });

  test('saves its live state again once a hook has taken the request back', async () => {
    const wavering = callback({
      onTrainBatchEnd: (trainer) => void (trainer.shouldStop = trainer.globalStep === 2),
      onValidationEnd: (trainer) => void (trainer.shouldStop = false),
    });
    const unbroken = await fit([wavering, new Saver(scratch())]);
    expect(await fit([], {}, scratch('onTrainEpochStart.ckpt'))).toEqual(unbroken);
  });

  test("saves the callbacks' state after them for other readers", async () => {
    const { callbacks } = await torch.load<Checkpoint>(await stop());
    expect((callbacks?.last.entries as string[]).slice(-2)).toEqual(['score -3', 'mean -1']);
  });
});

test.each<[string, string, TrainerOptions, () => Callback[]]>([
  ['maxSteps', 'mean', { maxSteps: 6 }, () => []],
  [
    'EarlyStopping',
    'score',
    { valCheckInterval: 1, accumulateGradBatches: 3 },
    () => [new EarlyStopping({ monitor: 'score', patience: 1 })],
  ],
])('a run that %s has ended keeps its ranking when it is resumed', async (_, monitor, options, others) => {
  const ranking = async (ckptPath?: string): Promise<object> => {
    const saver = new ModelCheckpoint({ dirpath: scratch(), monitor, saveTopK: 3, saveLast: true });
    await fit([...others(), saver], { ...options, enableCheckpointing: true }, ckptPath);
    return { best: saver.bestModelPath, scores: saver.bestKModels };
  };
  const ended = await ranking();
  expect(await ranking('last')).toEqual(ended);
});

test('the checkpoint of a signal is from before onTrainEnd', async () => {
  const controller = new AbortController();
  const model = Object.assign(new Slope({}), { onTrainBatchEnd: () => controller.abort() });
  model.onTrainEnd = () => void model.w.detach().zero_();
  const trainer = quietTrainer({ enableCheckpointing: true, defaultRootDir: scratch() });
  const { checkpointPath = '' } = await trainer.fit(model, numbers(4), { signal: controller.signal });
  expect((await torch.load<Checkpoint>(checkpointPath)).state_dict.w.item()).toBe(-1);
});

test.each(['ddp_spawn', 'ddp_sharded_spawn', 'fsdp'])(
  '%s steps on the window that an early end leaves open',
  async (strategy) => {
    const model = new Slope({ endsEpochAt: 3 });
    const trainer = quietTrainer({ strategy, devices: 2, accumulateGradBatches: 2, limitValBatches: 0 });
    await trainer.fit(model, numbers(12));
    // The windows hold the numbers from 1 to 4, and 5 and 6.
    expect([trainer.globalStep, model.w.item()]).toEqual([2, -8]);
  },
);
