import path from 'node:path';
import { TensorBoardLogger, torch } from 'fulmen';
import { referenceFolder, runPython } from '../support/python';
import { useScratch } from '../support/scratch';

const scratch = useScratch();

test("TensorBoard's reader finds in our log what it finds in PyTorch's", async () => {
  const logger = new TensorBoardLogger(scratch());
  const hparams = { lr: 1e-8, net: { act: 'relu' }, sizes: [1, 2] };
  await logger.logHyperparams(hparams);
  logger.logMetrics({ loss: 0.1 }, 0);
  logger.logMetrics({ loss: 0 }, 2 ** 40);
  const values = torch.arange(-50, 150).double().div(8);
  const images = torch.arange(120).view(10, 3, 2, 2).div(128);
  const { experiment } = logger;
  experiment.addHistogram('default', values, 3);
  experiment.addHistogram('ten', values, 3, { bins: 10 });
  experiment.addImage('colour', images.get(3), 4);
  experiment.addImage('grey', images.get(3, ':1'), 4);
  experiment.addImage('alpha', torch.arange(16).to('uint8').view(2, 2, 4), 4, { dataformats: 'HWC' });
  experiment.addImages('batch', images, 5);
  experiment.addText('note', 'žluťoučký', 6);
  await logger.finalize();

  const output = runPython(path.join(referenceFolder, 'read_tensorboard.py'), logger.logDir);
  const { ours, theirs, yaml } = JSON.parse(output) as Record<string, unknown>;
  expect(ours).toEqual(theirs);
  expect(ours).toMatchObject({
    scalars: { hp_metric: [[0, -1]] },
    histograms: { ten: { num: 200 } },
    hparams: { lr: 1e-8 },
  });
  expect(yaml).toEqual(hparams);
});
