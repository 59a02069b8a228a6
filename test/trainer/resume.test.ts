import { readdirSync } from 'node:fs';
import { open, type FileHandle } from 'node:fs/promises';
import {
  Callback,
  CheckpointIO,
  LightningDataModule,
  torch,
  type Checkpoint,
  type State,
  type TrainerView,
} from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import { resumeNoisy, runNoisy } from './fixtures/launch';
import { Noisy, noisyOptions, noisyRun, outcome } from './fixtures/noisy';

const inScratch = useScratch();
afterEach(() => jest.restoreAllMocks());
const warnings = useWarnings();
const STEPS = [1, 2, 3, 4, 5, 6, 7, 8];

let unstopped: string;
beforeAll(async () => {
  const [model, ...data] = noisyRun(1);
  await quietTrainer(noisyOptions()).fit(model, ...data);
  unstopped = outcome(model);
});

/** Resumes with other initial weights and another seed, so that all must come from the checkpoint. */
async function resumed(ckptPath: string | undefined): Promise<string> {
  const [model, ...data] = noisyRun(2);
  await quietTrainer(noisyOptions()).fit(model, ...data, { ckptPath });
  return outcome(model);
}

describe('a resumed run ends with the same bits as one never stopped', () => {
  test.each([
    'onTrainEpochStart',
    'onTrainBatchStart',
    'onTrainBatchEnd',
    'onValidationEnd',
    'onTrainEpochEnd',
  ])('from every checkpoint saved in %s', async (hook) => {
    const paths: string[] = [];
    const save = async (trainer: TrainerView): Promise<void> => {
      if (!trainer.sanityChecking)
        await trainer.saveCheckpoint(paths[paths.push(inScratch(`${paths.length}.ckpt`)) - 1]);
    };
    const [model, ...data] = noisyRun(1);
    await quietTrainer({ ...noisyOptions(), callbacks: callback({ [hook]: save }) }).fit(model, ...data);

    expect([outcome(model), paths.length >= 3]).toEqual([unstopped, true]);
    for (const path of paths) expect([path, await resumed(path)]).toEqual([path, unstopped]);
  });

  test.each([2, 3, 7])('after maxSteps: %d', async (maxSteps) => {
    const [[model, ...data], trainer] = [noisyRun(1), quietTrainer({ ...noisyOptions(), maxSteps })];
    await trainer.fit(model, ...data);
    torch.rand([1]);
    await trainer.saveCheckpoint(inScratch('end.ckpt'));
    expect(await resumed(inScratch('end.ckpt'))).toBe(unstopped);
  });

  test.each([1, 2, 3])('after shouldStop at step %d', async (step) => {
    const stopper = callback({ onTrainBatchEnd: (t) => void (t.shouldStop = t.globalStep === step) });
    const [[model, ...data], trainer] = [
      noisyRun(1),
      quietTrainer({ ...noisyOptions(), callbacks: stopper }),
    ];
    await trainer.fit(model, ...data);
    await trainer.saveCheckpoint(inScratch('end.ckpt'));
    expect(await resumed(inScratch('end.ckpt'))).toBe(unstopped);
  });

  async function abortAt(step: number): Promise<string> {
    const controller = new AbortController();
    const [model, ...data] = noisyRun(1);
    model.onTrainBatchEnd = () => void (model.globalStep === step && controller.abort());
    const trainer = quietTrainer({
      ...noisyOptions(),
      enableCheckpointing: true,
      defaultRootDir: inScratch(String(step)),
    });
    const { status, steps, checkpointPath } = await trainer.fit(model, ...data, {
      signal: controller.signal,
    });
    expect([status, steps]).toEqual(['stopped', step]);
    return checkpointPath as string;
  }

  test('after an abort at any step, in a new process', async () => {
    const paths: string[] = [];
    for (const step of STEPS) paths.push(await abortAt(step));
    expect(await resumeNoisy(paths)).toEqual(STEPS.map(() => unstopped));
  });

  test("after SIGTERM, in a new process with ckptPath: 'last'", async () => {
    expect(await runNoisy('signal', inScratch())).toMatchObject({ status: 'stopped', steps: 5 });
    expect(await runNoisy('resume', inScratch())).toMatchObject({ status: 'finished', outcome: unstopped });
  });
});

