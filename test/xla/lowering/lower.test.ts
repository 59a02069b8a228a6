// What `lower` promises apart from the rules: refusals, checks, changing numbers, parameters and results.
import { F, optim, torch, type Tensor } from 'fulmen';
import { lower, UnsupportedError, type Lowered } from '#lib/xla/lowering/index';
import { differenceOf } from './fixtures/compare';
import { compile, lowerRecording, record } from './fixtures/run';

const { aten } = torch.ops;
const INT64 = { dtype: 'int64' } as const;

/** The lowering of `body`, which is given a tensor of six floats. */
function lowered(body: (x: Tensor) => Tensor): Lowered {
  const x = torch.arange(6).float();
  return lowerRecording(record([x], () => [body(x)]));
}

describe('refusals', () => {
  test.each<[string, (x: Tensor) => Tensor]>([
    ['aten::special_bessel_j0.', (x) => aten.special_bessel_j0(x)],
    [
      'aten::uniform_ with the argument generator',
      (x) => x.uniform_(0, 1, { generator: new torch.Generator() }),
    ],
    [
      'aten::searchsorted.Tensor with the argument sorter',
      (x) => torch.searchsorted(x, x, { sorter: x.argsort() }),
    ],
    ['aten::index.Tensor with a mask', (x) => x.get(x.gt(2))],
    ['aten::index_put_ with a mask, unless', (x) => x.indexPut_([x.gt(2)], x.narrow(0, 0, 3).clone())],
    ['aten::index.Tensor with no index', (x) => aten.index(x.narrow(0, 0, 0), [null])],
    ['with the argument scalars', (x) => aten._foreach_addcmul<Tensor[]>([x], [x], [x], torch.ones([1]))[0]],
    ['with a tensor for its bound', (x) => aten.randint_like(x, x.max())],
    [
      'with a fractional scale that takes a size of 3 to 6',
      (x) => F.interpolate(x.view([1, 2, 3]), { scaleFactor: 2.25 }),
    ],
    ['with the dtype complex64', (x) => x.to('complex64')],
    ['with float32 memory that is viewed as int32', (x) => x.neg().view('int32').neg()],
  ])('names %s', (text, body) => {
    expect(() => lowered(body)).toThrow(UnsupportedError);
    expect(() => lowered(body)).toThrow(text);
  });

  test("names the user's line", () => {
    const { program } = record([], () => [aten.special_bessel_j0(torch.ones([2]))]);
    program.calls = ['ones, at model.js:1:1', 'besselJ0, at model.js:2:7'];

    expect(() => lower(program)).toThrow('It comes from besselJ0, at model.js:2:7.');
  });
});

describe('an index out of range', () => {
  const cases: Record<string, (x: Tensor, index: Tensor) => Tensor> = {
    embedding: (x, index) => aten.embedding(x, index),
    index: (x, index) => x.get(index),
    indexPut: (x, index) => x.indexPut([index], x.select(0, 0)),
    indexSelect: (x, index) => x.indexSelect(0, index),
    indexAdd: (x, index) => x.indexAdd(0, index, x.narrow(0, 0, 2)),
    indexFill: (x, index) => x.indexFill(0, index, 1),
    gather: (x, index) => x.gather(0, index.view([2, 1])),
    scatter: (x, index) => x.scatter(0, index.view([2, 1]), 1),
    take: (x, index) => x.select(1, 0).take(index),
    nllLoss: (x, index) => aten.nll_loss(x.narrow(0, 0, 2), index),
    oneHot: (_, index) => torch.inferenceMode(() => F.oneHot(index, 3)),
  };

  function errorOf(body: () => unknown): string | undefined {
    try {
      body();
    } catch (error) {
      return (error as Error).name;
    }
  }

  test.each(Object.keys(cases))('fails %s exactly where eager mode does', (name) => {
    const [x, index] = [torch.rand([3, 3]), torch.tensor([0, 2], INT64)];
    const recording = record([x, index], () => [cases[name](x, index)]);
    const run = compile(recording);

    for (const wrong of [3, -1, -4, 2 ** 32].map((last) => torch.tensor([0, last], INT64))) {
      const failure = errorOf(() => run({ ...recording, inputs: [x, wrong] }));
      expect(failure).toBe(errorOf(() => cases[name](x, wrong)));
    }
  });

  test('reports the first failure, with its value and its call', () => {
    const [x, index] = [torch.rand([3, 3]), torch.tensor([0, 2], INT64)];
    const recording = record([x, index], () => [aten.nll_loss(x.narrow(0, 0, 2), index), x.get(index)]);

    expect(() => compile(recording)({ ...recording, inputs: [x, torch.tensor([7, 0], INT64)] })).toThrow(
      'Target 7 is out of bounds.\nThe failing call ran on XLA: aten::nll_loss_forward',
    );
  });
});

