// What TensorBoard itself makes of the files is checked in test/interop/tensorboard.test.ts.
import { readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { makeGrid, TensorBoardLogger, torch } from 'fulmen';
import { PNG } from 'pngjs';
import { eventRecord } from '#lib/loggers/tensorboard/events';
import { histogramOf } from '#lib/loggers/tensorboard/histogram';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';

const scratch = useScratch();
const warnings = useWarnings();

function events({ logDir }: TensorBoardLogger): Buffer {
  const [name] = readdirSync(logDir).filter((file) => file.startsWith('events.out.tfevents.'));
  return readFileSync(path.join(logDir, name));
}

test('a record has the bytes that TensorBoard writes for the same event', () => {
  const record = eventRecord({
    wallTime: 1.5,
    step: 3,
    summary: { value: [{ tag: 'loss', simpleValue: 0.25 }] },
  });
  expect(record.toString('hex')).toBe(
    '1a00000000000000129bd82d09000000000000f83f10032a0d0a0b0a046c6f7373150000803ed054b255',
  );
});

test('metrics and hyperparameters go to one event file beside hparams.yaml, over several runs', async () => {
  const logger = new TensorBoardLogger(scratch(), { prefix: 'gan', subDir: 'tb' });
  await logger.logHyperparams({ optimizer: { lr: 0.1 } });
  await logger.finalize();
  logger.logMetrics({ loss: 1 }, 5);
  await logger.finalize();
  expect(readdirSync(scratch('lightning_logs', 'version_0', 'tb'))).toHaveLength(2);
  expect(events(logger).toString('latin1')).toMatch(/brain.Event:2.*hp_metric.*optimizer\/lr.*gan-loss/s);
});

test('other ranks may call the logger and its writer, and write nothing', async () => {
  const environment = jest.replaceProperty(process, 'env', { ...process.env, RANK: '1' });
  const logger = new TensorBoardLogger(scratch());
  await logger.logHyperparams({ lr: 1 });
  logger.experiment.addScalar('loss', 1);
  environment.restore();
  await logger.finalize();
  expect(readdirSync(scratch())).toEqual([]);
});

test('a histogram counts the finite values, with the highest in the last bucket', async () => {
  const values = torch.tensor([0, 1, 1, 3, 4, NaN, Infinity]).requiresGrad_();
  const totals = { min: 0, max: 4, num: 5, sum: 9, sumSquares: 27 };
  expect(histogramOf('', values, 2)).toEqual({ ...totals, bucket: [0, 3, 2], bucketLimit: [0, 2, 4] });
  expect(histogramOf('', values, [-5, 9])).toEqual({ ...totals, bucket: [0, 5], bucketLimit: [-5, 9] });
  expect(() => histogramOf('addHistogram', values, 0)).toThrow('bins must be');
  const logger = new TensorBoardLogger(scratch());
  logger.experiment.addHistogram('grad', torch.tensor([NaN]));
  await logger.finalize();
  expect(warnings).toEqual([expect.stringContaining('no finite value')]);
});

test('an image is a PNG of its values, clipped to 0 to 1', async () => {
  const logger = new TensorBoardLogger(scratch());
  logger.experiment.addImage('digit', torch.tensor([[-1, 0.5, 2]]), 0, { dataformats: 'HW' });
  await logger.finalize();
  const bytes = events(logger);
  const png = PNG.sync.read(bytes.subarray(bytes.indexOf('PNG') - 1, bytes.indexOf('IEND') + 8));
  expect([png.width, png.height, ...png.data]).toEqual([
    3, 1, 0, 0, 0, 255, 127, 127, 127, 255, 255, 255, 255, 255,
  ]);
  expect(() => logger.experiment.addImage('photo', torch.zeros([8, 8, 3]))).toThrow('Set dataformats');
});

test('a grid pads each image, fills rows first, and can normalize', () => {
  const images = torch.tensor([2, 4, 6]).view(3, 1, 1, 1);
  const grid = makeGrid(images, { nrow: 2, padding: 1, normalize: true, padValue: 9 });
  expect(grid.shape).toEqual([3, 5, 5]);
  expect(grid.get(0, '1::2').tolist()).toEqual([
    [9, 0, 9, 0.5, 9],
    [9, 1, 9, 9, 9],
  ]);
  expect(makeGrid(images.unbind(), 8, 0).get(0).tolist()).toEqual([[2, 4, 6]]);
});
