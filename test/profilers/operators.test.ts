// `torch.profiler`, and the Trainer's profiler over it.
import { readFileSync } from 'node:fs';
import { measureFlops, nn, PyTorchProfiler, torch, type Tensor } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const { profile, recordFunction, schedule } = torch.profiler;
const scratch = useScratch();
const warnings = useWarnings();

type Slice = { name: string; ph: string; ts: number; dur: number };
const slicesIn = (file: string): Slice[] =>
  (JSON.parse(readFileSync(file, 'utf8')) as { traceEvents: Slice[] }).traceEvents;
const multiply = (rows = 4): Tensor => torch.ones([rows, 8]).mm(torch.ones([8, 16]));
const entryOf = (recorded: torch.profiler.Profile, name: string) =>
  recorded.keyAverages().find(({ key }) => key === name);

describe('torch.profiler.profile', () => {
  test('counts the operators of both passes', () => {
    const layer = new nn.Linear(8, 2);
    const recorded = profile(() =>
      layer
        .forward(torch.ones([4, 8]))
        .sum()
        .backward(),
    );
    expect(['aten::addmm', 'aten::mm'].map((name) => entryOf(recorded, name)?.count)).toEqual([1, 1]);
  });

  test('counts each call once while so much memory is in use that calls may be retried', () => {
    const [held, x] = [torch.empty([2 ** 25]), torch.ones([4, 8], { requiresGrad: true })];
    const recorded = profile(() =>
      x
        .mm(torch.ones([8, 2]))
        .sum()
        .backward(),
    );
    held.dispose();
    expect(entryOf(recorded, 'aten::mm')?.count).toBe(2);
  });

  test('gives each moment to one call as its own time', () => {
    const events = profile(() => recordFunction('all', multiply)).events();
    const own = events.reduce((sum, { selfCpuTimeTotal }) => sum + selfCpuTimeTotal, 0);
    expect(own).toBeCloseTo(events.find(({ name }) => name === 'all')!.cpuTimeTotal, 3);
  });

  test('takes its options after the function too', () =>
    expect(
      profile(() => multiply(), { recordShapes: true })
        .events()
        .at(-1)?.inputShapes,
    ).not.toEqual([]));

  test('warns that there are no kernels to record without a GPU', () => {
    profile({ activities: ['cpu', 'cuda'] });
    expect(warnings.filter((text) => text.includes('no GPU'))).toHaveLength(torch.cuda.isAvailable() ? 0 : 1);
  });

  test('groups by shape', () => {
    const recorded = profile({ recordShapes: true }, () => [2, 2, 3].map((rows) => multiply(rows)));
    const products = recorded
      .keyAverages({ groupByInputShape: true })
      .filter(({ key }) => key === 'aten::mm');
    expect(products.map(({ inputShapes, count }) => [inputShapes[0], count])).toEqual([
      [[2, 8], 2],
      [[3, 8], 1],
    ]);
  });

  test.each([4, 4096])('records the memory of a result of %i rows', (rows) => {
    const recorded = profile({ profileMemory: true }, () => multiply(rows));
    expect(entryOf(recorded, 'aten::mm')?.cpuMemoryUsage).toBe(rows * 16 * 4);
  });

  test('estimates floating-point operations', () => {
    expect(
      entryOf(
        profile({ withFlops: true }, () => multiply()),
        'aten::mm',
      )?.flops,
    ).toBe(2 * 4 * 8 * 16);
  });

  test('lays out the largest rows first', () => {
    const recorded = profile(() => recordFunction('all', multiply));
    const lines = recorded.keyAverages().table({ sortBy: 'cpu_time_total', rowLimit: 1 }).split('\n');
    expect(lines.map((line) => line.split(/[ -]/)[0])).toEqual(['Name', '', 'all', '', 'Self']);
  });

  test('writes a trace in which a name stays text', async () => {
    await profile(() => recordFunction('"quoted"\n', multiply)).exportChromeTrace(scratch('trace.json'));
    expect(slicesIn(scratch('trace.json')).map(({ name }) => name)).toEqual(
      expect.arrayContaining(['"quoted"\n', 'aten::mm']),
    );
  });

  test('records the active steps of each cycle', () => {
    const cycles: string[][] = [];
    const onTraceReady = (recorded: torch.profiler.Profile) =>
      cycles.push(recorded.events().map(({ name }) => name));
    profile(
      { schedule: schedule({ wait: 1, warmup: 1, active: 2, repeat: 2, skipFirst: 1 }), onTraceReady },
      (recorded) => {
        for (let step = 0; step < 14; step++, recorded.step()) recordFunction(`${step}`, () => undefined);
      },
    );
    expect(cycles).toEqual([
      ['3', '4'],
      ['7', '8'],
    ]);
  });

  test('follows a function across its awaits', async () => {
    const recorded = await profile(() => Promise.resolve().then(() => multiply()));
    expect(entryOf(recorded, 'aten::mm')?.count).toBe(1);
  });

  test('refuses to start inside another, and can start after that has failed', () => {
    expect(() => profile(() => profile(() => multiply()))).toThrow(/Another profiler is recording/);
    expect(
      entryOf(
        profile(() => multiply()),
        'aten::mm',
      )?.count,
    ).toBe(1);
  });

  test('lets a range outlast it', () => {
    const recorded = profile();
    recorded.start();
    recordFunction('outlasting', () => recorded.stop());
    expect(recorded.events().map(({ name }) => name)).toEqual(['outlasting']);
  });

  test('refuses to stop inside a backward pass, and can stop after it', () => {
    const [recorded, x] = [profile(), torch.ones([], { requiresGrad: true })];
    recorded.start();
    x.registerHook(() => recorded.stop());
    expect(() => x.mul(2).backward()).toThrow(/inside a backward pass/);
    recorded.stop();
    expect(entryOf(recorded, 'aten::mul')).toBeDefined();
  });
});

