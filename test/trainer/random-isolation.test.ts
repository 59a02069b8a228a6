import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { DataLoader, F, Logger, seedEverything, torch, type Tensor, type TrainerOptions } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { callback, quietTrainer } from '../support/training';

const draw = (): number => torch.rand([], { dtype: 'float64' }).item();
const draws = (count: number): number[] => Array.from({ length: count }, draw);

/** It draws in its step, and after the `await` of a hook. */
class Drawing extends BoringModel {
  drawn: number[] = [];

  override trainingStep(batch: Tensor): Tensor {
    this.drawn.push(draw());
    return this.step(F.dropout(batch, 0.5));
  }

  override async onTrainBatchEnd(): Promise<void> {
    await sleep(2);
    this.drawn.push(
      draw(),
      F.dropout(torch.ones([4096]), 0.5)
        .sum()
        .item(),
    );
  }
}

class DrawingLogger extends Logger {
  readonly name = 'drawing';
  readonly version = 0;
  drawn: number[] = [];
  logHyperparams(): void {}

  async logMetrics(): Promise<void> {
    await sleep(2);
    this.drawn.push(draw());
  }
}

const slowData = (): DataLoader =>
  new DataLoader({ length: 6, get: () => sleep(2).then(() => torch.randn([32])) }, { shuffle: true });

/** A seeded run that waits for its hooks, its dataset and its logger. Gives all that it drew. */
async function run(seed: number, options: TrainerOptions = {}): Promise<number[]> {
  seedEverything(seed);
  const [model, logger] = [new Drawing(), new DrawingLogger()];
  model.onTrainBatchStart = () => model.log('one', 1);
  await quietTrainer({ limitValBatches: 0, logger, logEveryNSteps: 1, ...options }).fit(model, slowData());
  return [...model.drawn, ...logger.drawn, model.layer.weight.sum().item()];
}

/** Calls `handler` from a timer until `work` is done. */
async function beside<T>(work: Promise<T>, handler: () => unknown): Promise<T> {
  const timer = setInterval(handler, 1);
  return work.finally(() => clearInterval(timer));
}

let alone: number[];
beforeAll(async () => void (alone = await run(1)));

describe('a run draws what it would alone', () => {
  test.each<[string, () => unknown]>([
    ['draws', draw],
    ['uses dropout', () => F.dropout(torch.ones([8]), 0.5)],
    ['seeds', () => torch.manualSeed(7)],
    ['sets the state', () => torch.setRngState(new torch.Generator().getState())],
    ['passes the default generator', () => torch.rand([], { generator: torch.defaultGenerator })],
  ])('beside code that %s', async (_, handler) => {
    expect(await beside(run(1), handler)).toEqual(alone);
  });

  test('beside a timer that one of its hooks started', async () => {
    let timer: NodeJS.Timeout | undefined;
    const callbacks = callback({ onTrainEpochStart: () => void (timer = setInterval(draw, 1)) });
    expect(await run(1, { callbacks }).finally(() => clearInterval(timer))).toEqual(alone);
  });

  test('beside a timer that its step started', async () => {
    const drawn = async (handler: () => unknown): Promise<number[]> => {
      seedEverything(1);
      const model = new Drawing();
      let timer: NodeJS.Timeout | undefined;
      model.trainingStep = (batch) => {
        timer ??= setInterval(handler, 1);
        return Drawing.prototype.trainingStep.call(model, batch);
      };
      await quietTrainer({ limitValBatches: 0 }).fit(model, slowData());
      clearInterval(timer);
      return model.drawn;
    };
    expect(await drawn(draw)).toEqual(await drawn(() => undefined));
  });

  test('beside another run', async () => {
    expect(await Promise.all([run(1), run(2)])).toEqual([alone, await run(2)]);
  });
});

describe('the code beside a run', () => {
  test('repeats neither its own numbers nor those of the run', async () => {
    const own: number[] = [];
    const model = new BoringModel();
    model.onTrainBatchEnd = () => setImmediate(void own.push(draw()));
    await beside(quietTrainer({ limitValBatches: 0 }).fit(model), () => own.push(draw()));
    own.push(...draws(100));
    expect(new Set(own).size).toBe(own.length);
  });

  test('gets the sequence of its own seed, also after the run has ended', async () => {
    torch.manualSeed(7);
    const expected = draws(5000);
    const running = run(1);
    torch.manualSeed(7);
    const own: number[] = [];
    await beside(running, () => own.push(draw()));
    own.push(draw());
    expect(own).toEqual(expected.slice(0, own.length));
  });

  test('sees its state and its seed stand still', async () => {
    const seen = new Set<string>();
    const look = () => seen.add(`${torch.initialSeed()} ${torch.getRngState().toBytes().join()}`);
    const running = run(1, { callbacks: callback({ onTrainStart: () => void torch.manualSeed(3) }) });
    look();
    await beside(running, look);
    expect(seen.size).toBe(1);
  });

  test('keeps its initial seed when it draws', async () => {
    const running = run(5);
    draw();
    expect(torch.initialSeed()).toBe(5);
    await running;
  });

  test('draws the same again from a state that it saved', async () => {
    const running = run(1);
    const state = torch.getRngState();
    const first = draws(3);
    await sleep(10);
    torch.setRngState(state);
    expect(draws(3)).toEqual(first);
    await running;
  });
});

test('a script goes on from where its run ended, as in PyTorch', async () => {
  const [model, drawn] = [new BoringModel(), [] as number[]];
  const data = await model.trainDataloader();
  model.onTrainBatchEnd = () => setImmediate().then(() => void drawn.push(draw()));
  torch.manualSeed(1);
  await quietTrainer({ limitTrainBatches: 3, limitValBatches: 0 }).fit(model, data);
  drawn.push(draw());
  torch.manualSeed(1);
  expect(drawn).toEqual(draws(4));
});

test("a Trainer's second run does not depend on what was drawn beside its first", async () => {
  const twice = async (handler: () => unknown): Promise<number[]> => {
    seedEverything(1);
    const [model, trainer] = [new Drawing(), quietTrainer({ limitValBatches: 0 })];
    await beside(trainer.fit(model, slowData()), handler);
    trainer.maxEpochs = 2;
    await trainer.fit(model, slowData());
    return model.drawn;
  };
  expect(await twice(draw)).toEqual(await twice(() => undefined));
});
