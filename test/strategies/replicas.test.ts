import { tmpdir } from 'node:os';
import { torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { range } from '../support/data';
import { quietTrainer } from '../support/training';
import { Net, samples, type Batch } from './fixtures/models';
import { evaluation, trainings } from './fixtures/scenarios';

const alone = { options: {}, ranks: 1, folder: tmpdir() };

describe.each(['dp', 'ddp2'])('%s over five CPU replicas', (strategy) => {
  const setting = { ...alone, options: { strategy, devices: 5 } };

  test.each(['float64', 'accumulation', 'nullSteps', 'twoOptimizers'] as const)(
    'trains as one device does: %s',
    async (name) => {
      assertClose(await trainings[name](setting), await trainings[name](alone), { rtol: 0, atol: 1e-9 });
    },
  );

  test('counts each sample once when the parts differ in size', async () => {
    const uneven = { ...setting, options: { strategy, devices: 3 } };
    const trainer = quietTrainer({ ...uneven.options, precision: 64 });
    expect((await trainer.validate(new Net({}), samples(101, 7)))[0].logged_index).toBeCloseTo(50, 12);
    assertClose(await evaluation(uneven), await evaluation(alone), { rtol: 0, atol: 1e-12 });
  });
});

test('the step-end hook gets the rows of all replicas in order, and one loss from each', async () => {
  const sizes: number[] = [];
  let gathered: unknown;
  const model = new Net({});
  model.trainingStep = ([x, , index]: Batch) => {
    sizes.push(x.size(0));
    return { loss: model.hidden(x).sum(), index, names: index.tolist<number[]>().map(String), extra: 549 };
  };
  model.trainingStepEnd = (output: { loss: Tensor; index: Tensor }) => {
    gathered = { ...output, loss: output.loss.shape, index: output.index.tolist() };
    return output.loss.sum();
  };
  await quietTrainer({ strategy: 'dp', devices: 3 }).fit(model, samples(7, 7));
  expect(sizes).toEqual([3, 3, 1]);
  expect(gathered).toEqual({ loss: [3], index: range(7), names: range(7).map(String), extra: 549 });
});

test('only the first replica updates the buffers', async () => {
  const [split, firstHalf] = [0, 1].map(() => {
    torch.manualSeed(0);
    return new Net({ middle: 'batchNorm' });
  });
  await quietTrainer({ strategy: 'dp', devices: 2 }).fit(split, samples(8, 8));
  await quietTrainer().fit(firstHalf, samples(4, 4));
  assertClose(split.buffers(), firstHalf.buffers());
});

test('dp refuses several machines, and manual optimization', async () => {
  expect(() => quietTrainer({ strategy: 'dp', numNodes: 2 })).toThrow("Use 'ddp2' or 'ddp'");
  const model = Object.assign(new Net({}), { automaticOptimization: false });
  await expect(quietTrainer({ strategy: 'dp', devices: 2 }).fit(model, samples(4, 4))).rejects.toThrow(
    'each replica would step',
  );
});

test('a Map is split like an object, and its outputs are gathered from every replica', async () => {
  const model = Object.assign(new Net({}), {
    predictStep(batch: Map<string, unknown>) {
      const [index, names] = [batch.get('index') as Tensor, batch.get('names') as string[]];
      return new Map<string, unknown>([...batch, [`from ${names[0]}`, index.numel()]]);
    },
  });
  const names = [...'abcde'];
  const batch = new Map(Object.entries({ index: torch.arange(5), names }));
  const [output] = await quietTrainer({ strategy: 'dp', devices: 2 }).predict(model, [batch]);
  const { index, ...rest } = Object.fromEntries(output as unknown as Map<string, unknown>);
  expect({ index: (index as Tensor).tolist(), ...rest }).toEqual({
    index: range(5),
    names,
    'from a': 3,
    'from d': 2,
  });
});

test.each([0, 1])('replica %i can skip its part with a loss of null', async (skipping) => {
  const [split, plain] = [0, 1].map(() => {
    torch.manualSeed(0);
    return new Net({ ignored: [2 * skipping, 2 * skipping + 1] });
  });
  const step = split.trainingStep.bind(split);
  split.trainingStep = (batch: Batch) => step(batch) ?? { loss: null };
  await quietTrainer({ strategy: 'dp', devices: 2 }).fit(split, samples(4, 4));
  await quietTrainer().fit(plain, samples(4, 4));
  assertClose(split.parameters(), plain.parameters());
});
