// Failures of the server, from a stand-in on loopback. The real one is in test/interop/mlflow.test.ts.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer, type Server, type ServerResponse } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { deserialize, MLFlowLogger, serialize } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

interface Request {
  endpoint: string;
  authorization?: string;
  workspace?: unknown;
  metrics?: { key: string; value: number; step: number }[];
  status?: string;
}

const scratch = useScratch();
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
        workspace: request.headers['x-mlflow-workspace'],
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

test('requests go through the proxy in HTTP_PROXY', async () => {
  const targets: unknown[] = [];
  const proxy = createServer((request, response) => {
    targets.push(new URL(request.url!).origin);
    server.emit('request', request, response);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  const http_proxy = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const variables = jest.replaceProperty(process, 'env', { http_proxy });
  try {
    const logger = new MLFlowLogger({ trackingUri });
    await logger.setup();
    await logger.finalize('success');
  } finally {
    variables.restore();
    proxy.close().closeAllConnections();
  }
  expect(new Set(targets)).toEqual(new Set([trackingUri]));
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
  misbehave = (response) => void response.writeHead(401).end();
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

describe('as a run ends', () => {
  async function finishUnder(behaviour: (response: ServerResponse) => void): Promise<void> {
    const logger = new MLFlowLogger({ trackingUri });
    await logger.setup();
    misbehave = behaviour;
    logger.logMetrics({ test_acc: 1 });
    await logger.finalize();
  }

  test.each([408, 429, 503, 'reset'] as const)('a brief %s loses nothing', async (status) => {
    let refusals = 3;
    await finishUnder((response) => {
      if (--refusals === 0) misbehave = undefined;
      if (status === 'reset') response.destroy();
      else response.writeHead(status).end();
    });
    expect([metrics().length, accepted.at(-1)?.status, warnings]).toEqual([1, 'FINISHED', []]);
  });

  test('Retry-After is honoured', async () => {
    const times: number[] = [];
    server.on('runs/log-batch', () => times.push(performance.now()));
    await finishUnder((response) => {
      misbehave = undefined;
      times.push(performance.now());
      response.writeHead(429, { 'retry-after': '1' }).end();
    });
    expect(times[1] - times[0]).toBeGreaterThan(950);
  });

  test('a server that asks for an hour is not waited for', async () => {
    await finishUnder((response) => response.writeHead(429, { 'retry-after': '3600' }).end());
    expect(warnings).toEqual([expect.stringContaining('HTTP 429'), expect.stringContaining('1 of this run')]);
  });

  test('a refusal in plain text is quoted, and not called an outage', async () => {
    await finishUnder((response) => response.writeHead(403).end('Invalid Host header\n'));
    expect(warnings[0]).toMatch(/denies access \(HTTP 403, Invalid Host header\).*--allowed-hosts\)\.$/);
  });

  test('a run that was stopped is killed, and the next is finished', async () => {
    const [logger, controller] = [new MLFlowLogger({ trackingUri }), new AbortController()];
    const callbacks = callback({ onTrainBatchEnd: () => controller.abort() });
    const trainer = quietTrainer({ logger, callbacks, limitTrainBatches: 2, limitValBatches: 0 });
    const model = new BoringModel();
    await trainer.fit(model, { signal: controller.signal });
    await trainer.fit(model);
    expect(accepted.flatMap(({ status }) => status ?? [])).toEqual(['KILLED', 'FINISHED']);
  });
});

/** Starts and ends a run with only `variables` in the environment. */
async function runWith(variables: Record<string, string>, uri = trackingUri): Promise<void> {
  const environment = jest.replaceProperty(process, 'env', { HOME: scratch(), ...variables });
  try {
    const logger = new MLFlowLogger({ trackingUri: uri });
    await logger.setup();
    await logger.finalize();
  } finally {
    environment.restore();
  }
}

const STORED =
  '\ufeff[other]\r\nmlflow_tracking_username = x\r\n[mlflow]\r\n# Mine\r\nMLFLOW_TRACKING_USERNAME: ada\r\nmlflow_tracking_password = 5%%=\r\n';

test.each<[string, Record<string, string>, string, string]>([
  ['a token beats a user without a password', { MLFLOW_TRACKING_USERNAME: 'u' }, '', 'Bearer t'],
  [
    'a password beats a token',
    { MLFLOW_TRACKING_USERNAME: 'u', MLFLOW_TRACKING_PASSWORD: 'p' },
    '',
    `Basic ${btoa('u:p')}`,
  ],
  ['the credentials file is read', {}, STORED, `Basic ${btoa('ada:5%=')}`],
  ['a variable beats the file', { MLFLOW_TRACKING_USERNAME: 'u' }, STORED, `Basic ${btoa('u:5%=')}`],
])('%s', async (_, variables, stored, authorization) => {
  mkdirSync(scratch('.mlflow'));
  writeFileSync(scratch('.mlflow', 'credentials'), stored);
  await runWith({ MLFLOW_TRACKING_TOKEN: 't', ...variables });
  expect(accepted[0].authorization).toBe(authorization);
});

test('every request names the workspace', async () => {
  await runWith({ MLFLOW_WORKSPACE: ' vision ' });
  expect(new Set(accepted.map(({ workspace }) => workspace))).toEqual(new Set(['vision']));
});

describe('over TLS', () => {
  /** Whether a run reaches a server with a certificate of its own, which is also the one that clients need. */
  async function reaches(variables: Record<string, string>, requestCert = false): Promise<boolean> {
    const request =
      'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
    execFileSync('openssl', [...request.split(' '), '-keyout', scratch('key'), '-out', scratch('cert')], {
      stdio: 'ignore',
    });
    const pem = Buffer.concat([readFileSync(scratch('key')), readFileSync(scratch('cert'))]);
    writeFileSync(scratch('both'), pem);
    const secure = createHttpsServer({ key: pem, cert: pem, ca: pem, requestCert }, (...call) =>
      server.emit('request', ...call),
    );
    await once(secure.listen(0, '127.0.0.1'), 'listening');
    try {
      await runWith(variables, `https://127.0.0.1:${(secure.address() as AddressInfo).port}`);
    } finally {
      secure.closeAllConnections();
      secure.close();
    }
    return accepted.some(({ status }) => status === 'FINISHED');
  }

  test('an unknown certificate is refused', async () => {
    expect(await reaches({})).toBe(false);
  });

  test('the authority that is named is trusted', async () => {
    expect(await reaches({ MLFLOW_TRACKING_SERVER_CERT_PATH: scratch('cert') })).toBe(true);
  });

  test("the client's certificate is shown", async () => {
    const variables = {
      MLFLOW_TRACKING_INSECURE_TLS: 'True',
      MLFLOW_TRACKING_CLIENT_CERT_PATH: scratch('both'),
    };
    expect(await reaches(variables, true)).toBe(true);
  });

  test('a missing certificate is an error as the run starts', async () => {
    const variables = { MLFLOW_TRACKING_SERVER_CERT_PATH: scratch('none') };
    await expect(reaches(variables)).rejects.toThrow('cannot read MLFLOW_TRACKING_SERVER_CERT_PATH');
  });
});
