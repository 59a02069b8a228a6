import { defaultCollate, torch, type CollateOptions } from 'fulmen';
import { assertClose } from 'fulmen/testing';

const { tensor } = torch;

test('each field becomes a tensor of its natural dtype, and text passes through', () => {
  const sample = (i: number) => ({
    x: [tensor([i]), { features: [i, 0.5] }] as const,
    id: BigInt(i),
    seen: i > 0,
    pixels: Uint8Array.of(i),
    name: `#${i}`,
  });
  const { name, ...numeric } = defaultCollate([sample(0), sample(1)]);
  expect(name).toEqual(['#0', '#1']);
  assertClose(numeric, {
    x: [tensor([[0], [1]]), { features: tensor([0, 0.5, 1, 0.5]).view(2, 2) }],
    id: tensor([0n, 1n]),
    seen: tensor([false, true]),
    pixels: tensor([[0], [1]], { dtype: 'uint8' }),
  });
});

test('a sample that is an array is a tuple of fields, each with its own dtype', () => {
  const batch = defaultCollate(
    [0, 1].map((i) => [i, 2 ** 40 + i]),
    { dtypes: [null, 'int64'] },
  );
  assertClose(batch, [tensor([0, 1]), tensor([2n ** 40n, 2n ** 40n + 1n])]);
});

test.each([
  ['arrays', [[], [1, 2], [3]]],
  ['typed arrays', [Int32Array.of(), Int32Array.of(1, 2), Int32Array.of(3)]],
])('%s are padded to the longest', (_kind, sequences) => {
  const samples = sequences.map((tokens) => ({ tokens }));
  const { tokens } = defaultCollate(samples, { dtypes: 'int64', padding: { tokens: -100 } });
  assertClose(tokens, tensor([-100n, -100n, 1n, 2n, 3n, -100n]).view(3, 2));
});

test('a field named __proto__ stays a field', () => {
  const batch = defaultCollate([JSON.parse('{"__proto__": "text"}') as object]);
  expect(Object.entries(batch)).toEqual([['__proto__', ['text']]]);
});

test('a whole number is rounded to a float that dtypes asks for, unless it is a bigint or would overflow', () => {
  expect(defaultCollate([2 ** 24 + 1], { dtypes: 'float32' }).tolist()).toEqual([2 ** 24]);
  expect(() => defaultCollate([2n ** 24n + 1n], { dtypes: 'float32' })).toThrow('cannot hold');
  expect(() => defaultCollate([70_000], { dtypes: 'float16' })).toThrow('cannot hold');
});

const cyclic: Record<string, unknown> = {};
cyclic.self = cyclic;

test.each<[unknown[], CollateOptions, RegExp]>([
  [[{ a: { b: 1 } }, { a: { b: null } }], {}, /field 'a\.b' of sample 1 is null/],
  [[{ a: null }], {}, /field 'a' of sample 0 is null/],
  [[{ a: 1 }, {}], {}, /field 'a' of sample 1 is undefined/],
  [[{ a: 1 }, { a: 1, b: 2 }], {}, /sample 1 is \{a: 1, b: 2\}/],
  [[{ a: 1 }, { a: '1' }], {}, /field 'a' of sample 1 is '1'/],
  [[{ a: [1, 2] }, { a: [1] }], {}, /field 'a' of sample 1 has shape \[1\], where the batch has \[2\]/],
  [[[tensor([1, 2])], [tensor([1])]], {}, /field '\[0\]' of sample 1 has shape \[1\]/],
  [[{ id: 1 }, { id: 2 ** 24 + 1 }], {}, /field 'id' of sample 1 is 16777217, which float32 cannot hold/],
  [[{ y: 1.5 }], { dtypes: { y: 'int64' } }, /is 1\.5, which int64 cannot hold/],
  [[{ y: 256 }], { dtypes: { y: 'uint8' } }, /is 256, which uint8 cannot hold/],
  [[Int32Array.of(0), Int32Array.of(2049)], { dtypes: 'float16' }, /sample 1 is 2049n?, which float16/],
  [[{ label: 1 }], { dtypes: { lable: 'int64' } }, /no field 'lable'.*'label'/],
  [[cyclic], {}, /nested more than 256 deep/],
])('samples that cannot be joined are refused by field: %#', (samples, options, message) => {
  expect(() => defaultCollate(samples, options)).toThrow(message);
});