test.each<[string, (x: Tensor) => Tensor]>([
  ['it must hold', (x) => (aten._assert_async.msg(x.min().gt(0), 'it must hold'), x.neg())],
  ['ZeroDivisionError', (x) => x.long().remainder(x.long())],
  ['between 0 and 1', (x) => F.binaryCrossEntropy(x.sub(0.5), x)],
  ['invalid multinomial distribution', (x) => x.multinomial(1)],
])('a run fails with "%s" on the values that eager mode refuses', (message, body) => {
  const x = torch.ones([2]);
  const recording = record([x], () => [body(x)]);

  expect(() => body(torch.zeros([2]))).toThrow(message);
  expect(() => compile(recording)({ ...recording, inputs: [torch.zeros([2])] })).toThrow(message);
});

describe('numbers that change', () => {
  test.each<[string, (params: Tensor[], lr: number) => optim.Optimizer]>([
    ['SGD', (params, lr) => new optim.SGD(params, { lr, momentum: 0.9, weightDecay: lr })],
    ['AdamW', (params, lr) => new optim.AdamW(params, { lr })],
    ['foreach Adam', (params, lr) => new optim.Adam(params, { lr, amsgrad: true, foreach: true })],
    ['Adagrad', (params, lr) => new optim.Adagrad(params, { lr })],
    ['Adadelta', (params, lr) => new optim.Adadelta(params, { lr })],
    ['RMSprop', (params, lr) => new optim.RMSprop(params, { lr, momentum: 0.5, centered: true })],
    ['Adamax', (params, lr) => new optim.Adamax(params, { lr })],
    ['NAdam', (params, lr) => new optim.NAdam(params, { lr })],
    ['RAdam', (params, lr) => new optim.RAdam(params, { lr })],
    ['Adafactor', (params, lr) => new optim.Adafactor(params, { lr })],
    ['Muon', (params, lr) => new optim.Muon(params, { lr })],
  ])('one program of %s serves another learning rate', (name, make) => {
    const [first, second] = [0.01, 0.05].map((lr) => {
      torch.manualSeed(1);
      const [param, grad] = [torch.randn([3, 4]).requiresGrad_(), torch.randn([3, 4])];
      param.grad = grad;
      const optimizer = make([param], lr);
      optimizer.step();
      const state = Object.values(optimizer.state.get(param)) as Tensor[];
      return record([param, grad, ...state], () => (optimizer.step(), [param]));
    });
    const [param] = compile(first)(second).outputs;

    expect(differenceOf(param, second.returned[0], name === 'Muon' ? 'bfloat16' : 'float32')).toBeUndefined();
  });

  test('one that a rule builds on is listed', () => {
    expect(lowered((x) => x.pow(2)).constants).toEqual([{ call: 0, position: 1 }]);
  });
});

describe('parameters and results', () => {
  test('an input is passed whole, however little of it is used', () => {
    expect(lowered((x) => x.narrow(0, 2, 3).neg()).parameters).toEqual([
      { kind: 'buffer', buffer: 0, dtype: 'float32', length: 6 },
    ]);
  });

  test('a written input gives its memory to its result', () => {
    expect(lowered((x) => x.neg_()).text).toContain('tensor<6xf32> {tf.aliasing_output = 0 : i32}');
  });

  test('dense views need no indices and no copies', () => {
    const { text } = lowered((x) => x.view([2, 3]).t().neg().t().view([6]).abs_());

    expect(text).not.toMatch(/gather|scatter|slice|pad/);
  });

  test.each([
    ['highest', 'HIGHEST'],
    ['high', 'HIGH'],
    ['medium', 'DEFAULT'],
  ] as const)('the precision %s asks for products in %s', (precision, level) => {
    const x = torch.ones([1, 1, 2]);
    const { program } = record([x], () => [F.conv1d(x, x).matmul(x)]);
    const { text } = lower(program, { precision, keep: program.buffers.keys() });

    expect(text.match(/(?<=precision )\w+/g)).toEqual([level, level, level, level]);
  });
});