test('a stream beside a shorter loader goes on from the very next batch', async () => {
  class Counter {
    count = 0;
    *[Symbol.iterator](): Generator<number> {
      do yield this.count++;
      while (this.count % 5 !== 0);
    }
    stateDict = () => ({ count: this.count });
    loadStateDict = ({ count }: { count: number }) => void (this.count = count);
  }
  const seen: string[] = [];
  const fit = async (maxSteps: number, ckptPath?: string): Promise<void> => {
    const [model, trainer] = [
      new BoringModel(),
      quietTrainer({ maxEpochs: 2, maxSteps, limitValBatches: 0 }),
    ];
    model.trainingStep = ({ count, letter }: { count: number; letter: string }) => {
      seen.push(count + letter);
      return null;
    };
    await trainer.fit(model, { count: new Counter(), letter: ['a', 'b'] }, { ckptPath });
    await trainer.saveCheckpoint(inScratch('run.ckpt'));
  };
  await fit(3);
  for (const maxSteps of [5, 7, -1]) await fit(maxSteps, inScratch('run.ckpt'));
  expect(seen.join(' ')).toBe('0a 1b 2a 3b 4a 5a 6b 7a 8b 9a');
});

test('a second fit goes on from where the first ended', async () => {
  const [[model, ...data], trainer] = [noisyRun(1), quietTrainer({ maxEpochs: 1 })];
  await trainer.fit(model, ...data);
  trainer.maxEpochs = 2;
  expect(await trainer.fit(model, ...data)).toMatchObject({ epochs: 2, steps: 10 });
  expect(await trainer.fit(...noisyRun(2))).toMatchObject({ epochs: 2, steps: 10 });
});

test('a full disk fails the run and keeps the older checkpoint', async () => {
  const handle = await open(__filename);
  const writeFile = jest.spyOn(Object.getPrototypeOf(handle) as FileHandle, 'writeFile');
  await handle.close();
  const model = new BoringModel();
  model.onTrainBatchEnd = () => {
    if (model.globalStep === 2)
      writeFile.mockRejectedValue(Object.assign(new Error(), { code: 'ENOSPC', syscall: 'write' }));
    return model.trainer.saveCheckpoint(inScratch('run.ckpt'));
  };
  await expect(quietTrainer().fit(model)).rejects.toThrow(/the disk is full/);
  expect(readdirSync(inScratch())).toEqual(['run.ckpt']);
  expect(await torch.load(inScratch('run.ckpt'))).toMatchObject({ global_step: 1 });
});

test("'last' with no checkpoint yet starts from the beginning, with a warning", async () => {
  const trainer = quietTrainer({ defaultRootDir: inScratch(), fastDevRun: true });
  expect((await trainer.fit(new BoringModel(), { ckptPath: 'last' })).steps).toBe(1);
  expect(warnings).toEqual([expect.stringMatching(/no 'last' checkpoint/)]);
});

test('loadFromCheckpoint and hpcLoad bring back what was saved', async () => {
  const [[model, ...data], trainer] = [noisyRun(1), quietTrainer(noisyOptions())];
  await trainer.fit(model, ...data);
  await trainer.hpcSave(inScratch());
  const path = await trainer.hpcSave(inScratch());
  expect(path).toBe(inScratch('hpc_ckpt_2.ckpt'));

  const loaded = await Noisy.loadFromCheckpoint(path);
  expect([loaded.hparams, loaded.parameters()[0].tolist()]).toEqual([
    { width: 8 },
    model.parameters()[0].tolist(),
  ]);
  await expect(Noisy.loadFromCheckpoint(path, { width: 9 })).rejects.toThrow(/do not fit this Noisy/);

  model.parameters()[0].detach().zero_();
  await trainer.hpcLoad(inScratch());
  expect(outcome(model)).toBe(unstopped);
});

test('callbacks, data modules and hooks keep state of their own, through any CheckpointIO', async () => {
  class InMemory extends CheckpointIO {
    saved = new Map<string, Checkpoint>();
    saveCheckpoint = (checkpoint: Checkpoint, path: string) => void this.saved.set(path, checkpoint);
    loadCheckpoint = (path: string) => this.saved.get(path);
    removeCheckpoint = (path: string) => void this.saved.delete(path);
  }
  const received: unknown[] = [];
  const stateful = (label: string) => ({
    stateDict: () => ({ label }),
    loadStateDict: (state: State) => void received.push(state),
  });
  const plugins = new InMemory();
  const fit = (ckptPath?: string) => {
    const model = new BoringModel({ lr: 0.1, activation: Math.tanh });
    model.onTrainBatchEnd = () => model.trainer.saveCheckpoint('key');
    model.onSaveCheckpoint = (checkpoint) => void (checkpoint.own = 7);
    model.onLoadCheckpoint = (checkpoint) => void received.push(checkpoint.own);
    const callbacks = Object.assign(new Callback(), stateful('callback'));
    const datamodule = Object.assign(new LightningDataModule(), stateful('data'));
    return quietTrainer({ plugins, callbacks, fastDevRun: true }).fit(model, datamodule, { ckptPath });
  };
  await fit();
  await fit('key');

  expect(received).toEqual([7, { label: 'data' }, { label: 'callback' }]);
  expect(plugins.saved.get('key')?.hyper_parameters).toEqual({ lr: 0.1 });
  expect(warnings).toEqual([expect.stringMatching(/leave out the hyperparameters \['activation'\]/)]);
});
