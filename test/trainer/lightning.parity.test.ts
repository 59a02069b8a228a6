import { Callback, type Metrics, type PrecisionName, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { camelCase } from '#lib/common/names';
import { reference } from '../support/reference';
import { MemoryLogger, quietTrainer } from '../support/training';
import { Regressor, type Start } from './fixtures/regressor';

interface Run {
  weights: Record<string, Tensor>;
  metrics: Metrics;
  steps: number;
  rows: Metrics[];
}

const lightning = reference<
  Record<string, Run> & { start: Start; hooks: Record<'ofCallback' | 'ofModule' | 'calls', string[]> }
>('lightning_runs');
const { weights, training, validation } = lightning.start;

test.each<[string, PrecisionName, number]>([
  ['step', '32-true', 1e-6],
  ['plateau', '32-true', 1e-6],
  ['epoch', '64-true', 1e-12],
  ['step', 'bf16-mixed', 1e-6],
])(
  'a %s schedule at %s, with accumulation and clipping, ends as in Lightning',
  async (schedule, precision, atol) => {
    const expected = lightning[`${schedule} ${precision}`];
    const [model, logger] = [new Regressor({ schedule }), new MemoryLogger()];
    model.loadStateDict(weights);
    const options = { maxEpochs: 4, accumulateGradBatches: 2, gradientClipVal: 0.5, logEveryNSteps: 3 };

    const { metrics, steps } = await quietTrainer({ ...options, precision, logger }).fit(
      model,
      training,
      validation,
    );

    expect(steps).toBe(expected.steps);
    assertClose(model.stateDict(), expected.weights, { rtol: 0, atol });
    // Lightning holds logged values in float32.
    assertClose(metrics, expected.metrics, { rtol: 1e-5, atol: 0 });
    assertClose(logger.rows, expected.rows, { rtol: 1e-5, atol: 0 });
  },
);

test("all four methods call Lightning's hooks in Lightning's order", async () => {
  const ours = (name: string): string => camelCase(name.replace('on_fit_start', 'on_pretrain_routine_start'));
  const calls: string[] = [];
  const spyOn = <T extends object>(owner: T, label: string, names: string[]): T => {
    for (const name of names.map(ours)) {
      const hook = Reflect.get(owner, name) as ((...args: unknown[]) => unknown) | undefined;
      Reflect.set(owner, name, (...args: unknown[]) => {
        calls.push(`${label}.${name}`);
        return hook ? hook.apply(owner, args) : /transfer/i.test(name) ? args[0] : undefined;
      });
    }
    return owner;
  };
  const model = spyOn(new Regressor({ schedule: 'step' }), 'module', lightning.hooks.ofModule);
  const trainer = quietTrainer({
    maxEpochs: 2,
    accumulateGradBatches: 2,
    limitTrainBatches: 3,
    limitValBatches: 1,
    limitTestBatches: 1,
    limitPredictBatches: 1,
    callbacks: [spyOn(new Callback(), 'callback', lightning.hooks.ofCallback)],
  });

  await trainer.fit(model, training, validation);
  await trainer.validate(model, validation);
  await trainer.test(model, validation);
  await trainer.predict(model, validation);

  expect(calls).toEqual(lightning.hooks.calls.map(ours));
});
