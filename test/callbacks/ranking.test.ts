import { cpSync, existsSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { setTimeout } from 'node:timers/promises';
import {
  AsyncCheckpointIO,
  CheckpointIO,
  EMAWeightAveraging,
  LightningModule,
  ModelCheckpoint,
  nn,
} from 'fulmen';
import { OnExceptionCheckpoint, optim, torch, TorchCheckpointIO } from 'fulmen';
import type { Callback, Checkpoint, Metrics, ModelCheckpointOptions, Tensor, TrainerOptions } from 'fulmen';
import type * as Fulmen from 'fulmen';
import { useScratch } from '../support/scratch';
import { callback } from '../support/training';
import { useWarnings } from '../support/warnings';
import { filesIn, readCheckpoint, trainerWith } from './fixtures';

const scratch = useScratch();
const backup = useScratch();
const warnings = useWarnings();

/** The validation score of the weights after each step. */
const SCORES = [9, 5, 4, 1, 3, 3.5, 2, 6, 7];

class Scripted extends LightningModule<{ scores?: number[]; name?: string }> {
  weight = new nn.Parameter(torch.zeros([1]));

  override trainingStep(): Tensor {
    return this.weight.sum();
  }
  override validationStep(): void {
    this.log('score', (this.hparams.scores ?? SCORES)[this.globalStep]);
  }
  override configureOptimizers() {
    return new optim.SGD(this.parameters(), { lr: 0.1 });
  }
}

interface Run extends TrainerOptions {
  model?: Scripted;
  batches?: number;
  ckptPath?: string;
  signal?: AbortSignal;
}

/** By default an epoch is one step, and there are eight. */
function fit(
  callbacks: Callback[],
  { model = new Scripted(), batches = 1, ckptPath, signal, ...options }: Run = {},
) {
  const trainer = trainerWith(callbacks, { maxEpochs: 8 / batches, numSanityValSteps: 0, ...options });
  return trainer.fit(model, Array(batches).fill(0), [0], { ckptPath, signal });
}

const saving = (options: ModelCheckpointOptions = {}): ModelCheckpoint =>
  new ModelCheckpoint({ dirpath: scratch(), ...options });

/** The score that `saver` claims for each ranked file, by the step that the file holds. */
async function ranks(saver: ModelCheckpoint, io: CheckpointIO = new TorchCheckpointIO()): Promise<object> {
  const scores: Record<number, number[]> = {};
  for (const [file, score] of Object.entries(saver.bestKModels))
    (scores[((await io.loadCheckpoint(file)) as Checkpoint).global_step] ??= []).push(score);
  return scores;
}

/** Keeps checkpoints as objects, and writes no file. */
class MemoryIO extends CheckpointIO {
  readonly stored = new Map<string, Checkpoint>();
  saveCheckpoint(checkpoint: Checkpoint, file: string): void {
    this.stored.set(file, checkpoint);
  }
  loadCheckpoint(file: string): Checkpoint {
    if (!this.stored.has(file)) throw new Error(`There is no ${file}.`);
    return this.stored.get(file)!;
  }
  removeCheckpoint(file: string): void {
    this.stored.delete(file);
  }
}

describe('a ranking uses the metric of the weights that it saves', () => {
  test.each<[string, ModelCheckpointOptions, Run, number[]]>([
    ['at the steps that validate', { everyNTrainSteps: 2 }, { valCheckInterval: 2 }, [2, 4, 6, 8]],
    ['between validations', { everyNTrainSteps: 2 }, { valCheckInterval: 3 }, [3, 6]],
    ['more rarely than validation', { everyNTrainSteps: 3 }, { valCheckInterval: 2 }, [4, 6]],
    ['by time', { trainTimeInterval: { seconds: 0 } }, { valCheckInterval: 4 }, [4, 8]],
    ['with one validation an epoch', { everyNTrainSteps: 1 }, { batches: 4 }, [4, 8]],
    ['after epochs', { saveOnTrainEpochEnd: true }, { batches: 4, valCheckInterval: 3 }, [7]],
    ['as a step limit ends an epoch', {}, { batches: 4, maxSteps: 6 }, [4]],
  ])('when it saves %s', async (_when, options, run, steps) => {
    const saver = saving({ monitor: 'score', saveTopK: 9, ...options });
    await fit([saver], { batches: 8, ...run });
    expect(await ranks(saver)).toEqual(Object.fromEntries(steps.map((step) => [step, [SCORES[step]]])));
  });

  test('when a training hook logs it only now and then', async () => {
    const [saver, model] = [saving({ monitor: 'own', everyNTrainSteps: 4, saveTopK: 9 }), new Scripted()];
    const late = callback({
      onTrainBatchStart: ({ globalStep }) => void (globalStep % 3 === 2 && model.log('own', globalStep + 1)),
    });
    await fit([saver, late], { model, batches: 8, limitValBatches: 0 });
    expect(await ranks(saver)).toEqual({ 6: [6] });
  });

  test.each([false, true])('when they are averaged, with saveWeightsOnly %s', async (saveWeightsOnly) => {
    const [saver, model] = [saving({ monitor: 'weight', saveWeightsOnly }), new Scripted()];
    model.validationStep = () => model.log('weight', model.weight);
    await fit([new EMAWeightAveraging({ decay: 0.5, updateStartingAtEpoch: 0 }), saver], {
      model,
      maxEpochs: 3,
    });
    expect((await readCheckpoint(saver.bestModelPath)).state_dict.weight.item()).toBe(saver.bestModelScore);
  });

  test('the last checkpoint does not wait for the metric', async () => {
    const saver = saving({ monitor: 'score', everyNTrainSteps: 1, saveLast: true });
    await fit([saver], { batches: 8, valCheckInterval: 3 });
    expect((await readCheckpoint(saver.lastModelPath)).global_step).toBe(8);
  });

  test('where all are kept, those between validations are saved without a score', async () => {
    const saver = saving({ monitor: 'score', everyNTrainSteps: 2, saveTopK: -1, filename: '{step}' });
    await fit([saver], { batches: 8, valCheckInterval: 4 });
    expect([filesIn(scratch()), await ranks(saver)]).toEqual([
      ['step=4.ckpt', 'step=6.ckpt', 'step=8.ckpt'],
      { 4: [3], 8: [7] },
    ]);
  });

  test('a run in which no save has a score still leaves its final weights, and says so', async () => {
    const saver = saving({ monitor: 'score', saveOnTrainEpochEnd: true });
    const { checkpointPath } = await fit([saver], { batches: 8, valCheckInterval: 3 });
    expect([(await readCheckpoint(checkpointPath!)).global_step, saver.bestModelScore]).toEqual([
      8,
      undefined,
    ]);
    expect(warnings).toEqual([expect.stringContaining('saved without a score')]);
  });
});

describe.each([
  ['fixed names', { filename: 'best' }, 'latest'],
  ['templates', { filename: 'best-{step}', saveTopK: 3 }, 'latest-{step}'],
  ['weights-only files', { filename: 'best-{step}', saveTopK: 2, saveWeightsOnly: true }, 'latest'],
])('with %s, a ranking survives a resume', (_names, options, latestName) => {
  const make = (order: string) => {
    const best = saving({ monitor: 'score', ...options });
    const callbacks = [saving({ filename: latestName }), best, saving({ everyNTrainSteps: 1, saveTopK: -1 })];
    return { best, callbacks: order === 'latest first' ? callbacks : callbacks.toReversed() };
  };

  test.each(['latest first', 'best first'])('from any file, %s', async (order) => {
    const bestFiles = (): string[] => filesIn(scratch()).filter((name) => name.startsWith('best'));
    const whole = make(order);
    await fit(whole.callbacks, { maxEpochs: 5 });
    const [expected, files] = [[await ranks(whole.best), whole.best.bestModelPath], bestFiles()];

    rmSync(scratch(), { recursive: true });
    await fit(make(order).callbacks, { maxEpochs: 3 });
    cpSync(scratch(), backup(), { recursive: true });
    for (const name of filesIn(backup())) {
      if (!(await readCheckpoint(backup(name))).optimizer_states) continue;
      rmSync(scratch(), { recursive: true });
      cpSync(backup(), scratch(), { recursive: true });
      const { best, callbacks } = make(order);
      await fit(callbacks, { maxEpochs: 5, ckptPath: scratch(name) });
      expect([name, await ranks(best), best.bestModelPath]).toEqual([name, ...expected]);
      // The file that a run resumed from is never removed.
      expect(bestFiles().filter((file) => file !== name || files.includes(file))).toEqual(files);
    }
  });
});

describe('a resume from an earlier checkpoint', () => {
  const worse = () => new Scripted({ scores: [9, 5, 4.5, 4.4, 4.3, 4.2, 4.1, 4, 3.9] });
  const every = () => saving({ filename: '{step}', saveTopK: -1 });

  test.each<[string, () => CheckpointIO]>([
    ['files', () => new TorchCheckpointIO()],
    ['a CheckpointIO that writes none', () => new MemoryIO()],
  ])('does not overwrite a better model in %s', async (_where, makeIO) => {
    const [io, best] = [makeIO(), () => saving({ filename: 'best', monitor: 'score' })];
    await fit([best(), every()], { plugins: io });
    const again = best();
    await fit([again, every()], { plugins: io, model: worse(), ckptPath: scratch('step=1.ckpt') });
    expect(await ranks(again, io)).toEqual({ 3: [1] });
  });

  test('keeps the file of the later run that it outdoes', async () => {
    const best = () => saving({ filename: 'best-{step}', monitor: 'score' });
    await fit([best(), every()], { model: worse() });
    await fit([best(), every()], { ckptPath: scratch('step=1.ckpt') });
    expect(filesIn(scratch()).filter((name) => name.startsWith('best'))).toEqual([
      'best-step=3.ckpt',
      'best-step=8.ckpt',
    ]);
  });

  test("does not overwrite the later run's newest file", async () => {
    await fit([every()], { maxEpochs: 2 });
    await fit([every()], { maxEpochs: 2, ckptPath: scratch('step=1.ckpt') });
    expect(filesIn(scratch())).toEqual(['step=1.ckpt', 'step=2-v1.ckpt', 'step=2.ckpt']);
  });

  test("takes nothing from another run's files in the folder", async () => {
    const best = () => saving({ filename: 'best-{step}', monitor: 'score' });
    await fit([best(), every()], { model: worse(), maxEpochs: 1 });
    await fit([best()]);
    const again = best();
    await fit([again], { model: worse(), ckptPath: scratch('step=1.ckpt') });
    expect(await ranks(again)).toEqual({ 8: [3.9] });
  });

  test('forgets a file that has been deleted', async () => {
    const best = () => saving({ filename: 'best-{step}', monitor: 'score', saveTopK: 2, saveLast: true });
    await fit([best()]);
    rmSync(scratch('best-step=3.ckpt'));
    expect((await fit([best()], { ckptPath: 'last' })).checkpointPath).toBe(scratch('best-step=6.ckpt'));
  });
});

describe.each<[string, ModelCheckpointOptions]>([
  ['a template', {}],
  ['a fixed name', { filename: 'best' }],
  ['a fixed name for the best two', { filename: 'best', saveTopK: 2 }],
  ['a link to the last', { filename: 'best', saveLast: 'link' }],
])('under %s, a score that only a stopped run has', (_names, options) => {
  const best = () => saving({ monitor: 'score', saveLast: true, ...options });
  const stop = () =>
    callback({ onTrainBatchEnd: (trainer) => void (trainer.shouldStop = trainer.globalStep === 3) });

  test('counts for that run', async () => {
    const stopped = best();
    await fit([stop(), stopped], { batches: 2 });
    const { global_step: step } = await readCheckpoint(stopped.bestModelPath);
    expect([step, stopped.bestModelScore]).toEqual([3, 1]);
  });

  test('leaves no trace in the run that resumes', async () => {
    const [whole, again] = [best(), best()];
    await fit([whole], { batches: 2 });
    const expected = [await ranks(whole), whole.bestKModels, filesIn(scratch())];
    rmSync(scratch(), { recursive: true });
    await fit([stop(), best()], { batches: 2 });
    await fit([again], { batches: 2, ckptPath: scratch('last.ckpt') });
    expect([await ranks(again), again.bestKModels, filesIn(scratch())]).toEqual(expected);
  });

  test('stays the best when another Trainer starts from step 0', async () => {
    const [saver, model] = [best(), new Scripted()];
    await fit([stop(), saver], { model, batches: 2 });
    const { bestModelPath } = saver;
    await fit([saver], { model, batches: 2 });
    expect([saver.bestModelPath, existsSync(bestModelPath)]).toEqual([bestModelPath, true]);
  });
});

test("a seeded run's checkpoint differs from another's only under the key fulmen", async () => {
  const run = async (): Promise<Checkpoint> => {
    const { checkpointPath } = await fit([saving({ monitor: 'score', enableVersionCounter: false })]);
    return { ...(await readCheckpoint(checkpointPath!)), fulmen: undefined };
  };
  const plain = (checkpoint: Checkpoint) =>
    JSON.stringify(checkpoint, (_key, value: unknown) =>
      value instanceof torch.Tensor ? (value.tolist() as unknown) : value,
    );
  expect(plain(await run())).toBe(plain(await run()));
});

describe('runs that share a folder', () => {
  const NAMES = ['A', 'B', 'C'];
  const namesIn = (files: (string | undefined)[]) =>
    Promise.all(files.map(async (file) => (await readCheckpoint(file!)).hyper_parameters?.name));

  test.each([
    ['directly', () => []],
    ['in the background', () => [new AsyncCheckpointIO()]],
  ])('never share a file that is written %s', async (_how, plugins) => {
    const savers = NAMES.map(() => saving({ saveLast: true }));
    await Promise.all(
      NAMES.map((name, i) => fit([savers[i]], { model: new Scripted({ name }), plugins: plugins() })),
    );
    const files = savers.flatMap(({ bestModelPath, lastModelPath }) => [bestModelPath, lastModelPath]);
    expect(await namesIn(files)).toEqual(['A', 'A', 'B', 'B', 'C', 'C']);
    expect(filesIn(scratch())).toHaveLength(6);
  });

  test('never share a name in a CheckpointIO that writes no files', async () => {
    const io = new MemoryIO();
    await Promise.all(NAMES.map(() => fit([saving({ filename: 'model' })], { plugins: io })));
    expect([io.stored.size, filesIn(scratch())]).toEqual([3, []]);
  });

  test('never share a file with another copy of the package, as a thread or a process has', async () => {
    let other!: typeof Fulmen;
    jest.isolateModules(() => (other = jest.requireActual('fulmen')));
    class Other extends other.LightningModule {
      override trainingStep = () => null;
      override configureOptimizers = () =>
        new other.optim.SGD([new other.nn.Parameter(other.torch.zeros([1]))]);
    }
    const second = new other.ModelCheckpoint(scratch(), 'model');
    class Late extends TorchCheckpointIO {
      override async saveCheckpoint(checkpoint: Checkpoint, file: string): Promise<void> {
        const quiet = { logger: false, enableProgressBar: false, enableModelSummary: false };
        await new other.Trainer({ ...quiet, maxEpochs: 1, callbacks: second }).fit(new Other(), [0]);
        await super.saveCheckpoint(checkpoint, file);
      }
    }
    await fit([saving({ filename: 'model' })], { maxEpochs: 1, plugins: new Late() });
    expect([filesIn(scratch()), second.bestModelPath]).toEqual([
      ['model-v1.ckpt', 'model.ckpt'],
      scratch('model-v1.ckpt'),
    ]);
  });

  test('each keep their state when one signal stops them', async () => {
    const controller = new AbortController();
    const stop = callback({ onTrainBatchEnd: () => setTimeout(20).then(() => controller.abort()) });
    const runs = NAMES.map((name) =>
      fit([stop, saving({ saveTopK: 0 })], { model: new Scripted({ name }), signal: controller.signal }),
    );
    expect(await namesIn((await Promise.all(runs)).map(({ checkpointPath }) => checkpointPath))).toEqual(
      NAMES,
    );
  });

  test('each keep their state when they fail', async () => {
    const fail = callback({
      onTrainBatchEnd: () => setTimeout(20).then(() => Promise.reject(new Error('Bad.'))),
    });
    const savers = NAMES.map(() => new OnExceptionCheckpoint(scratch()));
    await Promise.allSettled(
      NAMES.map((name, i) => fit([fail, savers[i]], { model: new Scripted({ name }) })),
    );
    expect(await namesIn(savers.map(({ ckptPath }) => ckptPath))).toEqual(NAMES);
  });
});

describe('bestModelPath', () => {
  /** A user's own background writer, which starts every operation at once. */
  class Eager extends TorchCheckpointIO {
    writes: Promise<void>[] = [];
    constructor(readonly failsAt: number) {
      super();
    }
    write(checkpoint: Checkpoint, file: string): Promise<void> {
      const fails = checkpoint.global_step === this.failsAt;
      return setTimeout(15).then(() =>
        fails ? Promise.reject(new Error('No room.')) : torch.save(checkpoint, file),
      );
    }
    override saveCheckpoint(checkpoint: Checkpoint, file: string): Promise<void> {
      this.writes.push(this.write(checkpoint, file));
      return Promise.resolve();
    }
    override async flush(): Promise<void> {
      await Promise.all(this.writes);
    }
  }

  describe.each<[string, (failsAt: number) => CheckpointIO]>([
    ['AsyncCheckpointIO', (failsAt) => new AsyncCheckpointIO(new Eager(failsAt))],
    ["a user's CheckpointIO that writes in the background", (failsAt) => new Eager(failsAt)],
  ])('under %s', (_kind, makeIO) => {
    test('names a file that exists at every moment', async () => {
      const saver = saving();
      const seen = new Set<boolean>();
      const timer = setInterval(() => saver.bestModelPath && seen.add(existsSync(saver.bestModelPath)), 1);
      const slow = callback({ onTrainBatchEnd: () => setTimeout(10) });
      await fit([slow, saver], { plugins: makeIO(-1) }).finally(() => clearInterval(timer));
      expect([[...seen], filesIn(scratch())]).toEqual([[true], ['epoch=7-step=8.ckpt']]);
    });

    test('names the older file after the last write has failed', async () => {
      const saver = saving();
      await expect(fit([saver], { maxEpochs: 3, plugins: makeIO(3) })).rejects.toThrow('No room');
      expect(filesIn(scratch()).map((name) => scratch(name))).toEqual([saver.bestModelPath]);
    });
  });
});

test('a CheckpointIO behind AsyncCheckpointIO may keep the tensors that it is given', async () => {
  const [io, saver] = [new MemoryIO(), saving()];
  await fit([saver], { maxEpochs: 1, plugins: new AsyncCheckpointIO(io) });
  expect(io.loadCheckpoint(saver.bestModelPath).state_dict.weight.item()).toBeCloseTo(-0.1);
});

describe("'last' finds a checkpoint", () => {
  class Renaming extends ModelCheckpoint {
    override formatCheckpointName({ step }: Metrics): string {
      return path.join(this.dirpath!, 'by', `step ${step}`, 'model.ckpt');
    }
  }

  test.each<[string, () => ModelCheckpoint]>([
    ['in a folder that the template names', () => saving({ filename: '{epoch}/v.1/{score:+06.2f}' })],
    ['with another extension', () => Object.assign(saving(), { FILE_EXTENSION: '.pt' })],
    [
      'with no extension',
      () => Object.assign(saving({ autoInsertMetricName: false }), { FILE_EXTENSION: '' }),
    ],
    [
      'under another name for the last',
      () => Object.assign(saving({ saveTopK: 0, saveLast: true }), { CHECKPOINT_NAME_LAST: 'resume/{step}' }),
    ],
    ['that a subclass named', () => new Renaming(scratch())],
  ])('%s', async (_where, make) => {
    await fit([make()], { maxEpochs: 2 });
    writeFileSync(scratch('notes.pt'), '');
    const steps: number[] = [];
    const watch = callback({ onTrainStart: ({ globalStep }) => void steps.push(globalStep) });
    await fit([watch, make()], { maxEpochs: 3, ckptPath: 'last' });
    expect(steps).toEqual([2]);
  });

  test("in an earlier version's folder, under the template", async () => {
    const run = { logger: true, defaultRootDir: scratch(), maxEpochs: 1 };
    const { checkpointPath } = await fit([new ModelCheckpoint({ filename: '{epoch}/model' })], run);
    const trainer = trainerWith([new ModelCheckpoint({ filename: '{epoch}/model' })], run);
    await trainer.validate(new Scripted(), [0], { ckptPath: 'last' });
    expect(trainer.ckptPath).toBe(checkpointPath);
  });

  test('that a CheckpointIO keeps elsewhere', async () => {
    const trainer = trainerWith([saving({ filename: 'model' })], { plugins: new MemoryIO() });
    await trainer.fit(new Scripted(), [0]);
    await trainer.validate(new Scripted(), [0], { ckptPath: 'last' });
    expect(trainer.ckptPath).toBe(scratch('model.ckpt'));
  });
});

describe('a folder that cannot be written', () => {
  beforeEach(() => writeFileSync(scratch('file'), ''));
  const dirpath = (): string => scratch('file', 'checkpoints');

  test.each<[string, () => Callback, TrainerOptions]>([
    ['ModelCheckpoint', () => saving({ dirpath: dirpath() }), {}],
    ['a background writer', () => saving({ dirpath: dirpath() }), { plugins: new AsyncCheckpointIO() }],
    ['OnExceptionCheckpoint', () => new OnExceptionCheckpoint(dirpath()), {}],
  ])('is reported by %s before training', async (_who, make, options) => {
    const model = new Scripted();
    await expect(fit([make()], { model, ...options })).rejects.toThrow(
      /cannot write in.*is a file, not a folder/,
    );
    expect(model.globalStep).toBe(0);
  });

  test('does not matter to a CheckpointIO that stores elsewhere', async () => {
    const io = new MemoryIO();
    await fit([saving({ dirpath: dirpath() })], { plugins: io });
    expect([io.stored.size, warnings]).toEqual([1, []]);
  });
});
