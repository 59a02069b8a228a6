import { existsSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { LambdaCallback, ModelCheckpoint, OnExceptionCheckpoint, TorchCheckpointIO, Trainer } from 'fulmen';
import type { Checkpoint } from 'fulmen';
import { parse } from 'yaml';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';
import { filesIn, Net, readCheckpoint, trainerWith } from './fixtures';

const scratch = useScratch();
const warnings = useWarnings();

/** Notes what is done to files, and fails the save of a given step. */
class Journal extends TorchCheckpointIO {
  readonly entries: string[] = [];
  failsAt = -1;

  override async saveCheckpoint(checkpoint: Checkpoint, file: string): Promise<void> {
    if (checkpoint.global_step === this.failsAt) throw new Error('The disk is full.');
    await super.saveCheckpoint(checkpoint, file);
    this.entries.push(`saved ${path.basename(file)}`);
  }

  override removeCheckpoint(file: string): Promise<void> {
    this.entries.push(`removing ${path.basename(file)}`);
    return super.removeCheckpoint(file);
  }
}

const failAt = (step: number): LambdaCallback =>
  new LambdaCallback({
    onTrainBatchStart({ globalStep }) {
      if (globalStep === step) throw new Error('Bad batch.');
    },
  });

test("a Trainer keeps its newest checkpoint beside its logs, and 'best' and 'last' find it", async () => {
  const options = { defaultRootDir: scratch(), enableProgressBar: false, enableModelSummary: false };
  const trainer = new Trainer({ ...options, maxEpochs: 2 });
  const { checkpointPath } = await trainer.fit(new Net());
  expect(checkpointPath).toBe(scratch('lightning_logs/version_0/checkpoints/epoch=1-step=8.ckpt'));
  expect(filesIn(path.dirname(checkpointPath!))).toHaveLength(1);
  await trainer.validate(new Net(), { ckptPath: 'best' });
  expect(trainer.ckptPath).toBe(checkpointPath);

  const next = new Trainer({ ...options, maxEpochs: 3 });
  await next.fit(new Net(), { ckptPath: 'last' });
  expect([next.ckptPath, existsSync(checkpointPath!), warnings]).toEqual([checkpointPath, true, []]);
});

test('an older file is removed only after the new one and the last are written', async () => {
  const journal = new Journal();
  const callback = new ModelCheckpoint(scratch(), '{epoch}', { saveLast: true });
  await trainerWith([callback], { maxEpochs: 2, plugins: [journal] }).fit(new Net());
  expect(journal.entries.slice(2)).toEqual([
    'saved epoch=1.ckpt',
    'saved last.ckpt',
    'removing epoch=0.ckpt',
  ]);
});

test('a save that fails leaves the older file, and the callback still names it', async () => {
  const journal = Object.assign(new Journal(), { failsAt: 8 });
  const callback = new ModelCheckpoint(scratch(), '{epoch}', 'score');
  await expect(trainerWith([callback], { maxEpochs: 2, plugins: [journal] }).fit(new Net())).rejects.toThrow(
    'full',
  );
  expect(filesIn(scratch())).toEqual(['epoch=0.ckpt']);
  expect(Object.keys(callback.bestKModels)).toEqual([callback.bestModelPath]);
  expect((await readCheckpoint(callback.bestModelPath)).global_step).toBe(4);
});

test('the last checkpoint is the latest state even when that is not among the best', async () => {
  const callback = new ModelCheckpoint({ dirpath: scratch(), monitor: 'score', saveLast: true });
  await trainerWith([callback], { maxEpochs: 3 }).fit(new Net());
  expect((await readCheckpoint(callback.bestModelPath)).global_step).toBe(8);
  expect((await readCheckpoint(callback.lastModelPath)).global_step).toBe(12);
});

test('a link to the last checkpoint is relative, and a later run does not write through it', async () => {
  await trainerWith([new ModelCheckpoint(scratch(), '{epoch}', { saveLast: 'link' })], { maxEpochs: 2 }).fit(
    new Net(),
  );
  expect(readlinkSync(scratch('last.ckpt'))).toBe('epoch=1.ckpt');
  const copying = new ModelCheckpoint(scratch(), '{epoch}', { saveLast: true, saveTopK: -1 });
  await trainerWith([copying], { maxEpochs: 3 }).fit(new Net(), { ckptPath: 'last' });
  expect(filesIn(scratch())).toEqual(['epoch=1.ckpt', 'epoch=2.ckpt', 'last.ckpt']);
  expect((await readCheckpoint(scratch('epoch=1.ckpt'))).global_step).toBe(8);
});

test('a resumed run goes on with the same ranking', async () => {
  const make = (folder: string) =>
    new ModelCheckpoint(scratch(folder), { monitor: 'score', saveTopK: 2, saveLast: true });
  await trainerWith([make('whole')], { maxEpochs: 8 }).fit(new Net());
  await trainerWith([make('parts')], { maxEpochs: 3 }).fit(new Net());
  const resumed = make('parts');
  await trainerWith([resumed], { maxEpochs: 8 }).fit(new Net(), { ckptPath: 'last' });
  expect(filesIn(scratch('parts'))).toEqual(filesIn(scratch('whole')));
  expect([resumed.bestModelScore, resumed.currentScore]).toEqual([0.125, 0.125]);
  await resumed.toYaml();
  expect(parse(readFileSync(scratch('parts/best_k_models.yaml'), 'utf8'))).toEqual(resumed.bestKModels);
});

test("another run's files are neither overwritten nor removed", async () => {
  writeFileSync(scratch('model.ckpt'), 'mine');
  const first = new ModelCheckpoint(scratch(), 'model', 'score');
  await trainerWith([first]).fit(new Net());
  const second = new ModelCheckpoint(scratch('moved'), 'model', 'score');
  await trainerWith([second], { maxEpochs: 2 }).fit(new Net(), { ckptPath: first.bestModelPath });
  expect(filesIn(scratch())).toEqual(['model-v1.ckpt', 'model.ckpt', 'moved']);
  expect(readFileSync(scratch('model.ckpt'), 'utf8')).toBe('mine');
  expect(warnings).toEqual([expect.stringContaining('ranking starts afresh')]);
});

test('NaN ranks below every number', async () => {
  const callback = new ModelCheckpoint(scratch(), '{epoch}', 'score');
  await trainerWith([callback], { maxEpochs: 3 }).fit(new Net({ scores: [NaN, 5, NaN] }));
  expect(filesIn(scratch())).toEqual(['epoch=1.ckpt']);
});

test("every rank follows rank 0's metrics", async () => {
  const callback = new ModelCheckpoint(scratch(), '{score:.1f}', 'score');
  const trainer = trainerWith([callback]);
  const fromRankZero = <T>(value: T): T =>
    Object.hasOwn(Object(value) as object, 'score') ? { ...value, score: 7 } : value;
  trainer.strategy.broadcast = fromRankZero;
  await trainer.fit(new Net());
  expect([filesIn(scratch()), callback.bestModelScore]).toEqual([['score=7.0.ckpt'], 7]);
});

test('a time interval saves between windows, and weights-only files hold no optimizer', async () => {
  const options = { trainTimeInterval: { seconds: 0 }, saveTopK: -1, saveWeightsOnly: true };
  await trainerWith([new ModelCheckpoint(scratch(), '{step}', options)], { accumulateGradBatches: 2 }).fit(
    new Net(),
  );
  expect(filesIn(scratch())).toEqual(['step=1.ckpt', 'step=2.ckpt']);
  expect(await readCheckpoint(scratch('step=2.ckpt'))).not.toHaveProperty('optimizer_states');
});

test('a save by steps waits for a metric that validation has yet to log', async () => {
  await trainerWith([new ModelCheckpoint(scratch(), '{step}', 'score', { everyNTrainSteps: 3 })]).fit(
    new Net(),
  );
  expect(filesIn(scratch())).toEqual(['step=4.ckpt']);
});

test('a metric that is never logged is an error once validation has run, and otherwise one warning', async () => {
  const fit = (limitValBatches: number) =>
    trainerWith([new ModelCheckpoint({ dirpath: scratch(), monitor: 'acc' })], {
      maxEpochs: 2,
      limitValBatches,
    }).fit(new Net());
  await expect(fit(1)).rejects.toThrow(/monitors 'acc'.*this\.log\('acc', value\).*val_loss/);
  await fit(0);
  expect(warnings).toEqual([expect.stringContaining("monitors 'acc'")]);
});

describe('a filename', () => {
  const name = (template: string, metrics = {}): string =>
    new ModelCheckpoint('/runs', template).formatCheckpointName(metrics);

  test("takes folders from its own text, never from a metric's name or value", () => {
    expect(name('{epoch}/{val/loss:.1f}', { epoch: 2, 'val/loss': 1 })).toBe(
      '/runs/epoch=2/val_loss=1.0.ckpt',
    );
    expect(name('{../../x}', { '../../x': '../y' })).toBe('/runs/.._.._x=nan.ckpt');
    expect(name('{constructor}{{$&}}')).toBe('/runs/constructor=0{$&}.ckpt');
  });

  test.each([
    ['../{epoch}', 'leads out of dirpath'],
    ['/tmp/{epoch}', 'leads out of dirpath'],
    ['{epoch:/>9}', 'cannot read'],
    ['{epoch', 'double a brace'],
    ['x'.repeat(2000), '1 to 1024 characters'],
  ])('is refused at once: %#', (template, message) => {
    expect(() => name(template)).toThrow(message);
  });
});

test.each([
  [{ saveTopK: 3 }, 'no monitor'],
  [{ saveTopK: -2 }, 'saveTopK must be'],
  [{ everyNEpochs: 1, everyNTrainSteps: 5 }, 'exclude each other'],
  [{ trainTimeInterval: '5 min' }, 'must be a duration'],
  [{ mode: 'mx' }, "Did you mean 'max'"],
  [{ saveLast: 'yes' }, "true, false or 'link'"],
  [{ save_top_k: 1 }, "write 'saveTopK'"],
])('%j is refused', (options: object, message) => {
  expect(() => new ModelCheckpoint(options)).toThrow(message);
});

describe('after an error', () => {
  test('saveOnException saves the step that was reached', async () => {
    const log = jest.spyOn(console, 'log').mockImplementation();
    const callback = new ModelCheckpoint(scratch(), { saveOnException: true });
    await expect(trainerWith([callback, failAt(6)], { maxEpochs: 2 }).fit(new Net())).rejects.toThrow(
      'Bad batch',
    );
    expect(filesIn(scratch())).toEqual(['epoch=0-step=4.ckpt', 'epoch=1-step=6.ckpt']);
    expect(log).toHaveBeenCalledWith(expect.stringContaining('step=6.ckpt'));
    log.mockRestore();
  });

  test('OnExceptionCheckpoint saves a file that resumes, and that a failed resume leaves alone', async () => {
    const callback = new OnExceptionCheckpoint(scratch());
    await expect(trainerWith([callback, failAt(3)]).fit(new Net())).rejects.toThrow('Bad batch');
    await expect(trainerWith([callback]).fit(new Net({ norm: true }), { ckptPath: 'last' })).rejects.toThrow(
      'do not fit',
    );
    expect((await readCheckpoint(scratch('on_exception.ckpt'))).global_step).toBe(3);
    expect(await trainerWith([callback]).fit(new Net(), { ckptPath: 'last' })).toMatchObject({ steps: 4 });
  });
});
