// The mistakes that synchronised batch norm reports. equivalence.test.ts checks its numbers.
import { MisconfigurationError } from 'fulmen';
import { quietTrainer } from '../support/training';
import { Net, samples } from './fixtures/models';
import { Diverging } from './fixtures/normalising';

const fit = (model: Net) =>
  quietTrainer({ strategy: 'ddp_spawn', devices: 2, syncBatchnorm: true }).fit(model, samples(8, 4));

test('ranks that run different layers get an error', async () => {
  await expect(fit(new Diverging({ middle: 'batchNorm' }))).rejects.toThrow(
    'ran different batch-norm layers',
  );
});

test('an unused parameter is named', async () => {
  const fitting = fit(new Net({ middle: 'batchNorm', branches: true }));
  await expect(fitting).rejects.toThrow(MisconfigurationError);
  await expect(fitting).rejects.toThrow(/does not depend on.*never\.weight/);
});
