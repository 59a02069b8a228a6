import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { nn, torch, type DType, type Tensor } from 'fulmen';

import { referenceFolder, runPython } from '../support/python';

interface Common {
  dtypes: Record<string, Tensor>;
  views: Tensor[];
  parameter: Tensor;
  empty: Tensor;
}

const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
const file = (name: string): string => path.join(folder, name);
const script = path.join(referenceFolder, 'files.py');

beforeAll(() => void runPython(script, 'write', folder));
afterAll(() => rmSync(folder, { recursive: true }));

function expectEachDtype(tensors: Record<string, Tensor>): void {
  expect(Object.keys(tensors)).toHaveLength(13);
  for (const [dtype, tensor] of Object.entries(tensors)) {
    const expected = torch
      .arange(6)
      .float()
      .to(dtype as DType);
    expect([tensor.dtype, tensor.shape, tensor.toBytes()]).toEqual([dtype, [2, 3], expected.toBytes()]);
  }
}

test.each(['common.pt', 'packed.pt'])("PyTorch's %s loads", async (name) => {
  const { dtypes, views, parameter, empty, ...data } = await torch.load<Common>(file(name));
  expectEachDtype(dtypes);
  expect([views[1].stride(), views[2].tolist()]).toEqual([
    [1, 4],
    [6, 10],
  ]);
  expect(new Set(views.map((view) => view.storageId)).size).toBe(1);
  expect([parameter instanceof nn.Parameter, parameter.requiresGrad, empty.shape]).toEqual([
    true,
    true,
    [0, 2],
  ]);
  expect(data).toEqual({
    numbers: [0, -1, 255, 65536, -(2 ** 31) - 1, 2 ** 53 - 1, -(2n ** 70n), 0.5, Infinity, true, null],
    text: 'žluťoučký 🐎',
    bytes: [new Uint8Array(), Uint8Array.of(0, 255)],
    tuple: [1, [2], []],
    complex: new torch.Complex(0, 3),
    set: new Set([1, 'a']),
    indexed: { 0: 'a', 1: 'b' },
    digits: { 0: 'a' },
    mixed: new Map<unknown, string>([
      [-1, 'a'],
      [[1, 2], 'b'],
      [null, 'c'],
    ]),
  });
});

test.each([2, 4])("Python's own types load as plain data from protocol %d", async (protocol) => {
  const { tensors, conjugate, ...data } = await torch.load<{ tensors: Tensor[]; conjugate: Tensor }>(
    file(`python-${protocol}.pt`),
  );
  expect(data).toEqual({
    ordered: { b: 1, a: 2 },
    counter: { 3: 2, 5: 1 },
    default: { a: [1] },
    attributes: { lr: 0.1 },
    namespace: { lr: 0.1 },
    torch: [[2, 3], 'bfloat16', 'cuda:1', 'cpu'],
    numpy: [0.5, 2, -3, true],
    others: ['/data/a', new Set([1]), Uint8Array.of(97), new torch.Complex(1, 2)],
  });
  const matrix = [
    [0, 1, 2],
    [3, 4, 5],
  ];
  expect(tensors.map((tensor) => tensor.tolist())).toEqual([matrix, matrix, [1, 1], [-2]]);
  expect(torch.viewAsReal(conjugate.resolveConj()).tolist()).toEqual([[1, -2]]);
});

test("Lightning's checkpoint loads", async () => {
  expect(await torch.load(file('lightning.ckpt'))).toMatchObject({
    global_step: 3,
    hyper_parameters: { lr: 0.01 },
    state_dict: { 'layer.weight': { shape: [2, 32] } },
    optimizer_states: [
      { state: { 1: { exp_avg: { shape: [2] } } }, param_groups: [{ betas: [0.9, 0.999] }] },
    ],
    lr_schedulers: [{ milestones: { 2: 1, 4: 1 } }],
  });
});

test.each([
  ['class.pt', "pickled Python class or function '__main__.Net'"],
  ['sparse.pt', 'not dense'],
])('%s is refused with its cause', async (name, cause) => {
  await expect(torch.load(file(name))).rejects.toThrow(cause);
});

test('a file of the safetensors library loads', async () => {
  expectEachDtype(await torch.loadSafetensors(file('dtypes.safetensors')));
  expect(await torch.loadSafetensorsMetadata(file('dtypes.safetensors'))).toEqual({ format: 'pt' });
});

test('Python reads what Fulmen writes, with weights_only, also mapped into memory', async () => {
  const common = await torch.load<Common>(file('common.pt'));
  await torch.save(common, file('common.back.pt'));
  const ones = torch.ones([2]);
  const numbers = { int: 2, float: torch.float(2), zero: -0 };
  await torch.save(
    { ...numbers, tuple: torch.tuple(1, 2), state: { 0: 1 }, bits: [ones, ones.view('int32')] },
    file('written.pt'),
  );
  await torch.saveSafetensors(common.dtypes, file('back.safetensors'), { metadata: { by: 'fulmen' } });
  expect(runPython(script, 'check', folder)).toBe('same\n');
});

// It needs 9 GB of disk and as much memory.
(process.env.FULMEN_TEST_LARGE_FILES ? test : test.skip)(
  'files above 4 GB pass both ways (set FULMEN_TEST_LARGE_FILES)',
  async () => {
    const length = 2 ** 32 + 1000;
    const expectIntact = ({ big, after }: Record<string, Tensor>): void => {
      expect([big.numel(), big.get('-2:').tolist(), after.tolist()]).toEqual([length, [1, 7], [0, 1, 2]]);
      big.dispose();
    };
    const saved = { big: torch.ones([length], { dtype: 'uint8' }), after: torch.arange(3) };
    torch.scope(() => void saved.big.get(-1).fill_(7));
    await torch.save(saved, file('large.pt'));
    await torch.saveSafetensors(saved, file('large.safetensors'));
    saved.big.dispose();
    await torch
      .loadSafetensors(file('large.safetensors'))
      .then((loaded) => torch.scope(() => expectIntact(loaded)));
    const code = `import os, sys, torch, safetensors
ours, other, theirs = sys.argv[1:]
assert safetensors.safe_open(other, 'pt').get_slice('big')[${length - 2}:].tolist() == [1, 7]
os.remove(other)
torch.save(torch.load(ours, weights_only=True), theirs)`;
    runPython('-c', code, file('large.pt'), file('large.safetensors'), file('theirs.pt'));
    for (const name of ['large.pt', 'theirs.pt']) {
      await torch.load(file(name)).then((loaded) => torch.scope(() => expectIntact(loaded)));
    }
  },
  900_000,
);

test('PyTorch reads bigints as int, and lone surrogates go both ways', async () => {
  await torch.save({ numbers: [0n, -7n, 2n ** 40n], text: 'a\ud83d🐎\udc00' }, file('odd.pt'));
  const code = String.raw`
import sys, torch
value = torch.load(sys.argv[1], weights_only=True)
assert value == {'numbers': [0, -7, 2**40], 'text': 'a\ud83d\U0001f40e\udc00'}, ascii(value)
torch.save(value, sys.argv[1])`;
  runPython('-c', code, file('odd.pt'));
  expect(await torch.load(file('odd.pt'))).toEqual({ numbers: [0, -7, 2 ** 40], text: 'a\ud83d🐎\udc00' });
});
