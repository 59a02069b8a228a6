import { readdirSync, readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import fc from 'fast-check';
import { nn, torch, type DType, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../support/scratch';

const scratch = useScratch();

async function roundTrip<T>(value: T): Promise<T> {
  await torch.save(value, scratch('value.pt'));
  return torch.load<T>(scratch('value.pt'));
}

describe('tensors', () => {
  const dtypes: DType[] = [
    'bool',
    'uint8',
    'int8',
    'int16',
    'int32',
    'int64',
    'uint16',
    'float16',
    'bfloat16',
    'float32',
    'float64',
    'complex64',
    'complex128',
  ];

  test.each(dtypes)('%s keeps its bits', async (dtype) => {
    const saved = torch.arange(6).view(2, 3).to(dtype);
    const loaded = await roundTrip(saved);
    expect([loaded.dtype, loaded.shape, loaded.toBytes()]).toEqual([dtype, [2, 3], saved.toBytes()]);
  });

  test('scalars and empty tensors keep their shapes', async () => {
    const loaded = await roundTrip([torch.tensor(3), torch.zeros([0]), torch.zeros([2, 0, 3])]);
    expect(loaded.map((tensor) => tensor.shape)).toEqual([[], [0], [2, 0, 3]]);
  });

  test('views keep their strides and offsets, and still share one storage', async () => {
    const base = torch.arange(12).float().view(3, 4);
    const saved = { base, column: base.select(1, 2), transposed: base.t(), bits: base.view('int32') };
    const loaded = await roundTrip(saved);
    assertClose(loaded, saved);
    expect([loaded.column.stride(), loaded.column.storageOffset(), loaded.transposed.stride()]).toEqual([
      [4],
      2,
      [1, 4],
    ]);
    loaded.base.zero_();
    expect([loaded.column.tolist(), loaded.bits.sum().item()]).toEqual([[0, 0, 0], 0]);
  });

  test('a conjugate view is saved with the values that it shows', async () => {
    const saved = torch.randn([3], { dtype: 'complex64' }).conj();
    assertClose(await roundTrip(saved), saved.resolveConj());
  });

  test('parameters stay parameters, tied ones stay one, and all are leaves', async () => {
    const weight = new nn.Parameter(torch.ones([2]));
    const loaded = await roundTrip({
      weight,
      tied: weight,
      frozen: new nn.Parameter(torch.ones([2]), false),
      result: weight.mul(2),
    });
    expect(loaded.weight).toBeInstanceOf(nn.Parameter);
    expect(loaded.tied).toBe(loaded.weight);
    expect([loaded.weight.requiresGrad, loaded.frozen.requiresGrad]).toEqual([true, false]);
    expect([loaded.result.isLeaf, loaded.result.requiresGrad]).toEqual([true, true]);
  });

  test('a large tensor moves in pieces while the event loop turns', async () => {
    const saved = torch.arange(2_500_001);
    let turns = 0;
    let next = setImmediate(function count() {
      turns++;
      next = setImmediate(count);
    });
    const loaded = await roundTrip(saved).finally(() => clearImmediate(next));
    expect(torch.equal(loaded, saved)).toBe(true);
    expect(turns).toBeGreaterThanOrEqual(10);
  });

  test('a save that outlives the scope of its tensors still writes them', async () => {
    let saving!: Promise<void>;
    torch.scope(() => void (saving = torch.save({ x: torch.ones([2]) }, scratch('x.pt'))));
    await saving;
    expect((await torch.load(scratch('x.pt'))).x.tolist()).toEqual([1, 1]);
  });

  test('saving and loading leave no handle but those that are returned', async () => {
    const saved = { a: torch.ones([2]), b: new nn.Parameter(torch.ones([3])) };
    const before = torch.liveTensors();
    const loaded = await roundTrip(saved);
    expect(torch.liveTensors()).toBeLessThanOrEqual(before + Object.keys(loaded).length);
  });

  test('mapLocation is a device, a table or a function', async () => {
    await torch.save(torch.ones([2]), scratch('x.pt'));
    for (const mapLocation of ['meta', { cpu: 'meta' }, () => 'meta' as const] as const) {
      expect((await torch.load<Tensor>(scratch('x.pt'), { mapLocation })).device).toBe('meta');
    }
    expect((await torch.load<Tensor>(scratch('x.pt'), 'cpu')).device).toBe('cpu');
    await expect(torch.load(scratch('x.pt'), { map_location: 'cpu' } as never)).rejects.toThrow(
      "write 'mapLocation'",
    );
  });
});

describe('plain data', () => {
  test('any nesting of it comes back equal', async () => {
    const { value } = fc.letrec((tie) => ({
      value: fc.oneof(
        { maxDepth: 4 },
        fc.constantFrom(null, true, false),
        fc.double(),
        fc.maxSafeInteger(),
        fc.bigInt(2n ** 53n, 2n ** 200n).chain((big) => fc.constantFrom(big, -big)),
        fc.bigInt(-(2n ** 54n), 2n ** 54n),
        fc.string({ unit: 'binary' }),
        fc.uint8Array(),
        fc.array(tie('value'), { maxLength: 4 }),
        fc.dictionary(fc.oneof(fc.string(), fc.nat().map(String)), tie('value'), { maxKeys: 4 }),
        fc.uniqueArray(fc.string()).map((items) => new Set(items)),
        fc.tuple(tie('value'), tie('value')).map(
          ([a, b]) =>
            new Map<unknown, unknown>([
              [-1, a],
              ['b', b],
            ]),
        ),
      ),
    }));
    const property = fc.asyncProperty(fc.array(value), async (saved) =>
      expect(await roundTrip(saved)).toEqual(saved),
    );
    await fc.assert(property, { seed: 1, numRuns: 60 });
  });

  test('cycles and shared containers survive', async () => {
    const shared = [1];
    const saved: Record<string, unknown> = { a: shared, b: shared };
    saved.self = saved;
    const loaded = await roundTrip(saved);
    expect(loaded.a).toBe(loaded.b);
    expect(loaded.self).toBe(loaded);
  });

  test('undefined is left out of an object and is None in an array', async () => {
    expect(await roundTrip({ gone: undefined, list: [undefined], two: torch.float(2) })).toStrictEqual({
      list: [null],
      two: 2,
    });
  });

  test('__proto__ is a key like any other', async () => {
    const loaded = await roundTrip(JSON.parse('{"__proto__": {"admin": true}}') as object);
    expect([Object.keys(loaded), 'admin' in loaded]).toEqual([['__proto__'], false]);
  });

  test('what was loaded is saved as the same file, tuples and numeric names included', async () => {
    await torch.save(
      { pair: torch.tuple(1, 2), names: new Map([['0', 1]]), state: { 0: 1 } },
      scratch('a.pt'),
    );
    await torch.save(await torch.load(scratch('a.pt')), pathToFileURL(scratch('b.pt')));
    expect(readFileSync(scratch('b.pt'))).toEqual(readFileSync(scratch('a.pt')));
  });
});

describe('what cannot be saved is refused by its path, and no file is made', () => {
  const freed = (): Tensor => {
    const tensor = torch.ones([1]);
    tensor.dispose();
    return tensor;
  };
  const nested = (depth: number): unknown => (depth === 0 ? 1 : [nested(depth - 1)]);

  test.each<[() => unknown, string]>([
    [() => ({ a: [{ run() {} }] }), 'value.a[0].run is function run'],
    [() => ({ 'a b': new Date() }), "value['a b'] is an instance of Date"],
    [
      () =>
        new (class Net {
          stateDict() {}
        })(),
      'Save its stateDict()',
    ],
    [() => [new Float32Array(1)], 'Pass it through torch.tensor'],
    [() => ({ x: freed() }), 'value.x is a tensor that was freed'],
    [() => new Map([[{}, 1]]), 'which Python cannot hash'],
    [() => nested(300), 'limit of 256 levels'],
  ])('%#', async (make, message) => {
    await expect(torch.save(make(), scratch('x.pt'))).rejects.toThrow(message);
    expect(readdirSync(scratch())).toEqual([]);
  });

  test('swapped arguments', async () => {
    await expect(torch.save('x.pt', {} as never)).rejects.toThrow('torch.save: expected the path of a file');
  });
});

test('a bigint stays a bigint and a number a number, at every width', async () => {
  const edges = [0, 1, -1, 255, 256, 2 ** 31, -(2 ** 31) - 1, 2 ** 47, 2 ** 53 - 1, 1 - 2 ** 53];
  const value = [edges, edges.map(BigInt), new Map([[1n, 2]])];
  expect(await roundTrip(value)).toEqual(value);
});

test('any sequence of code units is kept', async () => {
  const unit = fc.constantFrom('a', 'ž', '\ud7ff', '\ud800', '\udbff', '\udc00', '\udfff', '\ufffd', '🐎');
  const texts = fc.sample(fc.string({ unit }), { numRuns: 300, seed: 1 });
  const value = { texts, '\ud800': 1 };
  expect(await roundTrip(value)).toEqual(value);
});
