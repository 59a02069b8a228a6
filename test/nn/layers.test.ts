import { nn, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';

const { ones } = torch;
const { rnn } = nn.utils;

test.each<[string, () => unknown]>([
  ["Linear: the argument 'outFeatures' is missing", () => new nn.Linear(3, undefined as never)],
  ['inFeatures must be a whole number of at least 0, received 2.5', () => new nn.Linear(2.5, 1)],
  ['bias must be true or false, received 3', () => Reflect.construct(nn.Linear, [1, 2, 3]) as nn.Linear],
  ["write 'paddingMode'", () => new nn.Conv2d(1, 1, 1, { padding_mode: 'reflect' } as never)],
  ['kernelSize must be a number or 2 of them', () => new nn.Conv2d(1, 1, [1, 1, 1])],
  ['inChannels (3) must be divisible by groups (2)', () => new nn.Conv1d(3, 2, 1, { groups: 2 })],
  ["'same' needs a stride of 1", () => new nn.Conv1d(1, 1, 1, 2, 'same')],
  ['between [4] and [5]', () => new nn.ConvTranspose1d(1, 1, 2, 2).forward(ones([1, 2]), [6])],
  ['p must be between 0 and 1', () => new nn.Dropout(1.5)],
  ["BatchNorm2d: 'input' must have 4 dimensions", () => new nn.BatchNorm2d(2).forward(ones([2, 2]))],
  ['expected 3 channels', () => new nn.InstanceNorm1d(3, { affine: true }).forward(ones([2, 2]))],
  ['paddingIdx 3 is out of range', () => new nn.Embedding(3, 2, 3)],
  ['expected 2 features', () => new nn.GRU(2, 3).forward(ones([1, 1, 4]))],
  [
    'a pair [h, c] of shapes [1, 1, 3] and [1, 1, 3]',
    () => new nn.LSTM(2, 3).forward(ones([1, 1, 2]), ones([1, 1, 3]) as never),
  ],
  [
    'hx must be a tensor of shape [4, 3], received [2, 3]',
    () => new nn.GRUCell(2, 3).forward(ones([4, 2]), ones([2, 3])),
  ],
  ['embedDim (5) must be divisible by numHeads (2)', () => new nn.MultiheadAttention(5, 2)],
  ["Did you mean 'gelu'?", () => new nn.TransformerEncoderLayer(2, 1, { activation: 'geLU' as never })],
  ['one batch size', () => new nn.Transformer(2, 1, 1, 1, 2).forward(ones([1, 2, 2]), ones([1, 3, 2]))],
  ['{ enforceSorted: false }', () => rnn.packPaddedSequence(ones([2, 2]), [1, 2])],
  ['expected 2 lengths from 1 to 2', () => rnn.packPaddedSequence(ones([2, 2]), [3, 1])],
  ['needs at least 2 dimensions', () => nn.init.xavierUniform_(ones([3]))],
  ['needs std > 0 and a <= b', () => nn.init.truncNormal_(ones([3]), { a: 3 })],
  ['is Infinity', () => nn.utils.getTotalNorm(torch.tensor([Infinity]), { errorIfNonfinite: true })],
  ['expected tensors', () => nn.utils.clipGradNorm_(new nn.ReLU() as never, 1)],
])('bad input is refused with "%s"', (message, call) => {
  expect(call).toThrow(message);
});

test('layers make their tensors in the dtype and on the device asked for', () => {
  const state = new nn.BatchNorm1d(2, { dtype: 'float64', device: 'meta' }).stateDict();
  expect(Object.values(state).map(({ dtype }) => dtype)).toEqual([
    ...Array<string>(4).fill('float64'),
    'int64',
  ]);
  expect(Object.values(state).every(({ device }) => device === 'meta')).toBe(true);
  expect(torch.withDefaultDtype('float64', () => new nn.Linear(1, 1).weight.dtype)).toBe('float64');
});

test('the properties of built-in layers are camelCase', () => {
  const lstm = new nn.LSTM(1, 2, { bidirectional: true });
  lstm.flattenParameters();
  expect(lstm.weightHhL0Reverse).toBe(lstm.getParameter('weight_hh_l0_reverse'));
  expect(new nn.BatchNorm1d(1).runningVar?.tolist()).toEqual([1]);
  expect(new nn.TransformerEncoderLayer(2, 1, 2).selfAttn.outProj.inFeatures).toBe(2);
});

test('the result type of max pooling follows returnIndices', () => {
  const x = torch.tensor([[1, 3, 2, 0]]);
  const plain: Tensor = new nn.MaxPool1d(2).forward(x);
  const [values, indices]: [Tensor, Tensor] = new nn.MaxPool1d(2, { returnIndices: true }).forward(x);
  assertClose(values, plain);
  expect(new nn.MaxUnpool1d(2).forward(values, indices).tolist()).toEqual([[0, 3, 2, 0]]);
});

test('pretrained embeddings are frozen unless asked otherwise', () => {
  const rows = torch.tensor([
    [1, 2],
    [3, 4],
  ]);
  const table = nn.Embedding.fromPretrained(rows);
  const bag = nn.EmbeddingBag.fromPretrained(rows, { freeze: false, mode: 'max' });
  expect([table.weight.requiresGrad, bag.weight.requiresGrad]).toEqual([false, true]);
  expect(table.forward(torch.tensor([1n])).tolist()).toEqual([[3, 4]]);
  expect(bag.forward(torch.tensor([[0n, 1n]])).tolist()).toEqual([[3, 4]]);
});

test('a packed sequence survives the scope that returns it', () => {
  const packed = torch.scope(() => rnn.packSequence([ones([1]), ones([2])], false).to('float64'));
  expect(rnn.unpackSequence(packed).map((part) => part.tolist())).toEqual([[1], [1, 1]]);
});

test('parameters go into one vector and back', () => {
  const layer = new nn.Linear(2, 1);
  nn.utils.vectorToParameters(torch.tensor([1, 2, 3]), layer.parameters());
  expect(layer.weight.tolist()).toEqual([[1, 2]]);
  expect(nn.utils.parametersToVector(layer.parameters()).tolist()).toEqual([1, 2, 3]);
  expect(() => nn.utils.vectorToParameters(ones([2]), layer.parameters())).toThrow('a vector of 3 elements');
});

test('clipping spans gradients of several dtypes, and passes over parameters with none', () => {
  const [a, b, unused] = [ones([1]), ones([1], { dtype: 'float64' }), ones([1])].map(
    (data) => new nn.Parameter(data),
  );
  a.mul(3).add(b.mul(4)).backward();
  expect(nn.utils.clipGradNorm_([a, b, unused], 1).item()).toBe(5);
  expect(b.grad?.item()).toBeCloseTo(0.8);
  expect(nn.utils.clipGradNorm_(unused, 1).item()).toBe(0);
});

test('an initialiser given a generator leaves the global stream alone', () => {
  const before = torch.getRngState();
  const draw = () =>
    nn.init.kaimingNormal_(torch.empty([2, 2]), { generator: new torch.Generator().manualSeed(1) });
  assertClose(draw(), draw());
  assertClose(torch.getRngState(), before);
});
