// Compiled steps as CUDA Graphs. Copies and fills are real on the simulator, so steps made of them show that
// data reaches the graphs and leaves them.
import { F, torch, type Tensor } from 'fulmen';
import { releaseGraphs, StepCompiler } from '#lib/capture/index';
import { randomContext } from '#lib/tensor/random-stream';
import { inject, only, startCounting, startTrace } from '../cuda-simulator';
import { range } from '../support/data';

const device = 'cuda:0';
const STEPS = 16;

/** A copy of `x`, through enough nodes for a graph to pay. */
const passOn = (x: Tensor): Tensor => torch.scope(() => range(24).reduce((last) => last.clone(), x));
const filled = (value: number, count = 4): Tensor => torch.full([count], value, { device });
const firstOf = (tensor: Tensor): number => tensor.flatten().tolist<number[]>()[0];

/** Runs `step` compiled, on inputs that are all alive at once and so at different addresses. */
function runAll<T>(step: (input: Tensor, index: number) => T, inputs = range(STEPS).map((i) => filled(i))) {
  const compiler = new StepCompiler('exact');
  const counted = startCounting();
  const results = inputs.map((input, index) => compiler.run(() => step(input, index)));
  return { results, ...counted(), ...compiler.stats };
}

afterEach(releaseGraphs);

test('a regular step is captured once, and launched from its third replay on', () => {
  expect(runAll(passOn)).toMatchObject({ captures: 1, graphLaunches: STEPS - 4, reasons: [] });
});

test('each launch reads its own input, and leaves earlier results as they were', () => {
  expect(runAll(passOn).results.map(firstOf)).toEqual(range(STEPS));
});

test('an input at a moving offset is read where it lies', () => {
  const rows = torch.arange(STEPS).float().unsqueeze(1).repeat([1, 64]).to(device).unbind(0);
  const { results, graphLaunches } = runAll(passOn, rows);
  expect([results.map(firstOf), graphLaunches]).toEqual([range(STEPS), STEPS - 4]);
});

test('an input that is aligned otherwise than at the capture is not given to the graph', () => {
  const all = filled(0, 64 * STEPS + 1);
  const inputs = range(STEPS).map((i) => all.narrow(0, 64 * i + Number(i === 10), 4));
  expect(runAll(passOn, inputs).graphLaunches).toBe(STEPS - 5);
});

test('whole numbers are staged however they are aligned', () => {
  const labels = torch.arange(STEPS, { dtype: 'int64' }).to(device).split(1);
  const { results, graphLaunches } = runAll(passOn, labels);
  expect([results.map(firstOf), graphLaunches]).toEqual([range(STEPS), STEPS - 4]);
});

test('a write to a moving input reaches it', () => {
  const inputs = range(STEPS).map((i) => filled(i));
  const source = filled(-1);
  const { graphLaunches } = runAll((input) => input.copy_(passOn(source)), inputs);
  expect([inputs.map(firstOf), graphLaunches]).toEqual([inputs.map(() => -1), STEPS - 4]);
});

test('weights that move once are read at their new address, and captured again', () => {
  const weights = [filled(1), filled(2)];
  const { results, captures } = runAll((_, i) => passOn(weights[Number(i >= 8)]));
  expect([results.map(firstOf), captures]).toEqual([range(STEPS).map((i) => (i >= 8 ? 2 : 1)), 2]);
});

test('a node whose number keeps changing runs between two graphs', () => {
  const { results, graphLaunches } = runAll((input, i) => passOn(passOn(input).fill_(10 * i)));
  expect([results.map(firstOf), graphLaunches]).toEqual([range(STEPS).map((i) => 10 * i), 2 * (STEPS - 4)]);
});

test('a number that changes after the capture is never stale', () => {
  const numberAt = (i: number): number => Math.floor(i / 7);
  const { results } = runAll((input, i) => passOn(passOn(input).fill_(numberAt(i))));
  expect(results.map(firstOf)).toEqual(range(STEPS).map(numberAt));
});

test.each([
  ['that stays is captured', () => 0.5, 0],
  ['that changes is launched by itself', (i: number) => i + 0.5, 1],
])('a factor %s', (_, factorAt, launches) => {
  let counted = startCounting();
  runAll((input, i) => ((counted = startCounting()), passOn(passOn(input).mul(factorAt(i)))));
  expect(counted()).toMatchObject({ launches, graphLaunches: launches + 1 });
});