describe('PyTorchProfiler', () => {
  const callsOf = (profiler: PyTorchProfiler, name: string): number =>
    profiler.functionEvents.filter((event) => event.name === name).length;
  const fit = async (limitTrainBatches: number, model = new BoringModel()): Promise<PyTorchProfiler> => {
    const profiler = new PyTorchProfiler(scratch());
    await quietTrainer({ profiler, limitTrainBatches, limitValBatches: 0 }).fit(model);
    return profiler;
  };

  test.each([
    [8, 3],
    [1, 1],
  ])('records of %i steps %i', async (steps, recorded) => {
    expect(callsOf(await fit(steps), 'runTrainingBatch')).toBe(recorded);
  });

  test('writes a table with hooks, submodules and operators', async () => {
    await fit(4);
    expect(readFileSync(scratch('fit-profile.txt'), 'utf8')).toMatch(
      /^FIT Profiler Report[^]*runTrainingBatch[^]*trainingStep/,
    );
    expect(slicesIn(scratch('fit-trace.json')).map(({ name }) => name)).toEqual(
      expect.arrayContaining(['[module]Linear: layer', 'aten::addmm']),
    );
  });

  test('stops recording when a step throws', async () => {
    const model = Object.assign(new BoringModel(), { trainingStep: () => multiply().view([5]) });
    await expect(fit(4, model)).rejects.toThrow(/shape/);
    expect(
      entryOf(
        profile(() => multiply()),
        'aten::mm',
      )?.count,
    ).toBe(1);
  });

  test("is what 'pytorch' selects", () => {
    expect(quietTrainer({ profiler: 'pytorch' }).profiler).toBeInstanceOf(PyTorchProfiler);
  });
});

describe('measureFlops', () => {
  const layer = new nn.Linear(8, 2);
  const forward = (): Tensor => layer.forward(torch.ones([4, 8]));

  test('counts a product once under autocast', () => {
    expect(measureFlops(layer, () => torch.autocast({ deviceType: 'cpu' }, forward))).toBe(2 * 4 * 8 * 2);
  });

  test('refuses a product of nested tensors, which have no shape', () => {
    const nested = torch.ops.unchecked(() =>
      torch.ops.aten._nested_tensor_from_tensor_list([torch.ones([2, 2]), torch.ones([2, 2])]),
    );
    expect(() => measureFlops(layer, () => nested.bmm(nested))).toThrow('cannot count aten::bmm of nested');
  });

  test('counts again after a function that threw', () => {
    expect(() => measureFlops(layer, () => layer.forward(torch.ones([4, 3])))).toThrow(
      /shapes|features|size/,
    );
    expect(measureFlops(layer, forward)).toBe(2 * 4 * 8 * 2);
  });
});
