import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { promisify } from 'node:util';
import { AsyncCheckpointIO, CSVLogger, loadPretrainedWeights, ModelCheckpoint, Predictor } from 'fulmen';
import { Fabric, TensorBoardLogger, torch, type TrainerOptions } from 'fulmen';
import { AutoModel } from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { packageRoot } from '#lib/runtime/paths';
import { listFolder, statFile } from '#lib/storage/files';
import { Dropping } from '../storage/model';
import { useS3, type Fault } from '../support/s3';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const { s3, remote } = useS3();
const scratch = useScratch();
const warnings = useWarnings();

const small = { weight: torch.arange(6).reshape([2, 3]) };
/** 20 MB, which is three parts to write and five blocks to read. */
const large = { weight: torch.arange(2_500_000) };

/** Gives `fault` to the first `times` requests that match. */
function failing(pattern: RegExp, fault: Fault, times = 1): void {
  s3.fault = (request) => (pattern.test(request) && times-- > 0 ? fault : undefined);
}

const count = (pattern: RegExp): number => s3.requests.filter((request) => pattern.test(request)).length;

describe('a file at a URL', () => {
  test.each([
    ['small', small],
    ['large', large],
  ])('that is %s has the bytes of a local one', async (_, value) => {
    await torch.save(value, remote('a.pt'));
    await torch.save(value, scratch('a.pt'));
    expect((await s3.read(remote('a.pt'))).equals(readFileSync(scratch('a.pt')))).toBe(true);
  });

  test('is written in parts and read in ranges', async () => {
    await torch.save(large, remote('a.pt'));
    assertClose(await torch.load(remote('a.pt')), large);
    expect([count(/^PUT.*partNumber/), count(/^GET/)]).toEqual([3, 5]);
  });

  test('may be safetensors', async () => {
    await torch.saveSafetensors(large, remote('a.safetensors'));
    assertClose(await torch.loadSafetensors(new URL(remote('a.safetensors'))), large);
  });

  test('keeps the characters of its name', async () => {
    const name = "epoch=1 loss=+0.5 100%25 #?&é(it's).pt";
    await torch.save(small, remote(name, name));
    assertClose(await torch.load(remote(name, name)), small);
    expect(await listFolder(remote(name))).toEqual([{ name, isFile: true }]);
  });

  test('is newer than one that was written in the same second', async () => {
    for (const name of ['b.pt', 'a.pt']) await torch.save(small, remote(name));
    const [a, b] = [await statFile(remote('a.pt')), await statFile(remote('b.pt'))];
    expect(a!.modifiedMs).toBeGreaterThan(b!.modifiedMs);
  });

  test('that is missing has the code of a missing file', async () => {
    await expect(torch.load(remote('a.pt'))).rejects.toMatchObject({
      code: 'ENOENT',
      message: `torch.load: cannot read '${remote('a.pt')}': there is no such file.`,
    });
  });

  test('in a missing bucket is refused by name', async () => {
    await expect(listFolder('s3://absent/run')).rejects.toThrow(/'s3:\/\/absent\/run'.*NoSuchBucket/);
  });

  test('is refused at once with a wrong secret', async () => {
    process.env.AWS_SECRET_ACCESS_KEY = 'wrong';
    await expect(torch.save(small, remote('a.pt'))).rejects.toThrow(/HTTP 403.*Check the credentials/);
    expect(s3.requests).toHaveLength(1);
  });
});

