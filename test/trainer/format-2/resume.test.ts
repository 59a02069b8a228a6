// The promise in docs/checkpoints.md. If this fails, mend the code that reads checkpoints, never the recorded files.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { seedEverything, torch, type Checkpoint, type State } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../../support/scratch';
import { Model, train } from './run';

const inScratch = useScratch();
const recorded = (name: string): string => path.join(__dirname, name);
const outcome = JSON.parse(readFileSync(recorded('outcome.json'), 'utf8')) as Awaited<
  ReturnType<typeof train>
>;
const firstRank = (own: State): State => (own.ranks as State[])[0];

beforeEach(() => seedEverything(99));

test.each(['in-hook.ckpt', 'stopped.ckpt'])('%s, of format 2, resumes to the recorded end', async (name) => {
  const file = recorded(name);
  assertClose(await train(await Model.loadFromCheckpoint(file), file), outcome, { rtol: 0, atol: 1e-9 });
});

test.each<[string, string, (own: State) => unknown]>([
  ['place in the hook', 'in-hook.ckpt', (own) => delete firstRank(own).round],
  ['list of outputs', 'in-hook.ckpt', (own) => delete firstRank(own).outputs],
  ['state from before the stop', 'stopped.ckpt', (own) => delete own.rewind],
])('the tolerance does not hide a lost %s', async (_, name, lose) => {
  const checkpoint = await torch.load<Checkpoint>(recorded(name));
  lose(checkpoint.fulmen!);
  await torch.save(checkpoint, inScratch('lossy.ckpt'));
  const resumed = await train(new Model({ width: 4 }), inScratch('lossy.ckpt'));
  expect(() => assertClose(resumed, outcome, { rtol: 0, atol: 1e-4 })).toThrow();
});
