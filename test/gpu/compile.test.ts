// Compiled steps on real GPUs, where they run as CUDA Graphs.
import { F, metrics, torch, type Tensor, type TrainerOptions } from 'fulmen';
import { assertClose, runIf } from 'fulmen/testing';
import { StepCompiler } from '#lib/capture/index';
import { requireLibtorch } from '#lib/runtime/libtorch';
import { bothWays } from '../capture/fixtures/bits';
import { range } from '../support/data';
import { callback, quietTrainer } from '../support/training';
import { families, Trainee, type Family } from './fixtures/families';
import { accelerator, device, withGpus } from './fixtures/hardware';

const STEPS = 16;
const EXACT = { rtol: 0, atol: 0 };
const oneGpu = withGpus(1);

/** Two epochs with validation. Some of the usual kernels sum in any order, so even two eager runs need `deterministic`. */
async function fit(family: Family, options: TrainerOptions) {
  torch.manualSeed(0);
  const [model, data] = [new Trainee({ family }), range(STEPS).map(families[family].batch)];
  const trainer = quietTrainer({ accelerator, devices: 1, maxEpochs: 2, deterministic: true, ...options });
  const { metrics } = await trainer.fit(model, data, data);
  return { outcome: { weights: model.cpu().stateDict(), metrics }, ...trainer.compileStats };
}

async function expectEagerBits(family: Family, options: TrainerOptions): Promise<void> {
  const compiled = await fit(family, { ...options, compile: 'exact' });
  assertClose(compiled.outcome, (await fit(family, options)).outcome, EXACT);
  expect(compiled.replayed).toBeGreaterThan(compiled.eager);
}

describe("a compiled run ends with an eager one's bits", () => {
  oneGpu.each<[Family, TrainerOptions]>([
    ['transformer', {}],
    ['transformer', { precision: '16-mixed', gradientClipVal: 1 }],
    ['transformer', { precision: 'bf16-mixed', accumulateGradBatches: 2 }],
    ['convolutional', {}],
    ['convolutional', { precision: 'bf16-mixed' }],
    ['recurrent', {}],
  ])('for a %s model with %j', expectEagerBits);

  withGpus(2)('under DDP', () => expectEagerBits('transformer', { devices: 2, strategy: 'ddp_spawn' }));

  oneGpu('without graphs', async () => {
    process.env.FULMEN_CUDA_GRAPHS = '0';
    await expectEagerBits('transformer', {}).finally(() => delete process.env.FULMEN_CUDA_GRAPHS);
  });
});

describe("a replayed step gives an eager one's bits", () => {
  /** Enough nodes for a graph to pay. */
  const mix = (x: Tensor): Tensor => torch.scope(() => range(12).reduce((last) => last.mul(1.1).sin(), x));
  const mask = (): Tensor => torch.ones([64], { dtype: 'bool', device });

  oneGpu.each<[string, (x: Tensor, index: number) => unknown]>([
    ['with a divisor that changes', (x, i) => mix(mix(x).div(i + 0.3))],
    ['with dropout', (x) => mix(F.dropout(mix(x), 0.5))],
    ['with a seed midway', (x, i) => (i === 9 && torch.manualSeed(3), mix(x.add(torch.randnLike(x))))],
    ['with a write to its input', (x) => x.add_(mix(x))],
    ['with a tensor from the host', (x, i) => mix(mix(x).add(torch.tensor([i + 0.5], { device })))],
    ['with an operator that waits for the GPU', (x) => mix(mix(x).maskedFill(mask(), x.get(0)))],
    [
      'with a sum over unaligned memory',
      (x, i) => mix(x.narrow(0, Number(i > 9), 61)).add(x.get('1:').sum()),
    ],
  ])('%s', (_, step) => {
    const { eager, compiled, stats } = bothWays((run) => {
      const inputs = range(STEPS).map(() => torch.randn([64], { device }));
      return [inputs.map((x, i) => run(() => step(x, i))), inputs, torch.rand([2], { device })];
    });
    expect([compiled === eager, stats.replayed > 0]).toEqual([true, true]);
  });
});

oneGpu('a label that is out of range fails a replayed step, and leaves the GPU usable', () => {
  const accuracy = new metrics.Accuracy({ task: 'multiclass', numClasses: 3 });
  const [compiler, scores] = [new StepCompiler('exact'), torch.eye(3, { device })];
  const update = (labels: number[]): void => {
    const target = torch.tensor(labels, { dtype: 'int64', device });
    compiler.run(() => accuracy.update(scores, target));
  };
  for (let i = 0; i < 8; i++) update([0, 1, 2]);
  expect(() => update([0, 1, 7])).toThrow('whole numbers from 0 to 2');
  expect(accuracy.compute().item()).toBe(1);
});

// A graph takes no memory as it runs, so this shows that the tests above were not served by planned replays alone.
runIf({ minGpus: 1 })('a regular step runs as graphs, where libtorch is 2.14 or later', async () => {
  async function allocationsOfLastStep(compile: boolean): Promise<number> {
    const counts: number[] = [];
    const count = () => void counts.push(torch.cuda.memoryStats()['allocation.all.allocated']);
    await fit('transformer', {
      compile,
      callbacks: callback({ onTrainBatchStart: count, onTrainBatchEnd: count }),
    });
    return counts.at(-1)! - counts.at(-2)!;
  }
  const share = (await allocationsOfLastStep(true)) / (await allocationsOfLastStep(false));
  expect(share < 0.5).toBe(Number(requireLibtorch().version.split('.')[1]) >= 14);
});
