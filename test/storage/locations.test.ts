import { readdirSync } from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { AsyncCheckpointIO, ChromeTraceProfiler, DeepSpeedStrategy, loadPretrainedConfig } from 'fulmen';
import {
  ModelCheckpoint,
  OnExceptionCheckpoint,
  TensorBoardLogger,
  torch,
  type TrainerOptions,
} from 'fulmen';
import { assertClose, BoringModel } from 'fulmen/testing';
import { joinLocation, nameBelow, parentOf } from '#lib/storage/locations';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';

const scratch = useScratch();
const value = { weight: torch.arange(6).reshape([2, 3]), step: 3 };

test.each([
  ['s3://bucket', ['a', 'b.pt'], 's3://bucket/a/b.pt'],
  ['s3://bucket/run/', ['', './a'], 's3://bucket/run/a'],
  ['s3://bucket/run', ['../../other'], 's3://bucket/other'],
  ['my+store://host/100%25', ['a#b?c'], 'my+store://host/100%25/a#b?c'],
  ['file:///data/a%20b', ['c'], '/data/a b/c'],
  ['runs', ['a'], 'runs/a'],
])('%s joined to %j is %s', (folder, names, expected) => {
  expect(joinLocation(folder, ...names)).toBe(expected);
});

test('the parent of an object at the top is its bucket', () => {
  expect(parentOf('s3://bucket/a.pt')).toBe('s3://bucket');
});

test.each([
  ['s3://bucket/run/a/b', 'a/b'],
  ['s3://bucket/run-2/a', undefined],
  ['s3://bucket/run/../a', undefined],
  ['s3:/bucket/run/a', undefined],
])('the name of %s below s3://bucket/run is %s', (location, expected) => {
  expect(nameBelow('s3://bucket/run', location)).toBe(expected);
});

test('a file: URL in a string is a local path', async () => {
  await torch.save(value, pathToFileURL(scratch('a b.pt')).href);
  expect(readdirSync(scratch())).toEqual(['a b.pt']);
});

test('a URL that path.join has spoilt makes no local folder', async () => {
  await expect(torch.save(value, path.join(scratch(), 's3://bucket', 'a.pt'))).rejects.toThrow(
    'Keep both slashes',
  );
  expect(readdirSync(scratch())).toEqual([]);
});

describe('a scheme that nothing serves', () => {
  const url = 'store://bucket/run';
  const refusal = 'nothing serves store:// URLs';

  test.each<[string, () => TrainerOptions, string?]>([
    ["the default logger's defaultRootDir", () => ({ defaultRootDir: url, logger: true })],
    ["the default checkpoints' defaultRootDir", () => ({ defaultRootDir: url, enableCheckpointing: true })],
    ['dirpath', () => ({ enableCheckpointing: true, callbacks: new ModelCheckpoint(url) })],
    [
      'a dirpath that is written in the background',
      () => ({
        enableCheckpointing: true,
        callbacks: new ModelCheckpoint(url),
        plugins: new AsyncCheckpointIO(),
      }),
    ],
    [
      "OnExceptionCheckpoint's dirpath",
      () => ({ enableCheckpointing: true, callbacks: new OnExceptionCheckpoint(url) }),
    ],
    ['saveDir', () => ({ logger: new TensorBoardLogger(url) })],
    ["a profiler's dirpath", () => ({ profiler: new ChromeTraceProfiler({ dirpath: url }) })],
    ['ckptPath', () => ({}), `${url}/a.ckpt`],
  ])('is refused before training as %s', async (_, optionsOf, ckptPath = undefined) => {
    const [options, onTrainStart] = [optionsOf(), jest.fn()];
    const trainer = quietTrainer({
      ...options,
      callbacks: [options.callbacks ?? [], callback({ onTrainStart })].flat(),
    });
    await expect(trainer.fit(new BoringModel(), { ckptPath })).rejects.toThrow(refusal);
    expect(onTrainStart).not.toHaveBeenCalled();
  });

  test.each<[string, () => Promise<unknown>]>([
    ['torch.save', () => torch.save(value, `${url}/a.pt`)],
    ['torch.load', () => torch.load(new URL(`${url}/a.pt`))],
    ['torch.saveSafetensors', () => torch.saveSafetensors({}, `${url}/a.safetensors`)],
    ['loadFromCheckpoint', () => BoringModel.loadFromCheckpoint(`${url}/a.ckpt`)],
    ['loadPretrainedConfig', () => loadPretrainedConfig(url)],
    ['Trainer.start', () => quietTrainer({ defaultRootDir: url }).start(new BoringModel()).result],
  ])('is refused by %s', (_, call) => expect(call()).rejects.toThrow(refusal));
});

test('offloaded tensors cannot be at a URL', () => {
  expect(() => new DeepSpeedStrategy({ nvmePath: 's3://bucket' })).toThrow(
    'nvmePath must be on this machine',
  );
});

describe('bytes', () => {
  test('from torch.save load again', async () => {
    assertClose(await torch.load(await torch.save(value)), value);
  });

  test('may be a part of a larger buffer, or an ArrayBuffer', async () => {
    const bytes = await torch.save(value);
    assertClose(
      await torch.load(Buffer.concat([Buffer.alloc(3), bytes, bytes]).subarray(3, 3 + bytes.length)),
      value,
    );
    assertClose(await torch.load(new Uint8Array(bytes).buffer), value);
  });

  test('that are cut short are a bad file', async () => {
    const bytes = (await torch.save(value)).subarray(0, 200);
    await expect(torch.load(bytes)).rejects.toThrow('cannot read a file of 200 bytes: it is truncated');
  });

  test('are not what a path that is undefined asks for', async () => {
    await expect(torch.save(value, undefined as never)).rejects.toThrow('expected the path of a file');
  });
});

describe('a leading ~ is the home folder', () => {
  beforeEach(() => void jest.spyOn(os, 'homedir').mockImplementation(() => scratch()));
  afterEach(() => jest.restoreAllMocks());

  test('in defaultRootDir', () =>
    expect(quietTrainer({ defaultRootDir: '~/runs' }).defaultRootDir).toBe(scratch('runs')));

  test("in a logger's saveDir", () => expect(new TensorBoardLogger('~/logs').saveDir).toBe(scratch('logs')));

  test("in a profiler's dirpath", async () => {
    await quietTrainer({ maxSteps: 1, profiler: new ChromeTraceProfiler('~/traces') }).fit(new BoringModel());
    expect(readdirSync(scratch('traces'))).toEqual(['fit-trace.json']);
  });
});
