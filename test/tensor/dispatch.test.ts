import { execFileSync } from 'node:child_process';
import path from 'node:path';
import fc from 'fast-check';
import { torch } from 'fulmen';

// Under AddressSanitizer, the allocator is libtorch's own.
const outOfMemory = process.env.ASAN_OPTIONS ? /can't allocate memory/ : /Out of host memory/;

const x = torch.tensor([
  [1, 5],
  [4, 2],
]);

describe('an operator', () => {
  test('takes arguments by position or by name', () => {
    for (const sum of [
      x.sum(1, true),
      x.sum(1, { keepdim: true }),
      torch.sum(x, { dim: [1], keepdim: true }),
    ]) {
      expect(sum.tolist()).toEqual([[6], [6]]);
    }
  });

  test('chooses the same overload whichever calls came before', () => {
    const calls = [
      () => x.pow(2),
      () => x.pow(0.5),
      () => x.pow(x),
      () => x.pow({ exponent: 3 }),
      () => x.view(4),
      () => x.view('int32'),
      () => x.max(),
      () => x.max(1)[0],
      () => x.max(x.t()),
      () => x.max(torch.tensor(1)),
      () => x.max(torch.tensor(1n) as never, true)[0],
      () => x.clamp({ min: 2 }),
      () => x.clamp({ min: x.t() }),
    ];
    const run = (call: () => torch.Tensor) => [call().dtype, call().tolist()];
    const first = calls.map(run);
    expect(calls.toReversed().map(run).toReversed()).toEqual(first);
    expect(first[9][1]).toEqual(x.tolist());
    expect(first[10][1]).toEqual([[5], [4]]);
  });

  test('takes sizes spread or in an array, and 0-d tensors as numbers', () => {
    expect(torch.zeros(2, 3, { dtype: 'int8' }).shape).toEqual([2, 3]);
    expect(x.view([4]).shape).toEqual(x.view(-1).shape);
    expect(torch.arange(torch.tensor(3n) as never).tolist()).toEqual([0, 1, 2]);
  });

  test('gives several results as an array with named fields', () => {
    const result = x.max(1);
    const [values, indices] = result;
    expect([values.tolist(), indices.tolist()]).toEqual([
      [5, 4],
      [1, 0],
    ]);
    expect(Reflect.get(result, 'values')).toBe(values);
    expect(result.indices).toBe(indices);
  });

  test('can be reached by its schema name and overload', () => {
    expect(torch.ops.aten.add.Tensor(x, 1, { alpha: 2 }).tolist()).toEqual([
      [3, 7],
      [6, 4],
    ]);
    expect(torch.ops.aten._log_softmax.default(x, 1, false).equal(x.logSoftmax(1))).toBe(true);
    expect(torch.ops.aten.no_such_operator).toBeUndefined();
  });
});

describe('a wrong call', () => {
  const freed = torch.ones([1]);
  freed.dispose();

  test.each<[string, () => unknown, RegExp]>([
    [
      'shapes',
      () => x.matmul(torch.ones([3])),
      /^Tensor\.matmul: .*\nReceived \(float32\[2, 2], float32\[3]\)/s,
    ],
    ['dtypes', () => x.mm(x.long()), /^Tensor\.mm: .*dtype/],
    ['a dimension', () => x.softmax(2), /Dimension out of range/],
    [
      'an argument type',
      () => torch.add(x, 'a' as never),
      /received \(float32\[2, 2], 'a'\), but expected one of/,
    ],
    ['an option', () => x.sum({ dims: 1 } as never), /unknown option 'dims'\. Did you mean 'dim'/],
    [
      'snake_case',
      () => torch.ones([1], { requires_grad: true } as never),
      /not snake_case: write 'requiresGrad'/,
    ],
    ['a dtype name', () => torch.ones([1], { dtype: 'flaot32' as never }), /Did you mean 'float32'/],
    ['a freed tensor', () => x.add(freed), /freed/],
    ['an index', () => x.get(2), /out of bounds/],
    ['a size', () => torch.empty([2 ** 50]), outOfMemory],
  ])('with %s throws an Error with the caller in its stack', (_what, call, message) => {
    expect(call).toThrow(Error);
    expect(call).toThrow(message);
    expect(call).toThrow(
      expect.objectContaining({ stack: expect.stringContaining('dispatch.test.ts') as string }) as Error,
    );
  });

  test('with any JavaScript values either works or throws an Error', () => {
    const junk = fc.oneof(
      fc.constantFrom<unknown>(
        x,
        freed,
        Object.create(torch.Tensor.prototype),
        Symbol(),
        () => 1,
        new Array(2 ** 31),
        2n ** 70n,
        'cpu',
        'float32',
      ),
      fc.anything({
        maxDepth: 2,
        values: [fc.constantFrom(-1, 0, 1, 2, 0.5, NaN, null, undefined, true, '', ':')],
      }),
    );
    const methods = [
      'add',
      'view',
      'sum',
      'to',
      'get',
      'set',
      'size',
      'backward',
      'item',
      'toTypedArray',
      'copyFromBytes_',
    ];
    const functions = [
      'cat',
      'zeros',
      'tensor',
      'full',
      'fromBytes',
      'where',
      'setRngState',
      'autocast',
      'checkpoint',
    ];
    fc.assert(
      fc.property(
        fc.constantFrom(...methods, ...functions),
        fc.array(junk, { maxLength: 3 }),
        (name, args) => {
          const owner = methods.includes(name) ? x.clone() : torch;
          try {
            Reflect.apply(Reflect.get(owner, name) as () => void, owner, args);
          } catch (error) {
            expect(error).toBeInstanceOf(Error);
          }
        },
      ),
      { seed: 1, numRuns: 3000 },
    );
  });
});

test('the generated operators are up to date', () => {
  const script = path.join(__dirname, '../../scripts/generate-ops/main.ts');
  expect(
    execFileSync(process.execPath, ['--import', 'tsx', script, '--check'], {
      encoding: 'utf8',
      env: process.env,
    }),
  ).toBe('');
});
