import { setImmediate } from 'node:timers/promises';
import { Callback, F, seedEverything, torch, type Tensor, type TrainerView } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { inProcess } from '../support/node';
import { callback, quietTrainer } from '../support/training';

const modes = (): unknown[] => [
  torch.isGradEnabled(),
  torch.getDefaultDtype(),
  torch.ones([1, 1]).matmul(torch.ones([1, 1])).dtype,
];
const AT_REST = [true, 'float32', 'float32'];

test.each([32, 16] as const)('at precision %d, the count of live tensors stays flat', async (precision) => {
  const counts: number[] = [];
  const model = new BoringModel();
  model.onTrainBatchEnd = ({ loss }: { loss: Tensor }) => model.log('loss', loss, { onEpoch: true });
  model.onTrainEpochEnd = () => void counts.push(torch.liveTensors());
  await quietTrainer({ precision, maxEpochs: 8, limitValBatches: 4, gradientClipVal: 1 }).fit(model);
  expect(Math.max(...counts)).toBeLessThanOrEqual(counts[0]);
});

test('tensors stored in the fields of modules and callbacks outlive their step', async () => {
  class Remembering extends BoringModel {
    hidden = torch.zeros([]);
    history: { batch: Tensor }[] = [];
    override trainingStep(batch: Tensor): Tensor {
      this.hidden = this.hidden.add(1);
      this.history.push({ batch });
      return this.step(batch);
    }
  }
  class Collecting extends Callback {
    losses: Tensor[] = [];
    override async onValidationBatchEnd(
      _trainer: TrainerView,
      _module: unknown,
      { x }: { x: Tensor },
    ): Promise<void> {
      await setImmediate();
      this.losses.push(x);
    }
  }
  const [model, collecting] = [new Remembering(), new Collecting()];
  await quietTrainer({ callbacks: collecting, numSanityValSteps: 0 }).fit(model);
  expect(model.hidden.item()).toBe(64);
  expect(torch.cat(model.history.map(({ batch }) => batch)).shape).toEqual([64, 32]);
  expect(torch.stack(collecting.losses).shape).toEqual([64]);
});

test.each(['trainingStep', 'validationStep', 'onAfterBackward', 'onValidationBatchEnd'])(
  "a throw in %s keeps the user's stack and restores every mode",
  async (hook) => {
    function faultyUserCode(): never {
      throw new Error('mine');
    }
    for (const precision of [64, 'bf16-mixed'] as const) {
      const onException = jest.fn();
      const model = Object.assign(new BoringModel(), { [hook]: faultyUserCode });
      const trainer = quietTrainer({ precision, callbacks: callback({ onException }) });
      const error = await trainer.fit(model).catch((thrown: Error) => thrown);

      expect((error as Error).stack).toMatch(/^Error: mine\n.*faultyUserCode/);
      expect(onException).toHaveBeenCalledWith(trainer, model, error);
      expect([...modes(), model.training, trainer.interrupted]).toEqual([...AT_REST, true, true]);
    }
  },
);

test('deterministic and detectAnomaly hold during a run, and only then', async () => {
  const switches = (): boolean[] => [
    torch.areDeterministicAlgorithmsEnabled(),
    torch.isAnomalyEnabled(),
    torch.backends.cudnn.benchmark,
  ];
  const model = new BoringModel();
  model.onTrainBatchEnd = async () => {
    const during = switches();
    await setImmediate();
    expect([during, switches()]).toEqual([
      [true, true, true],
      [false, false, false],
    ]);
  };
  const trainer = quietTrainer({
    deterministic: true,
    detectAnomaly: true,
    benchmark: true,
    fastDevRun: true,
  });
  expect((await trainer.fit(model)).steps).toBe(1);
});

test('other code runs during a run, and sees none of its modes', async () => {
  const controller = new AbortController();
  const seen: unknown[] = [];
  const forever = {
    *[Symbol.iterator]() {
      for (;;) yield torch.ones([1, 32]);
    },
  };
  const timer = setInterval(() => seen.push(modes()) === 3 && controller.abort(new Error('enough')), 1);
  const run = quietTrainer({ precision: 'bf16-mixed' }).test(new BoringModel(), forever, {
    signal: controller.signal,
  });
  await expect(run).rejects.toThrow('enough');
  clearInterval(timer);
  expect(seen).toEqual([AT_REST, AT_REST, AT_REST]);
});

