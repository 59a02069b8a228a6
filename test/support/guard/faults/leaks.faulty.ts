// Tests that guard.test.ts runs in a jest of its own. Some are meant to fail.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { Worker } from 'node:worker_threads';
import { torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';

const sleeper = () => spawn('sleep', ['60'], { stdio: 'ignore' });
const orphan = (detached: boolean) =>
  once(spawn('sh', ['-c', 'sleep 60 &'], { stdio: 'ignore', detached }), 'exit');
const listen = (address: object) => once(createServer().unref().listen(address), 'listening');

process.env.SET_AT_IMPORT = '1';

test.each<[string, () => unknown]>([
  ['child', sleeper],
  ['orphan', () => orphan(false)],
  ['group', () => orphan(true)],
  ['thread', () => new Worker('setInterval(() => {}, 1000)', { eval: true }).unref()],
  [
    'distributed',
    () =>
      torch.distributed.initProcessGroup({
        backend: 'gloo',
        store: new torch.distributed.HashStore(),
        rank: 0,
        worldSize: 1,
      }),
  ],
  ['server', () => listen({ host: '127.0.0.1', port: 0 })],
  ['unix', () => listen({ path: `\0${path.join(tmpdir(), `fulmen-guard-${process.pid}`)}` })],
  ['listener', () => process.on('SIGUSR2', () => undefined)],
  ['variable', () => (process.env.LEAKED = '1')],
  ['deletion', () => delete process.env.SET_AT_IMPORT],
])('%s', async (_, leak) => {
  expect(await leak()).not.toBe(false);
});

test('after leaks', () => {
  expect([process.env.LEAKED, process.env.SET_AT_IMPORT]).toEqual([undefined, '1']);
});

describe('tidy', () => {
  let fixture: ReturnType<typeof sleeper>;
  beforeAll(() => void (fixture = sleeper()));
  afterAll(() => (fixture.kill(), once(fixture, 'exit')));
  beforeEach(() => void (process.env.FOR_EACH = '1'));
  afterEach(() => void delete process.env.FOR_EACH);

  test('with fixtures', () => expect(fixture.exitCode).toBeNull());
});

describe('untidy', () => {
  beforeAll(() => void sleeper());

  test('beside a fixture that is never ended', () => expect(process.pid).toBeGreaterThan(0));
});

test('no assertion', () => undefined);

test('assertClose alone', () => assertClose(1, 1));
