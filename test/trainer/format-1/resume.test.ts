// The promise in docs/checkpoints.md. If this fails, mend the code that reads checkpoints, never the recorded files.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { seedEverything, torch, type Checkpoint, type FeedState } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../../support/scratch';
import { Model, train } from './run';

const inScratch = useScratch();
const file = path.join(__dirname, 'run.ckpt');
const { loss, ...exact } = JSON.parse(readFileSync(path.join(__dirname, 'outcome.json'), 'utf8')) as Outcome;
const TOLERANCE = { rtol: 0, atol: 1e-9 };

type Outcome = Awaited<ReturnType<typeof train>>;

beforeEach(() => seedEverything(99));

test('a checkpoint of format 1 resumes to the recorded end', async () => {
  const { loss: resumedLoss, ...resumed } = await train(await Model.loadFromCheckpoint(file), file);
  assertClose(resumed, exact, TOLERANCE);
  // Logged values are float32.
  expect(resumedLoss).toBeCloseTo(loss, 6);
});

test.each<[string, (rank: Record<string, object>) => unknown]>([
  ['random state', (rank) => (rank.random = [torch.getRngState()])],
  ['order of the data', (rank) => ((rank.data as { feeds: FeedState[] }).feeds[0].seed = 1)],
  ['open window', (rank) => (rank.windows = [null])],
])('the tolerance does not hide a lost %s', async (_, lose) => {
  const checkpoint = await torch.load<Checkpoint>(file);
  lose((checkpoint.fulmen?.ranks as Record<string, object>[])[0]);
  await torch.save(checkpoint, inScratch('lossy.ckpt'));
  const { weights } = await train(new Model({ width: 4 }), inScratch('lossy.ckpt'));
  expect(() => assertClose(weights, exact.weights, { rtol: 0, atol: 1e-4 })).toThrow();
});