test('two Trainers that interleave each end as they would alone', async () => {
  const order: number[] = [];
  const run = async (seed: number): Promise<unknown> => {
    seedEverything(seed);
    const model = new BoringModel();
    model.trainingStep = (x: Tensor) => model.step(F.dropout(x, 0.5));
    model.onTrainBatchEnd = () => setImmediate(void order.push(seed));
    await quietTrainer({ limitTrainBatches: 4, limitValBatches: 1 }).fit(model);
    return model.layer.weight.tolist();
  };
  // A run also gives way whenever the clock says that it has held the thread for long.
  const clock = jest.spyOn(performance, 'now').mockReturnValue(0);
  const together = await Promise.all([run(1), run(2)]).finally(() => clock.mockRestore());
  expect(order.join('')).toBe('12121212');
  expect(together).toEqual([await run(1), await run(2)]);
});

test('fit listens for signals only while it runs', async () => {
  const listeners = (): number[] => [process.listenerCount('SIGINT'), process.listenerCount('SIGTERM')];
  const before = listeners();
  const model = new BoringModel();
  model.onTrainStart = jest.fn(() => expect(listeners()).toEqual(before.map((count) => count + 1)));
  await quietTrainer({ fastDevRun: true }).fit(model);
  expect(listeners()).toEqual(before);
});

test('fit lets the event loop turn though every hook is synchronous, and a handler sees none of its state', async () => {
  const controller = new AbortController();
  const seen: unknown[] = [];
  const made: Tensor[] = [];
  const model = new BoringModel();
  const timer = setInterval(() => {
    if (model.globalStep === 0) return;
    made.push(torch.ones([]));
    if (seen.push(modes()) === 3) controller.abort();
  }, 1);
  const trainer = quietTrainer({
    precision: 'bf16-mixed',
    maxEpochs: -1,
    valCheckInterval: 1,
    limitValBatches: 1,
  });
  const { status } = await trainer.fit(model, { signal: controller.signal });
  clearInterval(timer);
  expect([status, ...seen.slice(0, 3)]).toEqual(['stopped', AT_REST, AT_REST, AT_REST]);
  expect(torch.stack(made).sum().item()).toBe(made.length);
});

test('a silenced fit with logs and checkpoints prints nothing, and leaves nothing in the process', () => {
  const { before, after, printed } = inProcess(
    async ({ DataLoader, LightningModule, nn, optim, torch, Trainer }) => {
      const fs = process.getBuiltinModule('node:fs');
      const defaultRootDir = fs.mkdtempSync(`${process.getBuiltinModule('node:os').tmpdir()}/fulmen-`);
      const printed: unknown[] = [];
      const write = process.stdout.write.bind(process.stdout);
      process.stdout.write = process.stderr.write = (text) => printed.push(text) > 0;
      const globals = () => ({
        names: Reflect.ownKeys(globalThis).map(String),
        listeners: process
          .eventNames()
          .map((name) => `${String(name)} ${process.listenerCount(name as 'exit')}`),
        pending: process.getActiveResourcesInfo(),
        env: { ...process.env },
        threads: torch.getNumThreads(),
      });
      const model = Object.assign(new LightningModule(), {
        layer: new nn.Linear(2, 1),
        trainingStep: (x: Tensor): Tensor => model.layer.forward(x).sum(),
        configureOptimizers: (): unknown => new optim.SGD(model.parameters(), { lr: 0.1 }),
      });
      const turn = () => new Promise((resolve) => setTimeout(resolve, 10));
      const before = await turn().then(globals);
      const trainer = new Trainer({
        maxEpochs: 2,
        defaultRootDir,
        enableProgressBar: false,
        enableModelSummary: false,
      });
      await trainer.fit(model, new DataLoader(torch.ones([4, 2])));
      const after = await turn().then(globals);
      fs.rmSync(defaultRootDir, { recursive: true });
      process.stdout.write = write;
      return { before, after, printed };
    },
  );
  expect(after).toEqual(before);
  expect(printed).toEqual([]);
});
