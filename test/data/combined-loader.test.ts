import { CombinedLoader, DataLoader, deserialize, ModelCheckpoint, serialize, type Tensor } from 'fulmen';
import type { CombinationMode, Loader, State, TrainerOptions } from 'fulmen';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import { plain, range, Watcher } from '../trainer/fixtures/watcher';

const scratch = useScratch();
useWarnings();

const MODES = ['min_size', 'max_size_cycle', 'max_size'] as const;
const shuffled = (count: number): DataLoader =>
  new DataLoader(range(0, count), { batchSize: 2, shuffle: true, seed: count });

/** A stream that knows its place, and goes on counting from one pass to the next. */
class Counter {
  private state = { next: 0, inPass: 0 };

  constructor(private readonly count: number) {}

  *[Symbol.iterator](): Generator<number> {
    while (this.state.inPass < this.count) {
      this.state = { next: this.state.next + 1, inPass: this.state.inPass + 1 };
      yield this.state.next;
    }
    this.state = { ...this.state, inPass: 0 };
  }
  stateDict(): State {
    return this.state;
  }
  loadStateDict(state: State): void {
    this.state = state as Counter['state'];
  }
}

describe.each<[string, () => Loader[]]>([
  ['shuffled loaders', () => [shuffled(3), shuffled(9), shuffled(6)]],
  ['a short stream with a state', () => [new Counter(2), shuffled(9)]],
  ['a long stream with a state', () => [shuffled(3), new Counter(5)]],
  ['streams with none', () => [new Set(range(0, 2)), new Set(range(0, 5))]],
])('%s', (_, loadersOf) => {
  test.each(MODES)('resume under %s from every place in an epoch', async (mode) => {
    const whole = new Watcher();
    const callbacks = new ModelCheckpoint(scratch(), '{step}', { everyNTrainSteps: 1, saveTopK: -1 });
    await quietTrainer({ maxEpochs: 2, enableCheckpointing: true, callbacks }).fit(
      whole,
      new CombinedLoader(loadersOf(), mode),
    );
    for (const step of range(whole.seen.length / 2, whole.seen.length)) {
      const resumed = new Watcher();
      const ckptPath = scratch(`step=${step}.ckpt`);
      await quietTrainer({ maxEpochs: 2 }).fit(resumed, new CombinedLoader(loadersOf(), mode), { ckptPath });
      expect([step, resumed.seen, resumed.weight.item()]).toEqual([
        step,
        whole.seen.slice(step),
        whole.weight.item(),
      ]);
    }
  });
});

test.each([...MODES, 'sequential'] as const)(
  'a resumed fit validates under %s as an unbroken one does',
  async (mode) => {
    const fit = async (options: TrainerOptions, ckptPath?: string): Promise<Watcher['seen']> => {
      const [model, validation] = [new Watcher(), new CombinedLoader([shuffled(3), shuffled(5)], mode)];
      const trainer = quietTrainer({ maxEpochs: 1, valCheckInterval: 2, numSanityValSteps: 0, ...options });
      await trainer.fit(model, shuffled(12), validation, { ckptPath });
      return model.seen;
    };
    const callbacks = new ModelCheckpoint(scratch(), '{step}', { everyNTrainSteps: 3, saveTopK: -1 });
    const whole = await fit({ enableCheckpointing: true, callbacks });
    const validationBatches = (whole.length - 6) / 3;
    expect(await fit({}, scratch('step=3.ckpt'))).toEqual(whole.slice(3 + validationBatches));
  },
);

test.each(MODES)('under %s, a second fit goes on with the epoch', async (mode) => {
  const loader = new CombinedLoader([shuffled(4), shuffled(10)], mode);
  const [whole, parts] = [new Watcher(), new Watcher()];
  await quietTrainer({ maxEpochs: 3, maxSteps: 5 }).fit(whole, loader);
  const trainer = quietTrainer({ maxEpochs: 3, maxSteps: 3 });
  await trainer.fit(parts, loader);
  trainer.maxSteps = 5;
  await trainer.fit(parts, loader);
  expect(parts.seen).toEqual(whole.seen);
});

test('each of its loaders is divided among ranks', async () => {
  const model = new Watcher();
  const loader = new CombinedLoader([new DataLoader(range(0, 4)), new DataLoader(range(10, 16))], 'max_size');
  await quietTrainer({ strategy: 'ddp_spawn', devices: 2 }).fit(model, loader);
  expect(model.seen.map(([batch]) => batch)).toEqual([
    [[0], [10]],
    [[2], [12]],
    [null, [14]],
  ]);
});

test('it travels', async () => {
  const loader = new CombinedLoader({ a: [1, 2], b: [new DataLoader([3])] }, { mode: 'max_size' });
  const copy = await deserialize<typeof loader>(await serialize(loader));
  expect([...copy].map(plain)).toEqual([...loader].map(plain));
});

test('its batches have the types of its loaders', () => {
  const x = new DataLoader([1, 2]);
  const loader = new CombinedLoader({ x, names: ['a'] as string[] }, 'max_size');
  const batches: { x: Tensor | null; names: string | null }[] = [...loader].map(([batch]) => batch);
  expect(batches.map(({ names }) => names)).toEqual(['a', null]);
});

test('leaving a loop early closes every loader', () => {
  const closed: number[] = [];
  function* endless(id: number): Generator<number> {
    try {
      for (;;) yield id;
    } finally {
      closed.push(id);
    }
  }
  const [[batch]] = new CombinedLoader([endless(0), endless(1)]);
  expect([batch, closed]).toEqual([
    [0, 1],
    [0, 1],
  ]);
});

test('an empty loader ends a cycle by hand', () => {
  expect([...new CombinedLoader([[], [1, 2]], 'max_size_cycle')]).toEqual([]);
});

test.each<[string, () => unknown]>([
  ['not a valid mode', () => new CombinedLoader([[1]], 'minSize' as CombinationMode)],
  ['at least one loader', () => new CombinedLoader({})],
  ['expected loaders', () => new CombinedLoader([1, 2] as never)],
  ['cannot be one of several loaders', () => new CombinedLoader([new CombinedLoader([[1]])])],
  ["Iterate with 'for await'", () => [...new CombinedLoader([{ async *[Symbol.asyncIterator]() {} }])]],
])('a mistake is told: %s', (message, make) => expect(make).toThrow(message));

test.each([
  ['fit', 'sequential'],
  ['predict', 'min_size'],
] as const)('%s refuses the mode %s, as Lightning does', async (fn, mode) => {
  const running = quietTrainer()[fn](new Watcher(), new CombinedLoader([[1], [2]], mode));
  await expect(running).rejects.toThrow(`cannot be a CombinedLoader of mode '${mode}'`);
});
