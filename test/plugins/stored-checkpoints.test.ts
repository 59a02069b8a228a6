// `ckptPath: 'last'` in a new Trainer, through a CheckpointIO that keeps no files.
import { AsyncCheckpointIO, CheckpointIO, ModelCheckpoint, torch } from 'fulmen';
import type { Checkpoint, ModelCheckpointOptions, StoredCheckpoint, TrainerOptions } from 'fulmen';
import { Dropping } from '../storage/model';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const warnings = useWarnings();
const dirpath = 'store://bucket/run';

class Plain extends CheckpointIO {
  readonly objects = new Map<string, { bytes: Uint8Array; savedAt: number }>();
  private clock = 0;

  async saveCheckpoint(checkpoint: Checkpoint, path: string): Promise<void> {
    this.objects.set(path, { bytes: await torch.save(checkpoint), savedAt: ++this.clock });
  }
  loadCheckpoint(path: string): Promise<unknown> {
    return torch.load(this.objects.get(path)!.bytes);
  }
  removeCheckpoint(path: string): void {
    this.objects.delete(path);
  }
}

class Listing extends Plain {
  override listCheckpoints(folder: string): StoredCheckpoint[] {
    return [...this.objects].flatMap(([path, { savedAt }]) =>
      path.startsWith(folder) ? { path, savedAt } : [],
    );
  }
}

/** Fits a new model with a new Trainer from `'last'`, and gives the step that it began at. */
async function resume(
  plugins: CheckpointIO,
  saving: ModelCheckpointOptions,
  { stopAt, ...options }: TrainerOptions & { stopAt?: number } = {},
): Promise<number> {
  const stop = new AbortController();
  let first = NaN;
  const watcher = callback({
    onTrainStart: ({ globalStep }) => void (first = globalStep),
    onTrainBatchEnd: ({ globalStep }) => void (globalStep === stopAt && stop.abort()),
  });
  const callbacks = [new ModelCheckpoint({ dirpath, ...saving }), watcher];
  const trainer = quietTrainer({ plugins, callbacks, enableCheckpointing: true, maxEpochs: 2, ...options });
  await trainer.fit(new Dropping(), { ckptPath: 'last', signal: stop.signal });
  return first;
}

describe('with only the three methods', () => {
  test.each([{ saveLast: true }, { filename: 'model' }])(
    'the fixed name of %j is resumed',
    async (saving) => {
      const io = new Plain();
      await resume(io, saving);
      expect(await resume(io, saving, { maxEpochs: 3 })).toBe(8);
    },
  );

  test('the further of interrupted.ckpt and last.ckpt is resumed', async () => {
    const io = new Plain();
    const starts: number[] = [];
    for (const stopAt of [6, undefined, undefined])
      starts.push(await resume(io, { saveLast: true }, { stopAt, maxEpochs: starts.length < 2 ? 2 : 3 }));
    expect(starts).toEqual([0, 6, 8]);
  });

  test('names that change are not found, and the warning says why', async () => {
    await resume(new Plain(), {});
    expect(warnings).toEqual([expect.stringContaining('has no listCheckpoints')]);
  });

  test('an outage is not taken for an empty store', async () => {
    const io = new Plain();
    io.loadCheckpoint = () => Promise.reject(Object.assign(new Error('No route.'), { code: 'ECONNREFUSED' }));
    await expect(resume(io, { saveLast: true })).rejects.toThrow('No route.');
  });
});

test('with hasCheckpoint, any failure to load is an error', async () => {
  const io = new Plain();
  Object.assign(io, {
    hasCheckpoint: () => true,
    loadCheckpoint: () => Promise.reject(new Error('Denied.')),
  });
  await expect(resume(io, { saveLast: true })).rejects.toThrow('Denied.');
});

describe('with listCheckpoints', () => {
  test.each([null, 'by-epoch/{epoch}'])('the newest of the names %s is resumed', async (filename) => {
    const io = new Listing();
    await resume(io, { filename, saveTopK: -1 });
    expect(await resume(new AsyncCheckpointIO(io), { filename, saveTopK: -1 }, { maxEpochs: 3 })).toBe(8);
  });

  test("a new run keeps an earlier run's checkpoint", async () => {
    const plugins = new Listing();
    for (let runs = 0; runs < 2; runs++) {
      const callbacks = new ModelCheckpoint(dirpath, 'model');
      await quietTrainer({ plugins, callbacks, enableCheckpointing: true }).fit(new Dropping());
    }
    expect([...plugins.objects.keys()]).toEqual([`${dirpath}/model.ckpt`, `${dirpath}/model-v1.ckpt`]);
  });

  test('a listing of another shape is refused', async () => {
    const io = Object.assign(new Plain(), { listCheckpoints: () => ['last.ckpt'] });
    await expect(resume(io, {})).rejects.toThrow('listCheckpoints: expected an array of { path, savedAt }');
  });
});
