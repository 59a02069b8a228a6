// Each run spawns its ranks anew, and they must know what the caller's Trainer has kept from earlier ones.
import { readdirSync } from 'node:fs';
import { ModelCheckpoint, seedEverything, TensorBoardLogger, type TrainerOptions } from 'fulmen';
import { samples } from '../strategies/fixtures/models';
import { Drawing, Splits, Tally } from '../strategies/fixtures/tally';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';

const inScratch = useScratch();

describe.each(['ddp_spawn', 'deepspeed_stage_3'])('under %s', (strategy) => {
  const trainerOf = (options: TrainerOptions = {}) =>
    quietTrainer({ strategy, devices: 2, defaultRootDir: inScratch(), ...options });

  test("test() has fit's data module on every rank, and counts each shuffled sample once", async () => {
    seedEverything(1);
    const callbacks = new ModelCheckpoint({ monitor: 'score' });
    const trainer = trainerOf({ maxEpochs: 3, callbacks, enableCheckpointing: true });
    await trainer.fit(new Tally({}), new Splits());
    expect(await trainer.test()).toEqual([{ metric: 55, logged: 55, at_epoch: 3 }]);
    expect(trainer.ckptPath).toContain('epoch=0');
  });

  test("a second fit completes an epoch with every rank's values", async () => {
    const [model, trainer] = [new Tally({}), trainerOf({ maxSteps: 2 })];
    await trainer.fit(model, samples(16, 2));
    trainer.maxSteps = -1;
    expect((await trainer.fit(model, samples(16, 2))).metrics).toMatchObject({ metric: 120, logged: 120 });
  });
});

test('what a failed fit left in a metric object is not copied to the next ranks', async () => {
  const model = Object.assign(new Tally({}), { failsAtStep: 2 });
  const trainer = quietTrainer({ strategy: 'ddp_spawn', devices: 2 });
  await expect(trainer.fit(model, samples(16, 2))).rejects.toThrow('boom');
  expect(await trainer.test(model, samples(11, 2))).toMatchObject([{ metric: 55 }]);
});

test("a step may use TensorBoard's writer on a spawned rank, where it writes nothing", async () => {
  const logger = new TensorBoardLogger(inScratch(), '');
  await quietTrainer({ strategy: 'ddp_spawn', devices: 2, logger }).fit(new Drawing({}), samples(4, 2));
  expect(readdirSync(inScratch())).toEqual(['version_0']);
  expect(readdirSync(logger.logDir)).toEqual([expect.stringContaining(`.${process.pid}.`), 'hparams.yaml']);
});
