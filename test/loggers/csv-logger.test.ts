import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { CSVLogger, deserialize, serialize, torch } from 'fulmen';
import { parse } from 'yaml';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';

const scratch = useScratch();
const warnings = useWarnings();
const read = (logger: CSVLogger, name = 'metrics.csv'): string =>
  readFileSync(path.join(logger.logDir, name), 'utf8');

function loggerOver(contents: string): CSVLogger {
  mkdirSync(scratch('run'));
  writeFileSync(scratch('run', 'metrics.csv'), contents);
  return new CSVLogger(scratch(), '', 'run');
}

describe('the table', () => {
  test('has a row for each step, and gains columns as metrics appear', async () => {
    const logger = new CSVLogger(scratch());
    logger.logMetrics({ loss: 0.5 }, 0);
    await logger.save();
    logger.logMetrics({ loss: torch.tensor(-0.25) }, 1);
    await logger.save();
    logger.logMetrics({ acc: NaN, loss: Infinity }, 2);
    await logger.finalize();
    expect(read(logger)).toBe('acc,loss,step\n,0.5,0\n,-0.25,1\nnan,inf,2\n');
  });

  test('numbers rows without a step, takes a prefix, and keeps order over many writes', async () => {
    const logger = new CSVLogger(scratch(), { prefix: 'a', flushLogsEveryNSteps: 7 });
    for (let i = 0; i < 2500; i++) logger.logMetrics({ x: i });
    await logger.save();
    logger.logMetrics({ y: 1 });
    await logger.finalize();
    const rows = Array.from({ length: 2500 }, (_, i) => `${i},,${i}\n`);
    expect(read(logger)).toBe(`a-x,a-y,step\n${rows.join('')},1,2500\n`);
  });

  test('keeps names as text in a spreadsheet, also when the header is written again', async () => {
    const logger = new CSVLogger(scratch());
    const metrics = { '=1+1': 1, '@a': 2, 'b,"c"\nd': 3, 'e;=f': 4, ['__proto__']: 5 };
    logger.logMetrics(metrics, 0);
    await logger.finalize();
    logger.logMetrics(metrics, 1);
    await logger.finalize();
    expect(read(logger)).toBe(`'=1+1,'@a,__proto__,"b,""c""\nd","e;=f",step\n1,2,5,3,4,0\n1,2,5,3,4,1\n`);
  });

  test('of an earlier run is continued, whatever its line ends', async () => {
    const logger = loggerOver('\ufeffloss,step\r\n1,0\r\n\r\n2,1');
    logger.logMetrics({ loss: 3 }, 2);
    await logger.finalize();
    expect(read(logger)).toBe('loss,step\n1,0\n2,1\n3,2\n');
  });

  test('loses the part of a row that a killed run left', async () => {
    const logger = loggerOver('loss,step\n1,0\n1.25');
    logger.logMetrics({ loss: 3 }, 2);
    await logger.finalize();
    expect(read(logger)).toBe('loss,step\n1,0\n3,2\n');
  });

  test('that a spreadsheet rewrote is set aside, not lost', async () => {
    const logger = loggerOver('loss;step\n0,5;0\n');
    logger.logMetrics({ loss: 3 }, 2);
    await logger.finalize();
    const contents = readdirSync(logger.logDir).map((name) => read(logger, name));
    expect(contents).toEqual(['loss;step\n0,5;0\n', 'loss,step\n3,2\n']);
    expect(warnings).toEqual([expect.stringContaining('It is now')]);
  });

  test('that cannot be written costs one warning, and is written again once it can be', async () => {
    const logger = new CSVLogger(scratch(), '', 'run');
    mkdirSync(scratch('run', 'metrics.csv'), { recursive: true });
    for (const step of [0, 1, 2]) {
      if (step === 2) rmSync(scratch('run', 'metrics.csv'), { recursive: true });
      logger.logMetrics({ loss: 1 }, step);
      await logger.save();
    }
    expect(warnings).toEqual([expect.stringContaining('logs are being lost')]);
    expect(read(logger)).toBe('loss,step\n1,2\n');
  });

  test('takes only numbers', () => {
    const logger = new CSVLogger(scratch());
    expect(() => logger.logMetrics({ note: '=cmd' as never })).toThrow("'note' must be a number");
    expect(() => logger.logMetrics({ loss: 1 }, 0.5)).toThrow('whole number');
  });
});

test('hyperparameters add up in hparams.yaml, with descriptions of what YAML cannot hold', async () => {
  const logger = new CSVLogger(scratch());
  const model: Record<string, unknown> = { sizes: [1, 2], activation: Math.tanh };
  model.self = model;
  await logger.logHyperparams({ eps: 1e-8, flag: 'no', scale: torch.tensor(2) });
  await logger.logHyperparams({ model });
  expect(read(logger, 'hparams.yaml')).toContain('eps: 1.0e-8\nflag: "no"\n');
  expect(parse(read(logger, 'hparams.yaml'))).toMatchObject({
    scale: 2,
    model: { sizes: [1, 2], activation: 'function tanh' },
  });
});

describe('the folder', () => {
  test('is the next version, and is not made by asking for it', () => {
    for (const name of ['version_2', 'version_10', 'version_x'])
      mkdirSync(scratch('mnist', name), { recursive: true });
    const logger = new CSVLogger(scratch(), 'mnist');
    expect([logger.version, logger.logDir, logger.rootDir]).toEqual([
      11,
      scratch('mnist', 'version_11'),
      scratch('mnist'),
    ]);
    expect(existsSync(logger.logDir)).toBe(false);
  });

  test('is never shared by two runs that start together, and stays the same for later runs', () => {
    const loggers = [new CSVLogger(scratch()), new CSVLogger(scratch())];
    expect(loggers.map((logger) => logger.version)).toEqual([0, 0]);
    for (const logger of [...loggers, ...loggers]) logger.setup();
    expect(loggers.map((logger) => logger.version)).toEqual([0, 1]);
  });

  test('cannot be steered out of saveDir', () => {
    expect(() => new CSVLogger(scratch(), '../up')).toThrow('name must name a folder inside saveDir');
    expect(() => new CSVLogger(scratch(), { version: '/up' })).toThrow('version must name a folder');
  });

  test('is the same for a copy in another process, which does not repeat waiting rows', async () => {
    const logger = new CSVLogger(scratch());
    logger.logMetrics({ loss: 1 }, 0);
    const copy = await deserialize<CSVLogger>(await serialize(logger));
    await logger.finalize();
    copy.logMetrics({ loss: 2 }, 1);
    await copy.finalize();
    expect(read(logger)).toBe('loss,step\n1,0\n2,1\n');
  });
});

test('on another rank it writes only once it is set up there', async () => {
  const environment = jest.replaceProperty(process, 'env', { ...process.env, LOCAL_RANK: '1' });
  const logger = new CSVLogger(scratch());
  await logger.logHyperparams({ lr: 1 });
  logger.logMetrics({ loss: 1 }, 0);
  const before = readdirSync(scratch());
  logger.setup();
  logger.logMetrics({ loss: 2 }, 1);
  environment.restore();
  await logger.finalize();
  expect([before, read(logger)]).toEqual([[], 'loss,step\n2,1\n']);
});
