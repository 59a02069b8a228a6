import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import {
  AsyncCheckpointIO,
  deserialize,
  ModelCheckpoint,
  nn,
  serialize,
  torch,
  TorchCheckpointIO,
  type Checkpoint,
  type ModelCheckpointOptions,
  type TrainerOptions,
} from 'fulmen';
import { assertClose, BoringModel } from 'fulmen/testing';
import { Net, samples } from '../strategies/fixtures/models';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { SlowDisk } from './fixtures';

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

test('the file is the one that a direct save writes, whatever then happens to the checkpoint', async () => {
  const [member, bytes] = [torch.ones([2]), Uint8Array.of(1)];
  const extras = {
    pair: torch.tuple(1, 2),
    set: new Set([member]),
    keyed: new Map([[member, 1]]),
    bytes,
    weight: new nn.Parameter(torch.ones([1])),
  };
  const checkpoint = { extras, again: extras } as object as Checkpoint;
  await torch.save(checkpoint, scratch('direct.ckpt'));
  const io = new AsyncCheckpointIO(new SlowDisk());
  await io.saveCheckpoint(checkpoint, scratch('later.ckpt'));
  member.zero_();
  bytes[0] = 0;
  await io.flush();
  expect(member.isDisposed).toBe(false);
  expect(readFileSync(scratch('later.ckpt'))).toEqual(readFileSync(scratch('direct.ckpt')));
});

describe('with a slow disk', () => {
  function slowTrainer(saving: ModelCheckpointOptions, options: TrainerOptions = {}, failsAt?: string) {
    return quietTrainer({
      maxEpochs: 3,
      defaultRootDir: scratch(),
      enableCheckpointing: true,
      callbacks: new ModelCheckpoint({ dirpath: scratch('saved'), filename: '{epoch}', ...saving }),
      plugins: new AsyncCheckpointIO(new SlowDisk(failsAt)),
      ...options,
    });
  }
  const saved = () => readdirSync(scratch('saved'));
  const RANKS: TrainerOptions = { strategy: 'ddp_spawn', devices: 2 };

  test('a name is taken as soon as its file is on the way', async () => {
    const model = new Net({});
    model.onTrainEpochEnd = () => model.log('odd', model.currentEpoch % 2);
    await slowTrainer({ filename: '{odd:.0f}', saveTopK: -1 }).fit(model, samples(4, 2));
    expect(saved()).toEqual(['odd=0-v1.ckpt', 'odd=0.ckpt', 'odd=1.ckpt']);
  });

  test('the link to the last checkpoint never leads to a file that was not written', async () => {
    const fit = slowTrainer({ saveLast: 'link' }, {}, '=1.ckpt').fit(new Net({}), samples(4, 2));
    await expect(fit).rejects.toThrow('disk is full');
    expect(saved()).toEqual(['epoch=0.ckpt', 'last.ckpt']);
    expect(readlinkSync(scratch('saved/last.ckpt'))).toBe('epoch=0.ckpt');
  });

  test.each(['ddp_spawn', 'fsdp'] as const)(
    'the ranks of %s leave the last weights stored',
    async (strategy) => {
      const model = new Net({});
      await slowTrainer({ saveLast: true }, { ...RANKS, strategy }).fit(model, samples(4, 2));
      expect(saved()).toEqual(['epoch=2.ckpt', 'last.ckpt']);
      assertClose((await torch.load<Checkpoint>(scratch('saved/last.ckpt'))).state_dict, model.stateDict());
    },
  );

  test('a write that fails after the last batch fails the run of several ranks', async () => {
    const fit = slowTrainer({}, RANKS, '=2.ckpt').fit(new Net({}), samples(4, 2));
    await expect(fit).rejects.toThrow('disk is full');
    expect(saved()).toEqual(['epoch=1.ckpt']);
  });

  test('a job of two ranks tells of a checkpoint only once it is stored', async () => {
    const model = new Net({});
    const job = slowTrainer({ saveTopK: -1 }, RANKS).start(model, samples(4, 2));
    const stored: boolean[] = [];
    job.on('checkpoint', ({ path }) => stored.push(existsSync(path)));
    const { checkpointPath } = await job.result;
    expect(stored).toEqual([true, true, true]);
    assertClose((await torch.load<Checkpoint>(checkpointPath)).state_dict, model.stateDict());
  });

  test('a failed write fails a job, and the older file stays', async () => {
    const job = slowTrainer({}, {}, '=1.ckpt').start(new Net({}), samples(4, 2));
    await expect(job.result).rejects.toThrow('disk is full');
    expect(saved()).toEqual(['epoch=0.ckpt']);
  });
});
