import {
  Callback,
  DataLoader,
  LightningDataModule,
  Profiler,
  torch,
  type Tensor,
  type TrainerOptions,
} from 'fulmen';
import { BoringModel, RandomDataset } from 'fulmen/testing';
import { callback, MemoryLogger, quietTrainer } from '../support/training';

const batches = (count: number): Tensor[] =>
  Array.from({ length: count }, (_, i) => torch.full([1, 32], i / 100));

test.each<[TrainerOptions, number, number, number[]]>([
  [{ maxEpochs: 2 }, 2, 12, [6, 12]],
  [{ maxEpochs: 0 }, 0, 0, []],
  [{ maxEpochs: -1, maxSteps: 8 }, 2, 8, [6]],
  [{ maxEpochs: 3, checkValEveryNEpoch: 2 }, 3, 18, [12]],
  [{ valCheckInterval: 0.5 }, 1, 6, [3, 6]],
  [{ maxEpochs: 2, valCheckInterval: 4 }, 2, 12, [4, 10]],
  [{ maxEpochs: 2, valCheckInterval: 4, checkValEveryNEpoch: null }, 2, 12, [4, 8, 12]],
  [{ limitTrainBatches: 2, valCheckInterval: { seconds: 0 } }, 1, 2, [1, 2]],
  [{ limitTrainBatches: 0.5, limitValBatches: 0 }, 1, 3, []],
  [{ accumulateGradBatches: 4 }, 1, 2, [2]],
  [{ maxEpochs: 9, fastDevRun: 2 }, 1, 2, [2]],
])('%j runs %d epochs and %d steps, and validates at %j', async (options, epochs, steps, expected) => {
  const validated: number[] = [];
  const watcher = callback({
    onValidationEnd: (t) => void (t.sanityChecking || validated.push(t.globalStep)),
  });
  const trainer = quietTrainer({ ...options, callbacks: watcher });
  expect(await trainer.fit(new BoringModel(), batches(6), batches(1))).toMatchObject({
    status: 'finished',
    epochs,
    steps,
  });
  expect(validated).toEqual(expected);
});

test.each<[TrainerOptions, number]>([
  [{}, 1],
  [{ minSteps: 4 }, 4],
  [{ minEpochs: 2 }, 12],
])('with %j, shouldStop ends fit after %d steps', async (options, steps) => {
  const stopper = callback({ onTrainBatchEnd: (trainer) => void (trainer.shouldStop = true) });
  const trainer = quietTrainer({ ...options, maxEpochs: 5, callbacks: stopper });
  expect((await trainer.fit(new BoringModel(), batches(6), batches(1))).steps).toBe(steps);
});

test('configureOptimizers can ask how many steps there will be, and onFitStart cannot ask for optimizers', async () => {
  const model = new BoringModel();
  const configure = jest.spyOn(model, 'configureOptimizers');
  configure.mockImplementation(() => {
    expect(model.trainer.estimatedSteppingBatches).toBe(6);
    return BoringModel.prototype.configureOptimizers.call(model);
  });
  model.onFitStart = () => expect(() => model.trainer.optimizers).toThrow(/onPretrainRoutineStart/);
  const { steps } = await quietTrainer({ maxEpochs: 2, accumulateGradBatches: 2 }).fit(
    model,
    batches(5),
    batches(1),
  );
  expect(steps).toBe(6);
});

test('several training loaders give one batch of their shape, and the shorter starts again', async () => {
  const [model, seen] = [new BoringModel(), [] as unknown[]];
  model.trainingStep = (batch) => {
    seen.push(batch);
    return null;
  };
  await quietTrainer({ limitValBatches: 0 }).fit(model, { long: [1, 2, 3], short: ['a', 'b'] });
  expect(seen).toEqual([
    { long: 1, short: 'a' },
    { long: 2, short: 'b' },
    { long: 3, short: 'a' },
  ]);
});

test('predict gives one output for each batch, and one list for each loader', async () => {
  const loader = (length: number) => new DataLoader(new RandomDataset(32, length), { batchSize: 2 });
  const [model, trainer] = [new BoringModel(), quietTrainer()];
  expect((await trainer.predict(model, loader(3))).map(({ shape }) => shape)).toEqual([
    [2, 2],
    [1, 2],
  ]);
  expect(
    (await trainer.predict<Tensor[]>(model, [loader(3), loader(6)])).map(({ length }) => length),
  ).toEqual([2, 3]);
  expect(await trainer.predict(model, loader(3), { returnPredictions: false })).toEqual([]);
});

