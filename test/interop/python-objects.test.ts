import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import {
  CSVLogger,
  deserialize,
  EarlyStopping,
  serialize,
  torch,
  type Checkpoint,
  type Tensor,
} from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { formatReport, reportOn } from '#lib/cli/checkpoint-report';
import { map } from '#lib/common/tree';
import { referenceFolder, runPython } from '../support/python';
import { quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';
import { Regressor } from '../trainer/fixtures/regressor';

const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
const file = (name: string): string => path.join(folder, name);
const warnings = useWarnings();
const batches = () => [0, 1].map(() => [torch.ones([4, 4]), torch.ones([4, 1])]);
const withLists = (value: unknown) =>
  map(value, (leaf) => (leaf instanceof torch.Tensor ? leaf.tolist() : leaf));

beforeAll(() => void runPython(path.join(referenceFolder, 'python_objects.py'), folder));
afterAll(() => rmSync(folder, { recursive: true }));

describe.each(['objects.ckpt', 'protocol-5.ckpt', 'old.ckpt'])('%s', (name) => {
  test('gives its weights, with one warning', async () => {
    const model = await Regressor.loadFromCheckpoint(file(name));
    assertClose(model.stateDict(), await torch.load(file('weights.pt')));
    expect(warnings).toEqual([expect.stringContaining('functools.partial')]);
  });

  test('gives its hyperparameters as data', async () => {
    const checkpoint = await torch.load<Checkpoint>(file(name));
    expect(withLists(checkpoint.hyper_parameters)).toMatchObject({
      optimizer: { $python: 'functools.partial', args: [{ $python: 'torch.optim.adam.Adam' }] },
      activation: { $python: 'torch.nn.modules.activation.ReLU' },
      criterion: { state: { _buffers: { weight: [1, 2] } } },
      mode: { $python: '__main__.Mode', args: ['fast'] },
      config: { state: { width: 8 } },
      started: { $python: 'datetime.datetime' },
      recent: [1, 2],
      layers: { args: [0, 3, 1] },
      args: { depth: 2 },
      classes: [['cat', 'é😀'], ['', 'b']],
      label: 'dog',
      mixed: ['a', 1],
      permuted: [[[0, 1], [4, 5]], [[2, 3], [6, 7]]],
      columns: [[0, 1], [2, 3]],
      version: expect.stringMatching(/^2\./) as string,
      top: [[2], [2]],
    }); // prettier-ignore
  });

  test("resumes, with its callbacks' state", async () => {
    const callbacks = new EarlyStopping('val_loss');
    const model = await Regressor.loadFromCheckpoint(file(name));
    const trainer = quietTrainer({ maxEpochs: 2, callbacks });
    const result = await trainer.fit(model, batches(), batches(), { ckptPath: file(name) });
    expect([result.steps, callbacks.patience]).toEqual([4, 7]);
  });

  test('is shown by fulmen inspect', async () => {
    expect(formatReport(await reportOn(file(name)))).toContain('optimizer: "<functools.partial>"');
  });
});

test('a model with placeholders travels, trains, logs and saves a checkpoint that Python opens safely', async () => {
  const loaded = await Regressor.loadFromCheckpoint(file('objects.ckpt'));
  const model = new Regressor(await deserialize(await serialize(loaded.hparams)));
  const logger = new CSVLogger(folder);
  const trainer = quietTrainer({ logger, logEveryNSteps: 1 });
  await trainer.fit(model, batches());
  await trainer.saveCheckpoint(file('again.ckpt'));
  const script = 'import sys, torch; print(*torch.load(sys.argv[1], weights_only=True)["hyper_parameters"])';
  expect(runPython('-c', script, file('again.ckpt')).trim().split(' ')).toEqual(Object.keys(loaded.hparams));
  expect(readFileSync(path.join(logger.logDir, 'hparams.yaml'), 'utf8')).toContain('mode: "<__main__.Mode>"');
  expect(warnings).toHaveLength(1);
});

test('an OmegaConf config gives its values, with references followed', async () => {
  expect((await Regressor.loadFromCheckpoint(file('hydra.ckpt'))).hparams).toEqual({
    schedule: 'step',
    base: { kind: 'step', sizes: [1, 'step'] },
    home: '${oc.env:HOME}',
  });
});

test('the format before 1.6 keeps dtypes, strides and shared storage', async () => {
  const { matrix, view, half, long, none } = await torch.load<Record<string, Tensor>>(file('old.pt'));
  assertClose(
    [view, half, long, none],
    [matrix.t().narrow(0, 1, 2), matrix.half(), matrix.long(), torch.zeros([0])],
  );
  expect([matrix.flatten().tolist(), view.storageId]).toEqual([[0, 1, 2, 3, 4, 5], matrix.storageId]);
});