test('a tensor that is made on the host reaches the next graph', () => {
  const { results, graphLaunches } = runAll((_, i) => passOn(torch.tensor([i + 0.5], { device })));
  expect([results.map(firstOf), graphLaunches]).toEqual([range(STEPS).map((i) => i + 0.5), STEPS - 4]);
});

test('a result reaches the host between two graphs', () => {
  const { results, graphLaunches } = runAll((input) => passOn(passOn(input).cpu().add(1).to(device)));
  expect([results.map(firstOf), graphLaunches]).toEqual([range(STEPS).map((i) => i + 1), 2 * (STEPS - 4)]);
});

test('a result that only some steps keep is right in each', () => {
  const keeps = (i: number): boolean => i > 5 && i % 3 === 0;
  const { results } = runAll((input, i) => {
    const middle = passOn(input);
    passOn(middle);
    return keeps(i) ? [middle] : (middle.dispose(), []);
  });
  expect(results.flat().map(firstOf)).toEqual(range(STEPS).filter(keeps));
});

test('two programs that take turns share their memory, and not their results', () => {
  const inputs = range(2 * STEPS).map((i) => filled(i, 4 + (i % 2)));
  const { results, captures } = runAll(passOn, inputs);
  expect([results.map(firstOf), captures]).toEqual([range(2 * STEPS), 2]);
});

describe('the planned replay takes over', () => {
  test('where a graph would copy more than it saves', () => {
    const large = filled(1, 2 ** 22);
    expect(runAll(() => range(8).map(() => large.clone()))).toMatchObject({
      replayed: STEPS - 2,
      captures: 0,
    });
  });

  test('on a stream other than the default one', () => {
    const stream = new torch.cuda.Stream(0);
    const traced = startTrace();
    const { replayed } = torch.cuda.stream(stream, () => runAll(passOn));
    const streams = new Set(only('copy', traced()).map(({ stream }) => stream));
    expect([replayed, streams.size, streams.has(0)]).toEqual([STEPS - 2, 1, false]);
  });

  test('where the alignment of floating-point inputs keeps changing', () => {
    expect(runAll(passOn, filled(1, STEPS).split(1))).toMatchObject({ replayed: STEPS - 2, captures: 0 });
  });

  test('for a program on two GPUs', () => {
    const { results, captures } = runAll((input) => passOn(passOn(input).to('cuda:1')));
    expect([results.map(firstOf), results[STEPS - 1].device, captures]).toEqual([range(STEPS), 'cuda:1', 0]);
  });

  test('under FULMEN_CUDA_GRAPHS=0', () => {
    process.env.FULMEN_CUDA_GRAPHS = '0';
    try {
      expect(runAll(passOn)).toMatchObject({ replayed: STEPS - 2, captures: 0 });
    } finally {
      delete process.env.FULMEN_CUDA_GRAPHS;
    }
  });

  test('when the graphs would crowd out an eager step', () => {
    const source = torch.empty([4 * 2 ** 30], { device });
    const step = () => torch.scope(() => void range(24).reduce((x) => x.neg_(), source.clone().clone()));
    expect(runAll(step)).toMatchObject({ replayed: STEPS - 2, captures: 0 });
    source.dispose();
  });

  test('from a capture that CUDA refuses, and the next leaves that operator out', () => {
    inject('refusedCapture');
    const { results, graphLaunches } = runAll(() => passOn(filled(3)));
    expect([results.map(firstOf), graphLaunches]).toEqual([range(STEPS).map(() => 3), STEPS - 6]);
  });

  test('from an operator that waits for the GPU', () => {
    const mask = torch.ones([4], { dtype: 'bool', device });
    const number = torch.ones([], { device });
    const { results, graphLaunches } = runAll((x) => passOn(passOn(x).maskedFill_(mask, number)));
    expect([results.map(firstOf), graphLaunches]).toEqual([range(STEPS), 2 * (STEPS - 6)]);
  });

  test('from a kernel that copies its arguments from the host', () => {
    const { captures, graphLaunches } = runAll((x) =>
      torch.ops.unchecked(() => torch.ops.aten._chunk_cat([passOn(x), x], 0, 2)),
    );
    expect([captures, graphLaunches]).toEqual([1, 0]);
  });
});

