// What synchronised batch norm and sharding ask of the GPUs and of NCCL in a step. One job makes all the traces.
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { only, type TraceEvent } from '../cuda-simulator';
import { nodeCommand, reportsOf, start } from '../support/ranks';
import type { Setting } from './fixtures/traced-steps';

const SETTINGS = {
  batchNorm: { strategy: 'ddp', syncBatchnorm: true },
  halfBatchNorm: { strategy: 'ddp', syncBatchnorm: true, precision: 'bf16-mixed' },
  skipping: { strategy: 'ddp', syncBatchnorm: true, skips: true },
  shardedSkipping: { strategy: 'fsdp', syncBatchnorm: true, skips: true },
  stage2: { strategy: 'ddp_sharded', gradientClipVal: 1 },
  stage3: { strategy: 'fsdp', gradientClipVal: 1, precision: 'bf16-mixed' },
  scaled: { strategy: 'ddp_sharded', precision: '16-mixed' },
  offload2: { strategy: 'deepspeed_stage_2_offload', accumulateGradBatches: 2 },
  scaledOffload: { strategy: 'fsdp_cpu_offload', precision: '16-mixed', gradientClipVal: 1 },
  offload3: { strategy: 'fsdp_cpu_offload', accumulateGradBatches: 2 },
} satisfies Record<string, Setting>;
type Name = keyof typeof SETTINGS;

let ranks: Record<Name, TraceEvent[]>[];

beforeAll(async () => {
  const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
  try {
    const script = path.join(__dirname, 'fixtures', 'traced-steps.ts');
    reportsOf(await start(nodeCommand(script, folder, JSON.stringify(SETTINGS))).ending);
    ranks = [0, 1].map(
      (rank) => JSON.parse(readFileSync(path.join(folder, `${rank}.json`), 'utf8')) as never,
    );
  } finally {
    rmSync(folder, { recursive: true });
  }
});

const collectivesOf = (name: Name, rank = 0) =>
  only('collective', ranks[rank][name]).map(({ name, count, dtype, communicator }) => ({
    name,
    count,
    dtype,
    communicator,
  }));

test.each(Object.keys(SETTINGS) as Name[])(
  '%s: both ranks start the same collectives in the same order',
  (name) => {
    expect(collectivesOf(name).length).toBeGreaterThan(1);
    expect(collectivesOf(name, 1)).toEqual(collectivesOf(name));
  },
);

test.each([
  'batchNorm',
  'halfBatchNorm',
  'skipping',
  'shardedSkipping',
  'stage2',
  'stage3',
  'scaled',
] as const)('%s: no rank waits for its GPU in a step', (name) => {
  expect(ranks.flatMap((traces) => only('sync', traces[name]))).toEqual([]);
});

describe('synchronised batch norm', () => {
  test.each(['batchNorm', 'halfBatchNorm'] as const)(
    "%s: each layer runs libtorch's four kernels",
    (name) => {
      const kernels = only('kernel', ranks[0][name]).flatMap(
        (kernel) => /batch_norm_\w+/.exec(kernel.name)?.[0] ?? [],
      );
      const forward = ['batch_norm_collect_statistics_kernel', 'batch_norm_transform_input_kernel'];
      const backward = ['batch_norm_backward_reduce_kernel', 'batch_norm_backward_elemt_kernel'];
      expect(kernels).toEqual([...forward, ...forward, ...backward, ...backward]);
    },
  );

  test('shares the communicator of the gradients', () => {
    expect(new Set(collectivesOf('skipping').map(({ communicator }) => communicator)).size).toBe(1);
  });

  test('is done before the first bucket of gradients leaves', () => {
    const counts = collectivesOf('batchNorm').map(({ count }) => count);
    expect(counts.slice(0, 4)).toEqual([9, 9, 9, 9]);
    expect(Math.max(...counts)).toBeGreaterThanOrEqual(2 ** 22);
  });
});

describe('sharding', () => {
  test.each(['stage2', 'stage3'] as const)(
    '%s: all gradients leave in one reduce-scatter of float32',
    (name) => {
      const sent = collectivesOf(name).filter((collective) =>
        /scatter|send|all.?to.?all/i.test(collective.name),
      );
      expect(sent).toMatchObject([
        { name: expect.stringMatching(/reduce.?scatter/i) as string, dtype: 'float32' },
      ]);
    },
  );

  test.each(['offload2', 'offload3'] as const)(
    '%s: every copy to or from the host is of pinned memory',
    (name) => {
      const places = only('copy', ranks[0][name]).flatMap(({ from, to }) => [from, to]);
      expect(new Set(places)).toEqual(new Set(['pinned', 'cuda:0']));
    },
  );

  test.each(['offload2', 'offload3'] as const)(
    '%s: the host waits once a backward pass, and once to step',
    (name) => {
      expect(only('sync', ranks[0][name])).toHaveLength(3);
    },
  );
});
