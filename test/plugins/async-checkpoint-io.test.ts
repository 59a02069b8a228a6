import { readdirSync } from 'node:fs';
import {
  AsyncCheckpointIO,
  deserialize,
  ModelCheckpoint,
  serialize,
  torch,
  TorchCheckpointIO,
  type Checkpoint,
} from 'fulmen';
import { assertClose, BoringModel } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';

const scratch = useScratch();

/** Calls `before` ahead of each write. */
class Interposed extends TorchCheckpointIO {
  constructor(readonly before: (path: string) => unknown) {
    super();
  }
  override async saveCheckpoint(checkpoint: Checkpoint, path: string) {
    await this.before(path);
    await super.saveCheckpoint(checkpoint, path);
  }
}

function trainerWith(
  plugins: AsyncCheckpointIO,
  maxEpochs: number,
  ...others: ReturnType<typeof callback>[]
) {
  const callbacks = [new ModelCheckpoint({ dirpath: scratch(), filename: '{epoch}' }), ...others];
  return quietTrainer({
    maxEpochs,
    limitTrainBatches: 2,
    limitValBatches: 0,
    enableCheckpointing: true,
    callbacks,
    plugins,
  });
}

test('training goes on during a write, which holds the weights as they were', async () => {
  let release = () => {};
  const trained = new Promise<void>((resolve) => (release = resolve));
  const model = new BoringModel();
  const history: unknown[] = [];
  const watcher = callback({
    onTrainEpochEnd: () => void history.push(model.layer.weight.tolist()),
    onTrainEnd: release,
  });
  const inner = new Interposed(() => trained);
  const removed = jest.spyOn(inner, 'removeCheckpoint').mockResolvedValue();
  await trainerWith(new AsyncCheckpointIO(inner), 2, watcher).fit(model);

  for (const epoch of [0, 1]) {
    const saved = await BoringModel.loadFromCheckpoint(scratch(`epoch=${epoch}.ckpt`));
    expect(saved.layer.weight.tolist()).toEqual(history[epoch]);
  }
  expect(removed.mock.calls).toEqual([[scratch('epoch=0.ckpt')]]);
});

test.each([2, 6])('a failed write ends a run of %i epochs, and the older file stays', async (epochs) => {
  const inner = new Interposed(
    (path) => path.endsWith('=1.ckpt') && Promise.reject(new Error('The disk is full')),
  );
  await expect(trainerWith(new AsyncCheckpointIO(inner), epochs).fit(new BoringModel())).rejects.toThrow(
    'disk is full',
  );
  expect(readdirSync(scratch())).toEqual(['epoch=0.ckpt']);
});

test('it travels, a save outside a run is stored when it resolves, and the copies are freed', async () => {
  const io = await deserialize<AsyncCheckpointIO>(await serialize(new AsyncCheckpointIO()));
  const [trainer, model] = [trainerWith(io, 1), new BoringModel()];
  await trainer.fit(model);
  await trainer.saveCheckpoint(scratch('after.ckpt'));
  expect(readdirSync(scratch())).toContain('after.ckpt');
  const checkpoint = await torch.load<Checkpoint>(scratch('after.ckpt'));
  assertClose(checkpoint.state_dict, model.stateDict());

  const live = torch.liveTensors();
  await io.saveCheckpoint(checkpoint, scratch('again.ckpt'));
  await io.flush();
  expect(torch.liveTensors()).toBeLessThanOrEqual(live);
});
