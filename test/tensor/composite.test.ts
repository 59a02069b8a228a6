import { torch } from 'fulmen';

describe('finfo and iinfo', () => {
  test.each(['float16', 'bfloat16', 'float32', 'float64'] as const)(
    'give the neighbours that libtorch finds in %s',
    (dtype) => {
      const { eps, max, tiny, bits } = torch.finfo(dtype);
      const next = (from: number, to: number) =>
        torch.nextafter(torch.tensor(from, { dtype }), torch.tensor(to, { dtype })).item();
      expect([next(1, 2) - 1, next(Infinity, 0), next(0, 1)]).toEqual([eps, max, tiny * eps]);
      expect(bits).toBe(8 * torch.empty([], { dtype }).itemsize);
    },
  );

  test('describe the default dtype, and the parts of a complex one', () => {
    expect(torch.finfo()).toMatchObject({ dtype: 'float32', resolution: 1e-6 });
    expect(torch.finfo('complex128')).toMatchObject({ dtype: 'float64', resolution: 1e-15 });
  });

  test('give integer bounds without rounding', () => {
    expect(torch.iinfo('uint8')).toMatchObject({ min: 0, max: 255 });
    expect(torch.iinfo('int64').max).toBe(9223372036854775807n);
    expect(() => torch.iinfo('float32')).toThrow(/torch\.iinfo: 'float32' is not a valid integer dtype/);
  });
});

describe('conversions', () => {
  test('asTensor shares a tensor and its history, and asarray copies on request', () => {
    const source = torch.ones(2, { requiresGrad: true });
    expect(torch.asTensor(source)).toMatchObject({ storageId: source.storageId, requiresGrad: true });
    expect(torch.asarray(source, { copy: true }).storageId).not.toBe(source.storageId);
    expect(() => torch.asarray(source, { dtype: 'float64', copy: false })).toThrow(/must be copied/);
  });

  test('frombuffer reads elements from any offset, and never past the end', () => {
    const bytes = Buffer.from([9, 1, 0, 2, 0]);
    expect(torch.frombuffer(bytes, { dtype: 'int16', offset: 1 }).tolist()).toEqual([1, 2]);
    expect(
      torch.frombuffer(new Float32Array([1, 2]).buffer, { dtype: 'float32', count: 1 }).tolist(),
    ).toEqual([1]);
    for (const options of [{}, { count: 3 }, { offset: 7 }, { offset: -1 }]) {
      expect(() => torch.frombuffer(bytes, { dtype: 'int16', ...options })).toThrow(/5 bytes do not hold/);
    }
  });
});

describe('apply_ and map_', () => {
  test('write through a view, with the others broadcast', () => {
    const matrix = torch.arange(4).view(2, 2);
    matrix.t().map_(torch.tensor([10, 20]), (a, b) => a + b);
    expect(matrix.apply_((a) => -a).tolist()).toEqual([
      [-10, -11],
      [-22, -23],
    ]);
    expect(
      torch
        .ones(1)
        .map2_(torch.tensor(2), torch.tensor(3), (a, b, c) => a + b * c)
        .item(),
    ).toBe(7);
  });

  test('change nothing when the function throws, and refuse a tensor that needs a gradient', () => {
    const values = torch.tensor([1, 2]);
    const fail = (value: number) => (value === 2 ? (JSON.parse('{') as number) : 0);
    expect(() => values.apply_(fail)).toThrow(/JSON/);
    expect(values.tolist()).toEqual([1, 2]);
    expect(() => values.requiresGrad_().apply_(Math.abs)).toThrow(/detach/);
  });
});

test('einsum takes an ellipsis among its subscripts', () => {
  expect(torch.einsum(torch.ones(2, 3), ['...', 0], ['...']).tolist()).toEqual([3, 3]);
  expect(() => torch.einsum(torch.ones(2), [52])).toThrow(/numbers from 0 to 51/);
});

test("the method norm takes its dtype in the place of the function's out", () => {
  expect(torch.tensor([3, 4]).norm(2, 0, false, 'float64').dtype).toBe('float64');
});
