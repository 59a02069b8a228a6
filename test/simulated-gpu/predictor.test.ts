import path from 'node:path';
import { Predictor, torch } from 'fulmen';
import { startCounting } from '../cuda-simulator';
import { nodeCommand, reportsOf, start, type Ending } from '../support/ranks';
import { Lookup } from './fixtures/served';

describe('ids on their way to a GPU', () => {
  let predictor: Predictor;
  const predict = (ids: number[], change = '') => predictor.predict({ ids, change });

  beforeAll(async () => {
    predictor = await Predictor.create(new Lookup(), { device: 'cuda', dtypes: { ids: 'int64' } });
  });
  afterAll(() => predictor.close());

  test.each([
    [10, ''],
    [-1, ''],
    [10, 'bags'],
  ])('a sample with the id %d fails alone (%s)', async (id, change) => {
    const outcomes = await Promise.allSettled(
      [
        [1, 2],
        [3, id],
        [4, 9],
      ].map((ids) => predict(ids, change)),
    );
    const message = expect.stringContaining(`rows 0 to 9, but the input holds ${id}`) as string;
    expect(outcomes).toMatchObject([
      { status: 'fulfilled' },
      { reason: { code: 'model', isFatal: false, message } },
      { status: 'fulfilled' },
    ]);
  });

  test("a stream's prompt is checked too", async () => {
    const stream = predictor.stream(torch.tensor([1, 12], { dtype: 'int64' }));
    await expect(stream.next()).rejects.toThrow('the input holds 12');
  });

  test('good ids are checked without waiting for the GPU', async () => {
    await predict([1, 2]);
    const counted = startCounting();
    await predict([0, 9]);
    expect(counted()).toMatchObject({ syncs: 0, copiesToHost: 0 });
  });

  test.each(['first', 'zero'])(
    'an id that the model does not look up is let through (%s)',
    async (change) => {
      expect(await predict([1, 99], change)).toBe(1);
    },
  );
});

describe('after a device-side assert', () => {
  let ending: Ending;
  let report: Record<string, unknown>;
  const fatal = {
    code: 'crashed',
    isFatal: true,
    message: expect.stringMatching(/cuda:0 is unusable.*restart it[^]*device-side assert/) as string,
  };

  beforeAll(async () => {
    ending = await start(nodeCommand(path.join(__dirname, 'fixtures', 'lost-predictor.ts'))).ending;
    [report] = reportsOf(ending);
  });

  test('the calls of that batch fail as fatal', () => {
    expect(report).toMatchObject({ before: ['answered', null], together: Array(4).fill(fatal) });
  });

  test('nothing runs again, in halves or on a new thread', () => {
    expect([ending.stdout.match(/batch of \d/g), report.restarts]).toEqual([['batch of 1', 'batch of 4'], 0]);
  });

  test('every later call fails as fatal, also the creation of another Predictor', () => {
    expect(report.later).toEqual(Array(5).fill(fatal));
  });

  test('a health check sees fatalError, also that of an idle Predictor', () => {
    expect(report.health).toEqual([fatal.message, expect.stringContaining('cuda:0 is unusable')]);
  });

  test('there is a warning', () => {
    expect(ending.stderr).toMatch(/FulmenWarning: Predictor.predict: cuda:0 is unusable/);
  });
});
