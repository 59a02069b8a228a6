import { useScratch } from '../support/scratch';
import { onSmallDisk } from '../support/small-disk';

const scratch = useScratch();

test('a table keeps only whole rows, and grows again with less room than its own size', () => {
  const { text, warnings } = onSmallDisk(scratch(), async ({ CSVLogger }, disk) => {
    const logger = new CSVLogger(disk.folder);
    let step = 0;
    while (step < 26_000) logger.logMetrics({ val: 1.2345678901234e-7 }, step++);
    await logger.save();
    disk.fill();
    for (; step < 26_200; await logger.save()) logger.logMetrics({ val: 1.2345678901234e-7 }, step++);
    disk.free();
    for (; step < 26_202; await logger.finalize()) logger.logMetrics({ val: 1.2345678901234e-7 }, step++);
    return { text: disk.fs.readFileSync(`${logger.logDir}/metrics.csv`, 'utf8'), warnings: disk.warnings };
  });
  expect(text.replace(/^\d+,1.2345678901234e-7\n/gm, '')).toBe('step,val\n');
  expect(text).toMatch(/^step,val\n0,[^]*\n26200,.*\n26201,.*\n$/);
  expect(warnings).toEqual([expect.stringContaining('the disk is full')]);
});

test('a new metric with no room to widen the table starts another, and loses no row', () => {
  const [earlier, current] = onSmallDisk(scratch(), async ({ CSVLogger }, { fs, folder }) => {
    const logger = new CSVLogger(folder);
    for (let step = 0; step < 26_000; step++) logger.logMetrics({ loss: 0.123456789012345 }, step);
    await logger.save();
    logger.logMetrics({ acc: 1 }, 26_000);
    await logger.finalize();
    return fs.readdirSync(logger.logDir).map((name) => fs.readFileSync(`${logger.logDir}/${name}`, 'utf8'));
  });
  expect([earlier.split('\n').length, current]).toEqual([26_002, 'acc,loss,step\n1,,26000\n']);
});

test('a new metric on a full disk leaves the table where it is', () => {
  const files = onSmallDisk(scratch(), async ({ CSVLogger }, disk) => {
    const logger = new CSVLogger(disk.folder);
    const log = (metrics: Record<string, number>) => (logger.logMetrics(metrics), logger.save());
    await log({ loss: 1 });
    disk.fill();
    await log({ acc: 2 });
    disk.free();
    await log({ acc: 3 });
    const { fs } = disk;
    return fs.readdirSync(logger.logDir).map((name) => fs.readFileSync(`${logger.logDir}/${name}`, 'utf8'));
  });
  expect(files).toEqual(['acc,loss,step\n,1,0\n3,,2\n']);
});

test('an event file keeps only whole records, and grows again', () => {
  const hex = onSmallDisk(scratch(), async ({ SummaryWriter }, disk) => {
    const writer = new SummaryWriter(`${disk.folder}/run`);
    const log = (text: string) => (writer.addText('note', text), writer.flush());
    disk.fill();
    await log('lost');
    disk.free();
    await log('first');
    disk.fill();
    await log('lost'.repeat(5000));
    disk.free();
    await log('last');
    return disk.fs.readFileSync(`${writer.logDir}/${disk.fs.readdirSync(writer.logDir!)[0]}`, 'hex');
  });
  const records = [];
  for (
    let bytes = Buffer.from(hex, 'hex');
    bytes.length > 0;
    bytes = bytes.subarray(16 + bytes.readUInt32LE())
  ) {
    records.push(/brain|first|last|lost/.exec(bytes.toString('latin1', 12, 12 + bytes.readUInt32LE()))?.[0]);
  }
  expect(records).toEqual(['brain', 'first', 'last']);
});

test('hyperparameters that met a full disk are written once there is room', () => {
  const text = onSmallDisk(scratch(), async ({ CSVLogger }, disk) => {
    const logger = new CSVLogger(disk.folder);
    await logger.logHyperparams({ lr: 1 });
    disk.fill();
    await logger.logHyperparams({ depth: 2 });
    disk.free();
    await logger.finalize();
    return disk.fs.readFileSync(`${logger.logDir}/hparams.yaml`, 'utf8');
  });
  expect(text).toBe('lr: 1\ndepth: 2\n');
});

test('a trace that meets a full disk costs a warning and leaves no file', () => {
  const result = onSmallDisk(scratch(), async ({ ChromeTraceProfiler }, disk) => {
    const profiler = new ChromeTraceProfiler(disk.folder);
    disk.fill();
    await profiler.teardown();
    return [disk.fs.readdirSync(disk.folder), disk.warnings];
  });
  expect(result).toEqual([['filler'], [expect.stringContaining('the disk is full')]]);
});

test('a read-only folder is named as such by a save, and by loggers and profilers as they start', () => {
  const messages = onSmallDisk(scratch(), async (library, disk) => {
    const { folder } = disk;
    disk.fs.mkdirSync(`${folder}/run`);
    disk.makeReadOnly();
    const context = { stage: 'fit', localRank: undefined, logDir: `${folder}/a/b` } as const;
    const attempts = [
      () => library.torch.save({}, `${folder}/a/b/file.pt`),
      () => new library.CSVLogger(`${folder}/a`).setup(),
      () => new library.TensorBoardLogger(folder, '', 'run').setup(),
      () => new library.ChromeTraceProfiler().setup(context),
      () => new library.SimpleProfiler({ filename: 'times' }).setup(context),
    ];
    return Promise.all(attempts.map((attempt) => Promise.resolve().then(attempt).then(String, String)));
  });
  expect(messages).toEqual(Array(5).fill(expect.stringContaining('the file system is read-only (EROFS)')));
});
