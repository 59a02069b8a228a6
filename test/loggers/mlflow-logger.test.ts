// Failures of the server, from a stand-in on loopback. The real one is in test/interop/mlflow.test.ts.
import { once } from 'node:events';
import { createServer, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { deserialize, MLFlowLogger, serialize } from 'fulmen';
import { useWarnings } from '../support/warnings';

interface Request {
  endpoint: string;
  authorization?: string;
  metrics?: { key: string; value: number; step: number }[];
  status?: string;
}

const warnings = useWarnings();
let server: Server;
let trackingUri: string;
let accepted: Request[];
let misbehave: ((response: ServerResponse) => void) | undefined;

const metrics = () => accepted.flatMap((request) => request.metrics ?? []);
const unavailable = (response: ServerResponse): void => void response.writeHead(503).end('<html>Down</html>');

beforeEach(async () => {
  [accepted, misbehave] = [[], undefined];
  server = createServer((request, response) => {
    void text(request).then((body) => {
      if (misbehave) return misbehave(response);
      const endpoint = /mlflow\/([^?]*)/.exec(request.url ?? '')?.[1] ?? '';
      accepted.push({
        endpoint,
        authorization: request.headers.authorization,
        ...(JSON.parse(body || '{}') as object),
      });
      const experiment = { experiment_id: '7' };
      response.end(JSON.stringify({ experiment, run: { info: { ...experiment, run_id: 'abc' } } }));
      server.emit(endpoint);
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  trackingUri = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
});

afterEach(() => {
  server.closeAllConnections();
  server.close();
});

test('a run is created once, gets its metrics in order and in batches that MLflow takes, and is ended', async () => {
  const logger = new MLFlowLogger({ trackingUri });
  await logger.setup();
  expect([logger.name, logger.version]).toEqual(['7', 'abc']);
  for (let step = 0; step < 2500; step++) logger.logMetrics({ loss: step }, step);
  await logger.finalize('success');
  const copy = await deserialize<MLFlowLogger>(await serialize(logger));
  await copy.setup();
  await copy.finalize('failed');
  expect(metrics().map(({ step }) => step)).toEqual([...Array(2500).keys()]);
  expect(Math.max(...accepted.map((request) => request.metrics?.length ?? 0))).toBe(1000);
  expect(accepted.filter(({ endpoint }) => endpoint === 'runs/create')).toHaveLength(1);
  expect(accepted.flatMap(({ status }) => status ?? [])).toEqual(['FINISHED', 'FAILED']);
  expect(warnings).toEqual([]);
});

test('a server that is down costs a warning, and gets the latest values by itself when it returns', async () => {
  misbehave = unavailable;
  const logger = new MLFlowLogger({ trackingUri, maxQueuedMetrics: 100 });
  await logger.setup();
  for (let step = 0; step < 5000; step++) logger.logMetrics({ loss: 1 }, step);
  expect(warnings).toEqual([expect.stringMatching(/cannot log to .*HTTP 503/)]);
  misbehave = undefined;
  await once(server, 'runs/log-batch');
  await logger.finalize();
  expect(metrics().length).toBeLessThanOrEqual(100);
  expect(metrics().at(-1)?.step).toBe(4999);
  expect(warnings[1]).toContain(`${5000 - metrics().length} of this run's values did not reach`);
});

test('values that fail in the middle of a run are sent again at its end', async () => {
  const logger = new MLFlowLogger({ trackingUri });
  await logger.setup();
  misbehave = (response) => {
    response.destroy();
    misbehave = undefined;
  };
  logger.logMetrics({ loss: 1 }, 0);
  logger.logMetrics({ loss: 2 }, 1);
  await logger.finalize();
  expect(metrics().map(({ value }) => value)).toEqual([1, 2]);
});

test.each<[string, (response: ServerResponse) => void]>([
  ['never answers', () => undefined],
  ['answers with a page', (response) => response.end('<html>Sign in</html>')],
  ['redirects', (response) => response.writeHead(302, { location: '/login' }).end()],
  ['gives an id that is a path', (response) => response.end('{"experiment": {"experiment_id": "../.."}}')],
])('a server that %s does not stop the run', async (_, behaviour) => {
  misbehave = behaviour;
  const logger = new MLFlowLogger({ trackingUri, experimentName: '../..', timeoutMs: 200 });
  await logger.setup();
  logger.logHyperparams({ lr: 1 });
  logger.logMetrics({ loss: 1 });
  await logger.finalize();
  expect(`${logger.name}/${logger.version}`).toMatch(/^mlflow\/\w{32}$/);
  expect(warnings).toEqual([
    expect.stringContaining('cannot log to'),
    expect.stringContaining('2 of this run'),
  ]);
});

test('credentials are sent, and never shown', async () => {
  const logger = new MLFlowLogger({ trackingUri: trackingUri.replace('//', '//ada:s%40cret@') });
  await logger.setup();
  expect(accepted[0].authorization).toBe(`Basic ${btoa('ada:s@cret')}`);
  misbehave = unavailable;
  await logger.finalize();
  expect(warnings).toEqual([expect.not.stringContaining('cret')]);
});

test('an address that is not a server is refused at once', () => {
  expect(() => new MLFlowLogger({ trackingUri: 'file:./mlruns' })).toThrow('Start one with `mlflow server`');
  expect(() => new MLFlowLogger({ trackingUri, timeoutMs: 0 })).toThrow('timeoutMs must be a positive');
});

test('another rank creates no run', async () => {
  const environment = jest.replaceProperty(process, 'env', { ...process.env, LOCAL_RANK: '1' });
  const logger = new MLFlowLogger({ trackingUri });
  logger.logHyperparams({ lr: 1 });
  logger.logMetrics({ loss: 1 }, 0);
  environment.restore();
  await logger.finalize();
  expect(accepted).toEqual([]);
});
