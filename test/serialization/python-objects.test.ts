import { existsSync, writeFileSync } from 'node:fs';
import { FileFormatError, torch, type Tensor } from 'fulmen';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';
import { dict, legacyFile, OBJECTS, raw, str, tensorPickle, writeArchive, writePickled } from './archives';

const scratch = useScratch();
const warnings = useWarnings();
const load = (body: string) => torch.load<unknown>(writePickled(scratch('x.pt'), body));
const loadObjects = () => torch.load(writeArchive(scratch('x.pt'), { 'data.pkl': OBJECTS }));

describe('Python objects', () => {
  test('load as plain data', async () => {
    const { buffer, ...others } = await loadObjects();
    expect({ ...others, buffer: buffer.tolist() }).toEqual({
      activation: { $python: 'torch.nn.ReLU' },
      config: { $python: '__main__.Config', state: { width: 8, self: { $python: '__main__.Config' } } },
      easy: { $python: 'easydict.EasyDict', items: { a: 1 } },
      range: { $python: 'builtins.range', args: [0, 3] },
      byClass: { 'callbacks.EarlyStopping': 1 },
      byMember: new Map([['__main__.Mode(2)', 1]]),
      deque: [1, 2],
      names: ['a', 'b'],
      buffer: [[1], [2]],
      omega: { lr: 5, same: 5 },
    });
  });

  test('cost one warning, which names them', async () => {
    await loadObjects();
    expect(warnings).toEqual([expect.stringMatching(/x\.pt.*torch\.nn\.ReLU, __main__\.Config/)]);
  });

  test('are saved again as data, which names no class to Python', async () => {
    const { config, byClass } = await loadObjects();
    await torch.save({ config, byClass }, scratch('again.pt'));
    expect([await torch.load(scratch('again.pt')), warnings.length]).toEqual([{ config, byClass }, 1]);
  });

  test('stay apart as keys', async () => {
    const day = (byte: string): string => `cdatetime\ndate\nC\x01${byte}\x85R`;
    expect(await load(`}(${day('a')}K\x01${day('b')}K\x02u`)).toEqual(
      new Map([
        ['datetime.date#1', 1],
        ['datetime.date#2', 2],
      ]),
    );
  });

  test('are never run', async () => {
    await load(dict({ hook: `cos\nsystem\n${str(`touch ${scratch('ran')}`)}\x85R` }));
    expect(existsSync(scratch('ran'))).toBe(false);
  });

  const sparse = 'ctorch._utils\n_rebuild_sparse_tensor\n)R';

  test.each([
    ['in a state dict', dict({ state_dict: dict({ w: 'c__main__\nPacked\n)R' }) }), "'__main__.Packed'"],
    ['that are tensors in a file of weights', dict({ w: sparse }), 'not dense'],
    ['nested without end', dict({ a: `${'ca\nB\n'.repeat(999)}N${'\x85R'.repeat(999)}` }), 'limit of 256'],
  ])('%s are refused', async (_, body, message) => {
    await expect(load(body)).rejects.toThrow(message);
  });

  test('may be sparse tensors among hyperparameters', async () => {
    expect(await load(dict({ hyper_parameters: dict({ graph: sparse }) }))).toEqual({
      hyper_parameters: { graph: { $python: 'torch._utils._rebuild_sparse_tensor' } },
    });
  });
});

describe('the format before 1.6', () => {
  const data = Buffer.from(Float32Array.of(1, 2, 3, 4).buffer);
  const fileOf = (body: string, count = 4): Buffer =>
    legacyFile(raw(`\x80\x02${body}.`), [['0', count, data]]);
  const loadBytes = <T = Tensor>(bytes: Buffer): Promise<T> => {
    writeFileSync(scratch('old.pt'), bytes);
    return torch.load<T>(scratch('old.pt'));
  };

  test('loads', async () => {
    expect((await loadBytes(fileOf(tensorPickle({})))).tolist()).toEqual([1, 2, 3, 4]);
  });

  test('loads with a long pickle', async () => {
    const loaded = await loadBytes<Tensor[]>(fileOf(`](${'N'.repeat(100_000)}${tensorPickle({})}e`));
    expect(loaded.at(-1)?.tolist()).toEqual([1, 2, 3, 4]);
  });

  test('loads a storage that is a part of another', async () => {
    const part = `K\x04${str('1')}K\x01K\x02\x87`;
    expect((await loadBytes(fileOf(tensorPickle({ count: part, size: 'K\x02' })))).tolist()).toEqual([2, 3]);
  });

  test('is refused when cut anywhere', async () => {
    const whole = fileOf(tensorPickle({}));
    for (let length = 0; length < whole.length; length++) {
      await expect(loadBytes(whole.subarray(0, length))).rejects.toThrow(FileFormatError);
    }
  });

  test('is refused when it declares a storage larger than the file', async () => {
    const body = tensorPickle({ count: '\x8a\x06\x00\x00\x00\x00\x00\x01' });
    await expect(loadBytes(fileOf(body, 2 ** 40))).rejects.toThrow('bytes that its pickle declares');
  });
});