test("evaluation runs in evaluation mode without gradients, and puts each submodule's mode back", async () => {
  const model = new BoringModel();
  model.layer.eval();
  model.validationStep = jest.fn(() =>
    expect([model.training, torch.isGradEnabled()]).toEqual([false, false]),
  );
  await quietTrainer().fit(model, batches(1), batches(1));
  expect([model.training, model.layer.training]).toEqual([true, false]);
});

test('a data module is set up, reloaded when asked, and torn down also after an error', async () => {
  const calls: string[] = [];
  class Data extends LightningDataModule<{ size: number }> {
    override prepareData = () => void calls.push('prepareData');
    override setup = (stage: string) => Promise.resolve(void calls.push(`setup ${stage}`));
    override teardown = () => void calls.push('teardown');
    override onException = () => void calls.push('onException');
    override trainDataloader() {
      calls.push(`load ${this.trainer?.currentEpoch}`);
      return batches(this.hparams.size);
    }
  }
  const [model, logger] = [new BoringModel({ lr: 1 }), new MemoryLogger()];
  model.onTrainEnd = () => Promise.reject(new Error('late'));
  const trainer = quietTrainer({
    maxEpochs: 3,
    reloadDataloadersEveryNEpochs: 2,
    limitValBatches: 0,
    logger,
  });

  await expect(trainer.fit(model, new Data({ size: 2 }))).rejects.toThrow('late');

  expect(calls).toEqual(['prepareData', 'setup fit', 'load 0', 'load 2', 'onException', 'teardown']);
  expect(logger).toMatchObject({ hparams: { lr: 1, size: 2 }, status: 'failed' });
});

test('a stream is closed when a limit ends its pass', async () => {
  let open = 0;
  const stream = {
    async *[Symbol.asyncIterator]() {
      open++;
      try {
        for (;;) yield await Promise.resolve(torch.ones([1, 32]));
      } finally {
        open--;
      }
    },
  };
  const trainer = quietTrainer({ maxEpochs: 2, limitTrainBatches: 3, limitValBatches: 1 });
  expect((await trainer.fit(new BoringModel(), stream, stream)).steps).toBe(6);
  expect(open).toBe(0);
});

test("a module's own callbacks replace those of their class, and checkpoints run last", async () => {
  class Named extends Callback {}
  const [replaced, own, plain, saver] = [
    new Named(),
    new Named(),
    new Callback(),
    callback({ role: 'checkpoint' }),
  ];
  const model = Object.assign(new BoringModel(), { configureCallbacks: () => own });
  const trainer = quietTrainer({
    callbacks: [saver, replaced, plain],
    enableCheckpointing: true,
    fastDevRun: true,
  });
  await trainer.fit(model);
  expect(trainer.callbacks.map((item) => [plain, own, saver].indexOf(item))).toEqual([0, 1, 2]);
});

test('a profiler sees every action start and stop', async () => {
  class Depths extends Profiler {
    open: string[] = [];
    seen = new Set<string>();
    start(action: string): void {
      this.open.push(action);
      this.seen.add(action);
    }
    stop(action: string): void {
      expect(this.open.pop()).toBe(action);
    }
  }
  const profiler = new Depths();
  await quietTrainer({ profiler }).fit(new BoringModel(), batches(2), batches(1));
  expect(profiler.open).toEqual([]);
  expect([...profiler.seen]).toEqual(
    expect.arrayContaining(['runTrainingBatch', '[LightningModule]BoringModel.trainingStep']),
  );
});

test('a rehearsal leaves no trace on the run', async () => {
  const weights = async (rehearses: boolean): Promise<unknown> => {
    torch.manualSeed(1);
    const model = new BoringModel();
    const onTrainBatchEnd = jest.fn(() => void torch.rand([1]));
    model.trainingStep = (x: Tensor) => model.step(x.add(torch.rand([32])));
    model.onPretrainRoutineStart = () =>
      rehearses
        ? model.trainer.rehearse({ maxSteps: 5, callbacks: [callback({ onTrainBatchEnd })] })
        : undefined;
    expect((await quietTrainer({ maxEpochs: 2 }).fit(model, batches(3), batches(1))).steps).toBe(6);
    expect(onTrainBatchEnd).toHaveBeenCalledTimes(rehearses ? 5 : 0);
    return model.layer.weight.tolist();
  };
  expect(await weights(true)).toEqual(await weights(false));
});
