import {
  DataLoader,
  LambdaCallback,
  ProgressBar,
  torch,
  type ProgressBarOptions,
  type TrainerOptions,
} from 'fulmen';
import { Net, trainerWith } from './fixtures';

function watch(options: ProgressBarOptions = {}, columns?: number, trainerOptions: TrainerOptions = {}) {
  const written: string[] = [];
  const stream = { write: (text: string) => written.push(text), isTTY: columns !== undefined, columns };
  const bar = new ProgressBar({ stream, ...options });
  const trainer = trainerWith([bar, ...[trainerOptions.callbacks ?? []].flat()], { maxEpochs: 2 });
  /** The lines that a terminal is left showing. */
  const screen = (): string[] =>
    written
      .join('')
      .split('\n')
      .map((line) => line.slice(line.lastIndexOf('\r') + 1).replace('\x1b[K', ''));
  return { bar, trainer, written, screen };
}

beforeEach(() => void jest.replaceProperty(process, 'env', { ...process.env, TERM: 'xterm' }));
afterEach(() => jest.restoreAllMocks());

test('with no terminal there is one plain line an epoch, and the metrics are read only for it', async () => {
  const { bar, trainer, written } = watch();
  const reads = jest.spyOn(bar, 'getMetrics');
  await trainer.fit(new Net());
  const line = (epoch: number): unknown =>
    expect.stringMatching(
      `^Epoch ${epoch}: 100% 4/4 \\[\\d\\d:\\d\\d<00:00, [\\d.]+(it/s|s/it), val_loss=[\\d.]+]\n$`,
    );
  expect(written).toEqual([line(0), line(1)]);
  expect(reads).toHaveBeenCalledTimes(2);
});

test('within an epoch, lines come at the interval and the refresh rate', async () => {
  const { trainer, written } = watch({ interval: 0, refreshRate: 2 });
  await trainer.fit(new Net());
  expect(written.slice(0, 3).map((line) => /\d+\/\d+/.exec(line)?.[0])).toEqual(['2/4', '4/4', '4/4']);
});

test('a terminal is left with one bar, under whatever was printed', async () => {
  const printer = new LambdaCallback({
    onValidationEnd: (trainer) => trainer.print('seen', trainer.globalStep),
  });
  const { trainer, written, screen } = watch({ interval: 0 }, 100, { callbacks: printer });
  await trainer.fit(new Net());
  expect(screen()).toEqual([
    'seen 0',
    'seen 4',
    'seen 8',
    expect.stringMatching(/^Epoch 1: 100% █+ 4\/4 /),
    '',
  ]);
  expect(written.join('')).toMatch(/Sanity check.*Epoch 0: {2}50% █+░+ 2\/4.*Epoch 0 validation/s);
});

test('leave keeps every epoch, and no line is wide enough to wrap', async () => {
  const { trainer, screen } = watch({ leave: true }, 30);
  await trainer.fit(new Net());
  expect(screen().map((line) => [line.slice(0, 7), line.length])).toEqual([
    ['Epoch 0', 29],
    ['Epoch 1', 29],
    ['', 0],
  ]);
});

test('data with no length is counted, up to maxSteps where that is set', async () => {
  const samples = () => Array.from({ length: 5 }, () => [torch.ones([3]), torch.ones([1])]).values();
  const [open, capped] = [watch(), watch()];
  await open.trainer.fit(new Net(), new DataLoader(samples));
  capped.trainer.maxSteps = 3;
  await capped.trainer.fit(new Net(), new DataLoader(samples));
  expect([open.written[0], capped.written[0]]).toEqual([
    expect.stringMatching(/^Epoch 0: 5 \[/),
    expect.stringContaining('100% 3/3'),
  ]);
});

test("a metric's name cannot control the terminal", async () => {
  const { bar, trainer, written } = watch();
  bar.getMetrics = () => ({ '\x1b[2J\n': 1e-5 });
  const model = new Net();
  await trainer.predict(model, model.trainDataloader());
  expect(written).toEqual([expect.stringMatching(/^Predicting: 100% 4\/4 .*\?\[2J\?=1.00e-5]\n$/)]);
});

test('an error ends the line, and a bar that is off writes nothing', async () => {
  const failing = new LambdaCallback({ onTrainBatchEnd: () => Promise.reject(new Error('Bad batch.')) });
  const { trainer, written } = watch({}, 80, { callbacks: failing });
  await expect(trainer.fit(new Net())).rejects.toThrow('Bad batch');
  expect(written.at(-1)).toBe('\n');

  const off = watch({ refreshRate: 0 }, 80);
  await off.trainer.fit(new Net());
  expect(off.written).toEqual([]);
});
