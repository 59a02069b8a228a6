// A checkpoint whose own part has been edited is refused before anything is changed.
import path from 'node:path';
import { torch, type Checkpoint } from 'fulmen';
import { useScratch } from '../../support/scratch';
import { quietTrainer } from '../../support/training';
import { Regressor } from '../fixtures/regressor';

const scratch = useScratch();

test.each<[string, object]>([
  ['fulmen.ranks is undefined, not a list', { ranks: undefined }],
  ['fulmen.ranks.0.logbook is undefined', { ranks: [{}] }],
  ["fulmen.progress.next is 'lunch', not one of", { progress: { next: 'lunch' } }],
  ['fulmen.rewind.callbacks.a is null', { rewind: { callbacks: { a: null } } }],
])('fit does not resume where %s', async (fault, changes) => {
  const sound = await torch.load<Checkpoint>(path.join(__dirname, 'stopped.ckpt'));
  const ckptPath = scratch('edited.ckpt');
  await torch.save({ ...sound, fulmen: { ...sound.fulmen, ...changes } }, ckptPath);
  const fitting = quietTrainer().fit(new Regressor({ schedule: 'step' }), [], null, { ckptPath });
  await expect(fitting).rejects.toThrow(`'${ckptPath}', in which ${fault}`);
});
