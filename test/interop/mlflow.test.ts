import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { MLFlowLogger } from 'fulmen';
import { freePort } from '../support/ports';
import { python } from '../support/python';
import { useWarnings } from '../support/warnings';

type Pairs = { key: string; value: unknown; step?: number }[];
interface Run {
  info: { status: string; run_name: string; experiment_id: string };
  data: { metrics: Pairs; params: Pairs; tags: Pairs };
}

const warnings = useWarnings();
const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
const byKey = (pairs: Pairs): object => Object.fromEntries(pairs.map(({ key, value }) => [key, value]));
let server: ChildProcess;
let trackingUri: string;

async function ask<T>(endpoint: string): Promise<T> {
  return (await (await fetch(`${trackingUri}/api/2.0/mlflow/${endpoint}`)).json()) as T;
}

const runOf = async ({ runId }: MLFlowLogger): Promise<Run> =>
  (await ask<{ run: Run }>(`runs/get?run_id=${runId}`)).run;

beforeAll(async () => {
  const port = await freePort();
  trackingUri = `http://127.0.0.1:${port}`;
  const options = `--host 127.0.0.1 --port ${port} --workers 1 --backend-store-uri sqlite:///mlflow.db`.split(
    ' ',
  );
  const quiet = {
    MLFLOW_DISABLE_TELEMETRY: 'true',
    DO_NOT_TRACK: 'true',
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION: 'false',
  };
  // In a process group of its own, so that its workers end with it.
  server = spawn(python(), ['-m', 'mlflow', 'server', ...options], {
    cwd: folder,
    env: { ...process.env, ...quiet },
    detached: true,
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  let log = '';
  server.stderr?.on('data', (chunk: Buffer) => (log += chunk.toString()));
  while (!(await fetch(`${trackingUri}/health`).catch(() => undefined))?.ok) {
    if (server.exitCode !== null) throw new Error(`MLflow did not start:\n${log}`);
    await setTimeout(500);
  }
});

afterAll(async () => {
  if (server.pid && server.exitCode === null) {
    process.kill(-server.pid, 'SIGKILL');
    await once(server, 'exit');
  }
  rmSync(folder, { recursive: true });
});

test("MLflow shows a run's metrics, hyperparameters, tags and status", async () => {
  const options = { trackingUri, tags: { team: 'vision' }, timeoutMs: 60_000 };
  const logger = new MLFlowLogger('digits & more?', 'first', options);
  await logger.setup();
  const many = Object.fromEntries(Array.from({ length: 150 }, (_, i) => [`p${i}`, i]));
  logger.logHyperparams({ net: { sizes: [1, 2] }, long: 'x'.repeat(7000), ...many });
  for (let step = 0; step < 1200; step++) logger.logMetrics({ 'train/loss': step / 4 }, step);
  logger.logMetrics({ diverged: NaN, přesnost: 1 }, 7);
  await logger.finalize('success');

  const { info, data } = await runOf(logger);
  expect(info).toMatchObject({ status: 'FINISHED', run_name: 'first', experiment_id: logger.name });
  expect(byKey(data.params)).toMatchObject({ 'net/sizes': '[1,2]', p149: '149', long: 'x'.repeat(6000) });
  expect(byKey(data.tags)).toMatchObject({ team: 'vision' });
  expect(byKey(data.metrics)).toEqual({ 'train/loss': 299.75, diverged: 'NaN', přesnost: 1 });
  const history = await ask<{ metrics: Pairs }>(
    `metrics/get-history?run_id=${logger.runId}&metric_key=train/loss&max_results=5000`,
  );
  expect(history.metrics).toHaveLength(1200);
  expect(warnings).toEqual([]);
});

test('two new runs share their experiment, and names that MLflow forbids are changed rather than lost', async () => {
  const loggers = [0, 1].map(
    () => new MLFlowLogger({ experimentName: 'shared', trackingUri, timeoutMs: 60_000 }),
  );
  await Promise.all(loggers.map((logger) => logger.setup()));
  expect(loggers[0].experimentId).toBe(loggers[1].experimentId);
  loggers[0].logMetrics({ 'top@5': 1, '../up': 2, '/a//b/': 3, '': 4 });
  await loggers[0].finalize('failed');
  const { info, data } = await runOf(loggers[0]);
  expect([info.status, byKey(data.metrics)]).toEqual([
    'FAILED',
    { top_5: 1, '_/up': 2, '_/a/_/b/_': 3, _: 4 },
  ]);
});

test('a resumed run keeps its id, and a changed hyperparameter costs only itself', async () => {
  const first = new MLFlowLogger({ trackingUri, timeoutMs: 60_000 });
  first.logHyperparams({ lr: 1 });
  await first.finalize();
  const resumed = new MLFlowLogger({ trackingUri, runId: first.runId, timeoutMs: 60_000 });
  resumed.logHyperparams({ lr: 2, epochs: 3 });
  resumed.logMetrics({ loss: 1 });
  await resumed.finalize();
  const { data } = await runOf(first);
  expect([byKey(data.params), byKey(data.metrics)]).toEqual([{ lr: '1', epochs: '3' }, { loss: 1 }]);
  expect(warnings).toEqual([expect.stringContaining('refused some values')]);
});

test('a resumed run shows as running', async () => {
  const first = new MLFlowLogger({ trackingUri, timeoutMs: 60_000 });
  await first.setup();
  await first.finalize('failed');
  await new MLFlowLogger({ trackingUri, runId: first.runId, timeoutMs: 60_000 }).setup();
  expect((await runOf(first)).info.status).toBe('RUNNING');
});

test('a hyperparameter is cut between characters, and half an emoji costs nothing else', async () => {
  const logger = new MLFlowLogger({ trackingUri, timeoutMs: 60_000 });
  logger.logHyperparams({ long: `a${'😀'.repeat(7000)}`, half: '😀'[0], later: 1 });
  await logger.finalize();
  const { params } = (await runOf(logger)).data;
  expect(byKey(params)).toEqual({ long: `a${'😀'.repeat(5999)}`, half: '\ufffd', later: '1' });
});

test('the run of a deleted experiment is logged under a numbered name', async () => {
  const options = { experimentName: 'gone', trackingUri, timeoutMs: 60_000 };
  const first = new MLFlowLogger(options);
  await first.setup();
  await fetch(`${trackingUri}/api/2.0/mlflow/experiments/delete`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ experiment_id: first.experimentId }),
  });
  const resumed = new MLFlowLogger({ ...options, runId: first.runId });
  resumed.logMetrics({ loss: 1 });
  await resumed.finalize();
  expect(byKey((await runOf(resumed)).data.metrics)).toEqual({ loss: 1 });
  expect(warnings).toEqual([expect.stringContaining('a new run'), expect.stringContaining("'gone-2'")]);
});
