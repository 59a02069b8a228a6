import { BackboneFinetuning, EarlyStopping, EMAWeightAveraging, GradientAccumulationScheduler } from 'fulmen';
import {
  BasePredictionWriter,
  DeviceStatsMonitor,
  deserialize,
  LambdaCallback,
  LearningRateFinder,
} from 'fulmen';
import {
  LearningRateMonitor,
  ModelCheckpoint,
  ModelSummary,
  OnExceptionCheckpoint,
  ProgressBar,
} from 'fulmen';
import { serialize, StochasticWeightAveraging, Timer, WeightAveraging, type Callback } from 'fulmen';
import { ChromeTraceProfiler, SimpleProfiler, type TrainerOptions, type TrainerView } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { Net, trainerWith } from './fixtures';

const scratch = useScratch();
const exactly = { rtol: 0, atol: 0 };

beforeEach(() => void jest.spyOn(console, 'log').mockImplementation());
afterEach(() => jest.restoreAllMocks());

const cases: [string, () => Callback, TrainerOptions?][] = [
  ['EarlyStopping', () => new EarlyStopping('score', { mode: 'max', patience: 4 })],
  ['EarlyStopping before minEpochs', () => new EarlyStopping('score', { patience: 1 }), { minEpochs: 4 }],
  ['WeightAveraging', () => new WeightAveraging()],
  ['EMAWeightAveraging', () => new EMAWeightAveraging({ decay: 0.9, updateStartingAtEpoch: 1 })],
  ['StochasticWeightAveraging', () => new StochasticWeightAveraging(0.05, 2, 3)],
  ['BackboneFinetuning', () => new BackboneFinetuning(1)],
  ['GradientAccumulationScheduler', () => new GradientAccumulationScheduler({ 1: 2, 3: 1 })],
  ['LearningRateFinder', () => new LearningRateFinder(1e-3, 0.5, 15)],
];

describe.each(cases)('with %s', (_name, make, options) => {
  const fit = async (
    callbacks: Callback[],
    run = {},
  ): Promise<{ weights: object; steps: number; lr: number }> => {
    const model = new Net({ norm: true });
    const all = { maxEpochs: 6, defaultRootDir: scratch(), ...options };
    const { steps } = await trainerWith(callbacks, all).fit(model, run);
    return { weights: model.stateDict(), steps, lr: model.lr };
  };

  test('a run that was stopped by a signal, or killed, ends with the same bits', async () => {
    const steps = [4, 13];
    const saver = new LambdaCallback({
      async onTrainBatchEnd(trainer) {
        const step = trainer.globalStep;
        if (steps.includes(step) && !trainer.isAccumulating)
          await trainer.saveCheckpoint(scratch(`step=${step}.ckpt`));
      },
    });
    const whole = await fit([make(), saver]);
    for (const step of steps) {
      assertClose(await fit([make()], { ckptPath: scratch(`step=${step}.ckpt`) }), whole, exactly);

      const controller = new AbortController();
      const stop = new LambdaCallback({
        onTrainBatchEnd: ({ globalStep }) => void (globalStep === step && controller.abort()),
      });
      await fit([make(), stop, new ModelCheckpoint(scratch('stopped'), { saveTopK: 0 })], {
        signal: controller.signal,
      });
      assertClose(await fit([make()], { ckptPath: scratch('stopped/interrupted.ckpt') }), whole, exactly);
    }
  });

  test('a checkpoint from a callback before it, in the hooks where it acts, resumes to the same bits', async () => {
    const hooks = ['onTrainEpochStart', 'onTrainBatchEnd', 'onValidationEpochEnd', 'onTrainEpochEnd'];
    const save = (hook: string) => (trainer: TrainerView) =>
      trainer.currentEpoch === 1 ? trainer.saveCheckpoint(scratch(hook)) : undefined;
    const saver = new LambdaCallback(Object.fromEntries(hooks.map((hook) => [hook, save(hook)])));
    const whole = await fit([saver, make()]);
    for (const hook of hooks) assertClose(await fit([make()], { ckptPath: scratch(hook) }), whole, exactly);
  });

  test('a copy that has travelled does the same', async () => {
    assertClose(
      await fit([await deserialize<Callback>(await serialize(make()))]),
      await fit([make()]),
      exactly,
    );
  });
});

test.each([() => new EMAWeightAveraging({ decay: 0.9 }), () => new StochasticWeightAveraging(0.05, 2)])(
  'a finished run with averaged weights can be saved and trained further: %#',
  async (make) => {
    const [whole, model] = [new Net({ norm: true }), new Net({ norm: true })];
    await trainerWith([make()], { maxEpochs: 5 }).fit(whole);
    const first = trainerWith([make()], { maxEpochs: 3 });
    await first.fit(model);
    await first.saveCheckpoint(scratch('a.ckpt'));
    assertClose((await Net.loadFromCheckpoint(scratch('a.ckpt'))).stateDict(), model.stateDict(), exactly);
    await trainerWith([make()], { maxEpochs: 5 }).fit(model, { ckptPath: scratch('a.ckpt') });
    assertClose(model.stateDict(), whole.stateDict(), exactly);
  },
);

test('the other callbacks and the profilers travel too', async () => {
  const originals = [
    new ModelCheckpoint('/runs', '{epoch}', 'score'),
    new OnExceptionCheckpoint('/runs'),
    new Timer({ hours: 1 }),
    new ModelSummary(2),
    new LearningRateMonitor('step'),
    new DeviceStatsMonitor(),
    new BasePredictionWriter(),
    new LambdaCallback(),
    new SimpleProfiler(),
    new ChromeTraceProfiler(),
    new ProgressBar(5),
  ];
  const copies = await deserialize<typeof originals>(await serialize(originals));
  expect(copies).toStrictEqual(originals);
  (copies.at(-1) as ProgressBar).print('hello');
  expect(console.log).toHaveBeenCalledWith('hello');
});
