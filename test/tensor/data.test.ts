import { runInNewContext } from 'node:vm';
import { torch } from 'fulmen';

describe('torch.tensor', () => {
  test.each<[torch.TensorData, string]>([
    [[1, 2], 'float32'],
    [[1n, 2n], 'int64'],
    [[true, false], 'bool'],
    [[true, 1n], 'int64'],
    [[1n, 0.5], 'float32'],
    [[new torch.Complex(1, 2), 3], 'complex64'],
    [[], 'float32'],
    [new Int16Array(2), 'int16'],
    [Buffer.from('ab'), 'uint8'],
    [[new Float64Array(2), new Float64Array(2)], 'float64'],
    [runInNewContext('new Int32Array(2)') as Int32Array, 'int32'],
  ])('infers the dtype of data %#', (data, dtype) => {
    expect(torch.tensor(data).dtype).toBe(dtype);
  });

  test('copies its data, from an offset too', () => {
    const source = new Float32Array([1, 2, 3]);
    const made = torch.tensor(source.subarray(1));
    source.fill(0);
    expect(made.tolist()).toStrictEqual([2, 3]);
    expect(made.shape).toStrictEqual([2]);
  });

  test('says where data is ragged or not a number', () => {
    expect(() => torch.tensor([[1, 2], [3]])).toThrow('expected an array of length 2 at [1], received [3]');
    expect(() => torch.tensor([[1, 'x']] as never)).toThrow("at [0, 1], received 'x'");
  });

  test('refuses values that the dtype cannot hold', () => {
    expect(() => torch.tensor([256], { dtype: 'uint8' })).toThrow('256 does not fit the dtype uint8');
    expect(() => torch.tensor([NaN], { dtype: 'int64' })).toThrow(RangeError);
    expect(() => torch.tensor([2n ** 63n])).toThrow(RangeError);
    expect(torch.tensor([-0.5, 2.9], { dtype: 'int32' }).tolist()).toEqual([0, 2]);
  });

  test('refuses endless and enormous nesting at once', () => {
    const loop: unknown[] = [];
    loop.push(loop);
    expect(() => torch.tensor(loop as never)).toThrow(/nested more than 128/);
    expect(() => torch.tensor(Array<number[]>(1e5).fill(Array<number>(1e5).fill(0)))).toThrow(/typed array/);
  });
});

test('a whole number is an integer operand, unless it is torch.float or -0', () => {
  const ints = torch.arange(3);
  const dtypes = [
    ints.mul(2),
    ints.mul(2.5),
    ints.mul(torch.float(2)),
    ints.mul(-0),
    torch.full([1], 2),
    torch.full([1], 2n),
  ];
  expect(dtypes.map((t) => t.dtype)).toEqual(['int64', 'float32', 'float32', 'float32', 'float32', 'int64']);
});

describe('reading a tensor', () => {
  test('never rounds an int64', () => {
    const big = torch.tensor([2n ** 53n + 1n]);
    expect(() => big.item()).toThrow(/bigint: true/);
    expect(() => big.tolist()).toThrow(/bigint: true/);
    expect([big.item({ bigint: true }), big.tolist({ bigint: true })]).toEqual([
      2n ** 53n + 1n,
      [2n ** 53n + 1n],
    ]);
  });

  test('follows strides and widens half precision', () => {
    const transposed = torch.tensor(
      [
        [1, 2],
        [3, 4],
      ],
      { dtype: 'bfloat16' },
    ).T;
    expect(transposed.toTypedArray()).toEqual(new Float32Array([1, 3, 2, 4]));
    expect(transposed.toTypedArray('int8')).toEqual(new Int8Array([1, 3, 2, 4]));
    expect(JSON.stringify({ transposed })).toBe('{"transposed":[[1,3],[2,4]]}');
  });

  test('gives booleans and complex numbers as such', () => {
    expect(torch.tensor([true, false]).tolist()).toEqual([true, false]);
    expect(
      torch
        .tensor([new torch.Complex(1, 2)])
        .conj()
        .tolist(),
    ).toEqual([new torch.Complex(1, -2)]);
  });

  test('round-trips through unaligned bytes', () => {
    const source = torch.randn([3, 2], { dtype: 'float64' });
    const shifted = Buffer.concat([Buffer.alloc(1), source.toBytes()]).subarray(1);
    expect(torch.fromBytes(shifted, 'float64', [3, 2]).equal(source)).toBe(true);
    expect(torch.empty([2, 3], { dtype: 'float64' }).T.copyFromBytes_(shifted).equal(source)).toBe(true);
    expect(() => torch.fromBytes(shifted, 'float64', [7])).toThrow(/48 bytes/);
  });

  test('is refused where JavaScript would coerce it', () => {
    const loss = torch.tensor(1) as unknown as number;
    expect(() => loss < 2).toThrow(/item\(\)/);
    expect(() => loss * 2).toThrow(/item\(\)/);
    expect(`${loss}`).toBe('tensor(1.)');
  });
});
