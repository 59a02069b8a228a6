import { readFileSync } from 'node:fs';
import path from 'node:path';
import { CSVLogger, ModelCheckpoint, seedEverything, torch } from 'fulmen';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { DigitClassifier, digits } from './fixtures/digits';
import { weightsOf } from './fixtures/models';

const inScratch = useScratch();
const HPARAMS = { hidden: 32, lr: 0.008 };

const PRECISIONS = [32, 16, 64] as const;

// The sharded strategies share one implementation, so each stage takes one precision.
describe.each([
  ...['ddp', 'ddp_spawn', 'ddp_cpu', 'dp', 'ddp2'].map((name) => [name, PRECISIONS] as const),
  ['deepspeed_stage_1', [64]],
  ['ddp_sharded_spawn', [16]],
  ['fsdp', [32]],
] as const)('%s on two devices', (strategy, precisions) => {
  test.each(precisions)(
    'learns digits, logs, and saves and restores its run at precision %i',
    async (precision) => {
      seedEverything(0);
      const logger = new CSVLogger(inScratch());
      const callbacks = new ModelCheckpoint({ dirpath: inScratch('checkpoints') });
      const trainer = quietTrainer({
        strategy,
        devices: 2,
        precision,
        logger,
        callbacks,
        enableCheckpointing: true,
      });
      const model = new DigitClassifier(HPARAMS);
      const { status, steps } = await trainer.fit(model);
      expect({ status, steps }).toEqual({
        status: 'finished',
        steps: ['dp', 'ddp2'].includes(strategy) ? 63 : 32,
      });
      expect(readFileSync(path.join(logger.logDir, 'metrics.csv'), 'utf8')).toContain('train_loss_epoch');

      const reloaded = await DigitClassifier.loadFromCheckpoint(callbacks.bestModelPath);
      const [images, labels] = digits();
      const guesses = torch.noGrad(() => reloaded.eval().forward(images).argmax(1));
      expect(reloaded.hparams).toEqual(HPARAMS);
      expect(guesses.eq(labels).float().mean().item()).toBeGreaterThan(0.5);

      const trained = weightsOf(model).join();
      await trainer.hpcSave(inScratch());
      torch.noGrad(() => model.parameters().forEach((parameter) => parameter.zero_()));
      await trainer.hpcLoad(inScratch());
      expect(weightsOf(model).join() === trained).toBe(true);
      expect(trainer.globalStep).toBe(steps);
    },
  );
});