describe('an upload', () => {
  test.each<[string, RegExp, Fault]>([
    ['its start is refused', /^POST.*uploads/, 503],
    ['a part is dropped', /partNumber=2/, 'drop'],
    ['the answer to its completion is lost', /^POST.*uploadId/, 'lose'],
  ])('succeeds when %s', async (_, pattern, fault) => {
    failing(pattern, fault);
    await torch.save(large, remote('a.pt'));
    expect(count(pattern)).toBe(2);
    assertClose(await torch.load(remote('a.pt')), large);
  });

  test('warns once of an outage that lasts', async () => {
    failing(/^PUT/, 503, 4);
    await torch.save(small, remote('a.pt'));
    expect(warnings).toEqual([expect.stringContaining('S3 is failing (HTTP 503')]);
  });

  describe('that fails for good', () => {
    beforeEach(async () => {
      await torch.save(small, remote('a.pt'));
      process.env.FULMEN_STORAGE_PATIENCE = '0';
      failing(/partNumber=3/, 500, Infinity);
      await expect(torch.save(large, remote('a.pt'))).rejects.toThrow(
        /cannot write.*out of reach \(HTTP 500/,
      );
    });

    test('leaves the older object', async () => assertClose(await torch.load(remote('a.pt')), small));

    test('leaves no parts to pay for', async () => expect(await s3.openUploads()).toBe(0));
  });
});

describe('a download', () => {
  beforeEach(() => torch.save(large, remote('a.pt')));

  test('asks again for only the block that was cut', async () => {
    failing(/^GET/, 'cut');
    assertClose(await torch.load(remote('a.pt')), large);
    expect(count(/^GET/)).toBe(6);
  });

  test('gives the whole of the new object if it is replaced meanwhile', async () => {
    const newer = { weight: large.weight.neg() };
    let gets = 0;
    s3.fault = async (request) => {
      if (request.startsWith('GET') && ++gets === 2) await torch.save(newer, remote('a.pt'));
      return undefined;
    };
    assertClose(await torch.load(remote('a.pt')), newer);
  });

  test('does not call the file corrupt when the server fails inside it', async () => {
    process.env.FULMEN_STORAGE_PATIENCE = '0';
    let gets = 0;
    s3.fault = (request) => (request.startsWith('GET') && ++gets > 1 ? 503 : undefined);
    await expect(torch.load(remote('a.pt'))).rejects.toThrow("a.pt': S3 is out of reach");
  });
});

const EXACTLY = { atol: 0, rtol: 0 };

async function fit(options: TrainerOptions = {}, ckptPath?: string): Promise<Dropping> {
  const model = new Dropping();
  await quietTrainer({ maxEpochs: 3, ...options }).fit(model, { ckptPath });
  return model;
}

describe('checkpoints at a URL', () => {
  const saving = (options = {}): TrainerOptions => ({
    enableCheckpointing: true,
    callbacks: new ModelCheckpoint({
      dirpath: remote(),
      monitor: 'step',
      mode: 'max',
      saveTopK: 2,
      ...options,
    }),
  });

  test.each([
    ['at once', () => undefined],
    ['in the background', () => new AsyncCheckpointIO()],
  ])('that are written %s are ranked and removed', async (_, pluginsOf) => {
    await fit({ ...saving({ saveLast: 'link' }), plugins: pluginsOf() });
    expect(await s3.namesBelow(remote())).toEqual([
      'epoch=1-step=8.ckpt',
      'epoch=2-step=12.ckpt',
      'last.ckpt',
    ]);
  });

  test('keep their ranking across a resume', async () => {
    await fit(saving());
    await fit({ ...saving(), maxEpochs: 4 }, 'last');
    expect(await s3.namesBelow(remote())).toEqual(['epoch=2-step=12.ckpt', 'epoch=3-step=16.ckpt']);
  });

  test('of an earlier run are not overwritten', async () => {
    for (let runs = 0; runs < 2; runs++) await fit({ ...saving({ filename: 'model' }), maxEpochs: 1 });
    expect(await s3.namesBelow(remote())).toEqual(['model-v1.ckpt', 'model.ckpt']);
  });

  test("that cannot be listed do not let 'last' start afresh", async () => {
    process.env.FULMEN_STORAGE_PATIENCE = '0';
    failing(/list-type/, 503, Infinity);
    await expect(fit(saving(), 'last')).rejects.toThrow('Cannot list');
  });

  test('that cannot be written are refused before training', async () => {
    const onTrainStart = jest.fn();
    failing(/^PUT/, 403, Infinity);
    const options = {
      defaultRootDir: remote(),
      enableCheckpointing: true,
      callbacks: callback({ onTrainStart }),
    };
    await expect(fit(options)).rejects.toThrow(/cannot write in.*HTTP 403/);
    expect(onTrainStart).not.toHaveBeenCalled();
  });

  test('give a model', async () => {
    const trained = await fit(saving());
    const loaded = await Dropping.loadFromCheckpoint(remote('epoch=2-step=12.ckpt'));
    assertClose(loaded.stateDict(), trained.stateDict(), EXACTLY);
  });

  test('update a Predictor', async () => {
    const [trained, x] = [(await fit(saving())).eval(), torch.ones([3])];
    const predictor = await Predictor.create(new Dropping(), { ckptPath: remote('epoch=1-step=8.ckpt') });
    try {
      await predictor.update(remote('epoch=2-step=12.ckpt'));
      assertClose(torch.tensor((await predictor.predict(x)) as number[]), trained.forward(x).detach());
    } finally {
      await predictor.close();
    }
  });

  test('are numbered for SLURM', async () => {
    const trainer = quietTrainer({ defaultRootDir: remote() });
    await trainer.fit(new Dropping());
    expect([await trainer.hpcSave(), await trainer.hpcSave()]).toEqual([
      remote('hpc_ckpt_1.ckpt'),
      remote('hpc_ckpt_2.ckpt'),
    ]);
  });
});

describe('logs at a URL', () => {
  test('are those of a local folder, also when a later run adds to them', async () => {
    for (const saveDir of [scratch(), remote()])
      for (const prefix of ['', 'later'])
        await fit({ logger: new CSVLogger(saveDir, 'logs', 0, prefix), logEveryNSteps: 1 });
    for (const name of ['metrics.csv', 'hparams.yaml'])
      expect(String(await s3.read(remote('logs/version_0', name)))).toBe(
        readFileSync(scratch('logs/version_0', name), 'utf8'),
      );
  });

  test('of runs that start together get a version each', async () => {
    const loggers = [0, 1, 2].map(() => new CSVLogger(remote()));
    await Promise.all(loggers.map(async (logger) => logger.setup()));
    expect(loggers.map(({ version }) => version).sort()).toEqual([0, 1, 2]);
  });

  test("hold all of TensorBoard's events", async () => {
    for (const saveDir of [scratch(), remote()]) {
      const logger = new TensorBoardLogger(saveDir, '');
      await logger.setup();
      for (const step of [0, 1]) {
        logger.experiment.addScalar('loss', 0.5, step, 1);
        await logger.finalize();
      }
    }
    const eventsIn = (names: string[]): string => names.find((name) => name.startsWith('events'))!;
    const local = readFileSync(scratch('version_0', eventsIn(readdirSync(scratch('version_0')))));
    const stored = await s3.read(remote('version_0', eventsIn(await s3.namesBelow(remote('version_0')))));
    // The first record has the time of writing.
    const header = 16 + Number(local.readBigUInt64LE());
    expect(stored.subarray(header)).toEqual(local.subarray(header));
  });
});

test('a job keeps its folder at a URL, and returns its weights', async () => {
  const model = new Dropping();
  const job = quietTrainer({
    defaultRootDir: remote(),
    maxEpochs: 3,
    logger: true,
    logEveryNSteps: 1,
    enableCheckpointing: true,
  }).start(model);
  await job.result;
  assertClose(model.stateDict(), (await fit()).stateDict());
  expect(await s3.namesBelow(job.folder)).toEqual([
    'checkpoints/epoch=2-step=12.ckpt',
    'hparams.yaml',
    'metrics.csv',
    'output.log',
  ]);
});

test("a job of two ranks with no logger goes on from the 'last' checkpoint of an earlier job", async () => {
  const start = (model: Dropping, maxEpochs: number) =>
    quietTrainer({ defaultRootDir: remote(), devices: 2, maxEpochs, enableCheckpointing: true }).start(
      model,
      {
        ckptPath: 'last',
      },
    );
  await start(new Dropping(), 1).result;
  const epochs = new Set<number>();
  for await (const event of start(new Dropping(), 3)) if (event.type === 'progress') epochs.add(event.epoch);
  expect(epochs).toEqual(new Set([1, 2]));
});

test.each(['ddp_spawn', 'fsdp'] as const)(
  'two ranks under %s resume from a URL, bit for bit',
  async (strategy) => {
    const ranks = { strategy, devices: 2 };
    const stored = { ...ranks, defaultRootDir: remote(), enableCheckpointing: true };
    await fit({ ...stored, maxEpochs: 1 });
    s3.requests = [];
    assertClose((await fit(stored, 'last')).stateDict(), (await fit(ranks)).stateDict(), EXACTLY);
    expect(count(/^GET.*epoch%3D0/)).toBeGreaterThan(0);
  },
);

test('a Fabric saves and loads at a URL', async () => {
  const [fabric, trained] = [new Fabric({ accelerator: 'cpu' }), await fit()];
  await fabric.save(remote('run.ckpt'), { model: trained, step: 12 });
  const state = { model: new Dropping(), step: 0 };
  await fabric.load(remote('run.ckpt'), state);
  assertClose([state.model.stateDict(), state.step], [trained.stateDict(), 12], EXACTLY);
});

test('a pretrained model goes to a folder at a URL and comes back', async () => {
  const model = AutoModel.fromConfig({ model_type: 'gpt2', n_layer: 1, n_head: 1, n_embd: 4, vocab_size: 8 });
  await model.savePretrained(remote());
  assertClose((await AutoModel.fromPretrained(remote())).stateDict(), model.stateDict(), EXACTLY);
});

test('pretrained weights load from a folder at a URL', async () => {
  await torch.saveSafetensors(small, remote('model.safetensors'));
  assertClose(await loadPretrainedWeights(remote()), small);
});

test('the command fits, predicts and inspects at a URL', async () => {
  const fulmen = async (...args: string[]): Promise<string> => {
    const main = path.join(packageRoot, 'dist/cli/main.js');
    return (
      await promisify(execFile)(process.execPath, [main, ...args], { cwd: scratch(), env: process.env })
    ).stdout;
  };
  const common = [
    require.resolve('../cli/fixtures/line'),
    `--trainer.defaultRootDir=${remote()}`,
    '--trainer.accelerator=cpu',
  ];
  await fulmen('fit', ...common, '--trainer.maxEpochs=1', '--model.hidden_size=3', '-o', remote('fit.json'));
  const { checkpointPath } = JSON.parse(String(await s3.read(remote('fit.json')))) as {
    checkpointPath: string;
  };
  await fulmen('predict', ...common, '--ckpt-path', checkpointPath);
  expect(await fulmen('inspect', checkpointPath)).toContain('Training can resume');
  expect(await s3.namesBelow(remote('lightning_logs/version_1'))).toEqual([
    'config.yaml',
    'hparams.yaml',
    'predictions.pt',
  ]);
  expect(readdirSync(scratch())).toEqual([]);
});

// These come last, because a server that a test has started again may not outlive that test.
describe('a process with an empty disk', () => {
  /** Runs test/storage/pod.ts in an empty folder, with SIGTERM at the step `stopAt`. Gives the step that it began at. */
  async function pod(stopAt?: number, beforeStop?: () => Promise<void>): Promise<number> {
    const cwd = mkdtempSync(scratch('pod-'));
    const args = ['../support/run-script.cjs', '../storage/pod'].map((file) => require.resolve(file));
    const child = spawn(process.execPath, [...args, remote(), String(stopAt)], { cwd, env: process.env });
    const closed = once(child, 'close');
    let [output, errors] = ['', ''];
    child.stderr.on('data', (chunk) => (errors += String(chunk)));
    for await (const chunk of child.stdout) {
      if (!(output += String(chunk)).endsWith('paused\n')) continue;
      await beforeStop?.();
      child.kill('SIGTERM');
    }
    const [status] = (await closed) as [number];
    expect({ status, errors, files: readdirSync(cwd) }).toMatchObject({ status: 0, files: [] });
    return Number(/\d+/.exec(output));
  }

  async function expectUnbrokenWeights(): Promise<void> {
    assertClose(await torch.load(remote('weights.pt')), (await fit()).stateDict(), EXACTLY);
  }

  test('resumes a run that SIGTERM stopped, bit for bit', async () => {
    expect([await pod(6), await pod()]).toEqual([0, 6]);
    await expectUnbrokenWeights();
  });

  test('resumes one whose server was down as it stopped, bit for bit', async () => {
    const crash = async (): Promise<void> => {
      await s3.kill();
      s3.requests = [];
      s3.fault = () => void (s3.requests.length === 3 && s3.start());
    };
    expect([await pod(6, crash), await pod()]).toEqual([0, 6]);
    await expectUnbrokenWeights();
    await s3.kill();
  });
});
