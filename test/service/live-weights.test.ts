import { setImmediate } from 'node:timers/promises';
import { Predictor } from 'fulmen';
import { quietTrainer } from '../support/training';
import { Counter, InPlace, Remembering } from './live-models';

describe('a model that a running fit is training', () => {
  const [model, trainer, stop] = [new Counter(), quietTrainer({ maxEpochs: -1 }), new AbortController()];
  let run: Promise<unknown>;

  beforeAll(async () => {
    run = trainer.fit(model, Array<number>(1000).fill(0), { signal: stop.signal });
    while (trainer.globalStep < 5) await setImmediate();
  });
  afterAll(() => (stop.abort(), run));

  test('is served with the weights of the step at which create was called', async () => {
    const step = trainer.globalStep;
    const predictor = await Predictor.create(model);
    expect(await predictor.predict(0)).toEqual([step, step]);
    await predictor.close();
  });

  test('is served with the weights of the step at which update was called', async () => {
    const predictor = await Predictor.create(new Counter());
    const step = trainer.globalStep;
    await predictor.update(model);
    expect(await predictor.predict(0)).toEqual([step, step]);
    await predictor.close();
  });

  test('is served with the weights of the step at which a hook called update without awaiting it', async () => {
    const predictor = await Predictor.create(new Counter());
    const { step, update } = await new Promise<{ step: number; update: Promise<void> }>((resolve) => {
      model.onTrainBatchEnd = function (this: Partial<Counter>) {
        delete this.onTrainBatchEnd;
        resolve({ step: trainer.globalStep, update: predictor.update(model) });
      };
    });
    await update;
    expect(await predictor.predict(0)).toEqual([step, step]);
    await predictor.close();
  });
});

test("an update leaves old weights alive while the model's code can reach them", async () => {
  const predictor = await Predictor.create(new Remembering());
  await predictor.predict(0);
  await predictor.update(new Remembering());
  expect(await predictor.predict(0)).toBe(1);
  await predictor.close();
});

test('a transfer hook that changes the batch in place need not return it', async () => {
  const predictor = await Predictor.create(new InPlace());
  expect(await predictor.predict([1, 2])).toEqual([2, 3]);
  await predictor.close();
});
