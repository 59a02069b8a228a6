// ThroughputMonitor and SpikeDetection under a Trainer.
import { readFileSync } from 'node:fs';
import {
  Fabric,
  measureFlops,
  nn,
  torch,
  SpikeDetection,
  Throughput,
  ThroughputMonitor,
  TrainingSpikeException,
  type Tensor,
} from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { peakFlopsOf } from '#lib/utilities/peak-flops';
import { MemoryLogger } from '../fabric/fixtures/memory-logger';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';

const scratch = useScratch();

describe('ThroughputMonitor', () => {
  const logger = new MemoryLogger();
  const rowsWith = (name: string) => logger.rows.map(([row]) => row).filter((row) => name in row);

  // Each training batch takes a second and each validation batch a minute, on a clock that nothing else moves.
  beforeAll(async () => {
    let time = 0;
    class Timed extends BoringModel {
      flopsPerBatch = 50;
      override onTrainBatchStart = (): void => void (time += 1000);
      override onValidationBatchStart = (): void => void (time += 60_000);
    }
    const clock = jest.spyOn(performance, 'now').mockImplementation(() => time);
    const monitor = new ThroughputMonitor(
      () => 4,
      () => 40,
      { windowSize: 3, availableFlops: 200 },
    );
    const limits = {
      maxEpochs: 2,
      limitTrainBatches: 2,
      limitValBatches: 2,
      numSanityValSteps: 1,
      logEveryNSteps: 2,
    };
    await quietTrainer({ ...limits, logger, callbacks: [monitor] })
      .fit(new Timed())
      .finally(() => clock.mockRestore());
  });

  test('logs only totals until its window is full', () => {
    expect(rowsWith('train/time')[0]).toEqual({
      'train/time': 2,
      'train/batches': 2,
      'train/samples': 8,
      'train/lengths': 80,
    });
  });

  test('leaves the time of validation out of the rates of training', () => {
    expect(rowsWith('train/time')[1]).toMatchObject({
      'train/device/samples_per_sec': 4,
      'train/device/items_per_sec': 40,
      'train/device/mfu': 0.25,
    });
  });

  test('measures each validation from its start', () => {
    expect(rowsWith('validate/time').map((row) => row['validate/time'])).toEqual([120, 120]);
  });

  test('points a Fabric to its own class', () => {
    expect(() => new ThroughputMonitor(new Fabric() as never)).toThrow(/FabricThroughputMonitor/);
  });
});

test('Throughput refuses a total that has not grown, and keeps its window', () => {
  const meter = new Throughput();
  meter.update({ time: 1, batches: 1, samples: 4 });
  expect(() => meter.update({ time: 2, batches: 2, samples: 4 })).toThrow(/samples is a total and must grow/);
  expect(meter.compute()).toEqual({ time: 1, batches: 1, samples: 4 });
});

test.each([
  ['NVIDIA A100-SXM4-80GB', 'bfloat16', false, 312e12],
  ['NVIDIA A100-SXM4-80GB', 'float32', true, 156e12],
  ['Tesla T4', 'float32', true, 8.1e12],
  ['NVIDIA H100 PCIe', 'float16', false, 756e12],
  ['NVIDIA RTX A4000', 'float32', false, null],
] as const)('the peak of %s in %s, with TF32 %s, is %s', (name, dtype, allowsTf32, peak) => {
  expect(peakFlopsOf(name, dtype, allowsTf32)).toBe(peak);
});

describe('SpikeDetection', () => {
  class Scripted extends BoringModel {
    constructor(private readonly losses: (number | null)[]) {
      super();
    }

    override trainingStep(_batch: Tensor, batchIdx: number) {
      const loss = this.losses[batchIdx];
      return (loss === null ? null : { loss: this.parameters()[0].sum().mul(0).add(loss) }) as never;
    }
  }
  const trainer = (limitTrainBatches: number) =>
    quietTrainer({
      limitTrainBatches,
      limitValBatches: 0,
      defaultRootDir: scratch(),
      callbacks: [new SpikeDetection()],
    });

  test('ends fit, and lists the batch with the one before it', async () => {
    await expect(trainer(5).fit(new Scripted([1, 1, null, 9, 1]))).rejects.toBeInstanceOf(
      TrainingSpikeException,
    );
    expect(JSON.parse(readFileSync(scratch('skip_batches.json'), 'utf8'))).toEqual([2, 3]);
  });

  test('remembers its window across a resume', async () => {
    const options = { limitValBatches: 0, defaultRootDir: scratch() };
    const first = quietTrainer({ ...options, maxSteps: 2, callbacks: [new SpikeDetection()] });
    await first.fit(new Scripted([1, 1]));
    await first.saveCheckpoint(scratch('run.ckpt'));
    const resumed = trainer(3).fit(new Scripted([1, 1, 9]), { ckptPath: scratch('run.ckpt') });
    await expect(resumed).rejects.toThrow('in batch 2');
  });
});

test('measureFlops counts a fused LSTM as it does one in float64, which is made of matrix products', () => {
  const [fused, plain] = (['float32', 'float64'] as const).map((dtype) => {
    const model = new nn.LSTM(4, 5, { numLayers: 2, bidirectional: true }).to(dtype);
    const [x, state] = [
      [3, 2, 4],
      [4, 2, 5],
    ].map((shape) => torch.ones(shape, { dtype, requiresGrad: true }));
    return measureFlops(
      model,
      () => model.forward(x, [state, state])[0],
      (output) => output.sum(),
    );
  });
  expect(fused).toBe(plain);
});