describe('random draws', () => {
  const stateNow = (): string => torch.cuda.getRngState().toBytes().join();
  const drop = (x: Tensor): Tensor => torch.scope(() => range(12).reduce((last) => F.dropout(last, 0.5), x));

  /** The generator's state after each step. The steps take turns between two streams, and one is seeded midway. */
  function statesOf(run: (step: () => unknown) => unknown): string[] {
    torch.manualSeed(1);
    const outer = randomContext.value.stream;
    const streams = [outer.fork(), outer.fork()];
    const input = filled(1, 1000);
    const states = range(STEPS).map((i) =>
      randomContext.run({ stream: streams[Number(i % 3 === 0)] }, () => {
        if (i === 9) torch.manualSeed(2);
        run(() => drop(input));
        return stateNow();
      }),
    );
    for (const stream of streams) stream.close();
    return states;
  }

  test('leave each random stream where eager steps do', () => {
    const [compiler, counted] = [new StepCompiler('exact'), startCounting()];
    expect(statesOf((step) => compiler.run(step))).toEqual(statesOf((step) => step()));
    expect(counted().graphLaunches).toBe(STEPS - 4);
  });

  test('from a generator of their own run between graphs', () => {
    const [compiled, eager] = range(2).map(() => new torch.Generator(device).manualSeed(1));
    const stepWith = (generator: torch.Generator) => (x: Tensor) =>
      passOn(passOn(x).normal_(0, 1, { generator }));
    const { graphLaunches } = runAll(stepWith(compiled));
    for (const i of range(STEPS)) stepWith(eager)(filled(i));
    expect([compiled.getState().toBytes(), graphLaunches]).toEqual([
      eager.getState().toBytes(),
      2 * (STEPS - 4),
    ]);
  });
});

test('work that was put off stays on the stream that it was called on', () => {
  const side = new torch.cuda.Stream(0);
  const input = filled(1);
  const compiler = new StepCompiler('exact');
  const step = (): unknown => [input.clone(), torch.cuda.stream(side, () => input.clone()), input.clone()];
  for (let i = 0; i < 4; i++) compiler.run(step);
  const traced = startTrace();
  compiler.run(step);
  expect(only('copy', traced()).map(({ stream }) => stream === 0)).toEqual([true, false, true]);
});

test('a step that is called with another current GPU makes its tensors there', () => {
  const compiler = new StepCompiler('exact');
  const placeOn = (gpu: number) =>
    torch.cuda.device(gpu, () => compiler.run(() => torch.ones([2], { device: 'cuda' }).device));
  expect([0, 0, 0, 0, 1].map(placeOn).slice(3)).toEqual(['cuda:0', 'cuda:1']);
});

test('a switch that steers kernels is not baked in', () => {
  const { matmul } = torch.backends.cuda;
  const compiler = new StepCompiler('exact');
  const input = filled(1);
  for (const i of range(STEPS)) {
    matmul.allowTf32 = i === STEPS - 1;
    compiler.run(() => passOn(input));
  }
  matmul.allowTf32 = false;
  expect(compiler.stats.eager).toBe(3);
});

test('graphs make room for a tensor that would not fit beside them', () => {
  const source = torch.empty([2 ** 31], { device });
  const { graphLaunches } = runAll(() =>
    torch.scope(() => void range(24).reduce((x) => x.neg_(), source.clone())),
  );
  const large = torch.empty([17 * 2 ** 30], { device });
  expect(graphLaunches).toBeGreaterThan(0);
  for (const tensor of [source, large]) tensor.dispose();
});

test("emptyCache gives the graphs' memory back", () => {
  const input = filled(1, 2 ** 24);
  torch.cuda.emptyCache();
  const before = torch.cuda.memoryReserved();
  const compiler = new StepCompiler('exact');
  for (let i = 0; i < 8; i++) compiler.run(() => passOn(input).dispose());
  torch.cuda.emptyCache();
  expect([compiler.stats.replayed, torch.cuda.memoryReserved()]).toEqual([6, before]);
});
