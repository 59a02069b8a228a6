// `torch.cuda` and `torch.distributed` without a Trainer.
import { torch } from 'fulmen';
import type { Report as DevicesReport } from './fixtures/devices';
import type { Report as NcclReport } from './fixtures/nccl';
import { runScript } from './fixtures/scripts';

describe('a script that works on GPU 2', () => {
  let report: DevicesReport;
  beforeAll(async () => void ([report] = (await runScript<DevicesReport>('devices.ts')).reports));

  test('returns to GPU 0 without making a context there', () => {
    expect(report).toMatchObject({ currentAfterwards: 0, contexts: [2] });
  });

  test('can free the tensors that its streams have used, after an assert has lost the context', () => {
    expect(report.isLost).toEqual([false, true]);
  });
});

test('memory that was recorded on a stream is used again once it is freed', () => {
  torch.cuda.emptyCache();
  const before = torch.cuda.memoryStats()['active_bytes.all.current'];
  const x = torch.empty([1024], { device: 'cuda' });
  for (const stream of [new torch.cuda.Stream(), new torch.cuda.Stream()]) x.recordStream(stream);
  x.dispose();
  const whileInUse = torch.cuda.memoryStats()['active_bytes.all.current'];
  torch.cuda.emptyCache();
  expect([whileInUse, torch.cuda.memoryStats()['active_bytes.all.current']]).toEqual([before + 4096, before]);
});

test('emptyCache frees the tensors that nothing reaches', () => {
  const before = torch.cuda.memoryReserved();
  (() => void torch.empty([2 ** 24], { device: 'cuda' }))();
  torch.cuda.emptyCache();
  expect(torch.cuda.memoryReserved()).toBeLessThanOrEqual(before);
});

describe('two ranks over NCCL', () => {
  let reports: NcclReport[];
  beforeAll(async () => void ({ reports } = await runScript<NcclReport>('nccl.ts', null, 2)));

  test('a first barrier uses the current GPU', () => {
    expect(reports.map(({ contexts }) => contexts)).toEqual([[3], [2]]);
  });

  test('tensors and objects reach every rank', () => {
    const expected = { sum: [2, 2], objects: [{ rank: 0 }, { rank: 1 }] };
    expect(reports).toMatchObject([expected, expected]);
  });

  test('awaiting a collective that fails rejects', () => {
    for (const { failed } of reports) expect(failed).toMatch(/NCCL error/);
  });

  test('awaiting a collective that hangs rejects after the timeout', () => {
    for (const { hung } of reports) expect(hung).toMatch(/timed out after 3000 ms/);
  });
});
