import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import type { IncomingMessage, ServerResponse } from 'node:http';
import os from 'node:os';
import type { Duplex } from 'node:stream';
import { loadPretrainedConfig, loadPretrainedWeights, torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { openSource } from '#lib/pretrained/source';
import { eventually } from '../support/eventually';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';
import { COMMIT, useHub } from './hub-server';

const scratch = useScratch();
const warnings = useWarnings();
const hub = useHub(scratch);

const NAME = 'team/tiny';
const config = { hidden_size: 2 };
const weights = { a: torch.arange(1000) };
const cached = (...names: string[]): string => scratch('cache', 'models--team--tiny', ...names);
const downloads = (): IncomingMessage[] => hub.requests.filter(({ url }) => url!.includes('/resolve/'));
const ranges = (): unknown[] => downloads().map(({ headers }) => headers.range);

type Handler = (response: ServerResponse, request: IncomingMessage) => unknown;

/** The next requests whose address has `part` go to `handlers`, one each. */
function answer(part: string, ...handlers: Handler[]): void {
  hub.intercept = (request, response) => {
    const handler = request.url!.includes(part) ? handlers.shift() : undefined;
    handler?.(response, request);
    return handler !== undefined;
  };
}

const status =
  (code: number, headers = {}): Handler =>
  (response) =>
    response.writeHead(code, headers).end();
const silence: Handler = () => undefined;
const TOO_BUSY = status(429, { 'retry-after': 3600 });

/** Sends the first 1000 bytes of the weights, and nothing more. */
const beginning: Handler = (response) =>
  response.write(readFileSync(scratch('model', 'model.safetensors')).subarray(0, 1000));

const hasBeginning = (): boolean =>
  readdirSync(cached('blobs')).some((name) => statSync(cached('blobs', name)).size === 1000);

const cutOff: Handler = async (response, request) => {
  beginning(response, request);
  await eventually('the first bytes are stored', hasBeginning);
  response.destroy();
};

beforeEach(async () => {
  await torch.saveSafetensors(weights, scratch('model', 'model.safetensors'));
  writeFileSync(scratch('model', 'config.json'), JSON.stringify(config));
});

describe('the cache', () => {
  test('has the standard layout', async () => {
    await loadPretrainedWeights(NAME);
    const commit = readFileSync(cached('refs', 'main'), 'utf8');
    assertClose(await loadPretrainedWeights(cached('snapshots', commit)), weights);
  });

  test('spares a second download', async () => {
    for (let calls = 0; calls < 2; calls++) await loadPretrainedWeights(NAME);
    expect(downloads()).toHaveLength(1);
  });

  test('serves offline a branch whose files were fetched by their commit', async () => {
    await loadPretrainedWeights(NAME, { revision: COMMIT });
    await loadPretrainedWeights(NAME);
    [process.env.HF_HUB_OFFLINE, hub.requests] = ['1', []];
    assertClose(await loadPretrainedWeights(NAME), weights);
    expect(hub.requests).toEqual([]);
  });

  test('can be filled by several callers at once', async () => {
    const all = await Promise.all([0, 1, 2].map(() => loadPretrainedWeights(NAME)));
    assertClose(all, [weights, weights, weights]);
  });

  test('serves after one timeout when the Hub is silent', async () => {
    await loadPretrainedConfig(NAME);
    [process.env.HF_HUB_ETAG_TIMEOUT, hub.intercept] = ['0.05', () => true];
    expect(await loadPretrainedConfig(NAME)).toEqual(config);
    expect(warnings).toEqual([expect.stringContaining('did not answer for 0.05 s')]);
  });

  test('is not taken for the whole repository', async () => {
    await loadPretrainedConfig(NAME);
    answer('/api/', TOO_BUSY);
    await expect(loadPretrainedWeights(NAME)).rejects.toThrow(/'model.safetensors'.*not in the cache.*429/);
  });

  test('cannot be at a URL', async () => {
    await expect(loadPretrainedConfig(NAME, { cacheDir: 's3://models/hub' })).rejects.toThrow(
      'cacheDir must be on this machine',
    );
  });
});

describe('a download', () => {
  test.each(['/revision/', '/tree/', '/resolve/'])('outlasts a 503 of %s', async (part) => {
    answer(part, status(503));
    expect(await loadPretrainedConfig(NAME)).toEqual(config);
  });

  test('waits as long as Retry-After asks', async () => {
    answer('/resolve/', status(429, { 'retry-after': 1 }));
    const start = performance.now();
    await loadPretrainedConfig(NAME);
    expect(performance.now() - start).toBeGreaterThan(990);
  });

  test('goes on from where it was cut', async () => {
    answer('/resolve/', cutOff);
    assertClose(await loadPretrainedWeights(NAME), weights);
    expect(ranges()).toEqual([undefined, 'bytes=1000-']);
  });

  test.each([silence, beginning])('gives up on a connection that stalls (%#)', async (stall) => {
    process.env.HF_HUB_DOWNLOAD_TIMEOUT = '0.5';
    answer('/resolve/', stall);
    assertClose(await loadPretrainedWeights(NAME), weights);
  });

  test('starts again on a server that has no ranges', async () => {
    answer('/resolve/', cutOff, (response) =>
      response.end(readFileSync(scratch('model', 'model.safetensors'))),
    );
    assertClose(await loadPretrainedWeights(NAME), weights);
  });

  describe('that has failed', () => {
    beforeEach(async () => {
      answer('/resolve/', cutOff, TOO_BUSY);
      await expect(loadPretrainedWeights(NAME)).rejects.toThrow('HTTP 429');
      hub.requests = [];
    });

    test('is continued by the next call', async () => {
      assertClose(await loadPretrainedWeights(NAME), weights);
      expect(ranges()).toEqual(['bytes=1000-']);
    });

    test('is begun again if what it left is damaged', async () => {
      writeFileSync(cached('blobs', readdirSync(cached('blobs'))[0]), 'damaged');
      assertClose(await loadPretrainedWeights(NAME), weights);
    });
  });

  test('of a process that was killed is continued', async () => {
    answer('/resolve/', beginning);
    const program = `require(${JSON.stringify(require.resolve('fulmen'))}).loadPretrainedWeights('${NAME}')`;
    const child = spawn(process.execPath, ['-e', program], {
      env: { ...process.env, HF_HUB_DOWNLOAD_TIMEOUT: '600' },
    });
    await eventually('the first bytes are stored', hasBeginning);
    child.kill('SIGKILL');
    await once(child, 'exit');
    assertClose(await loadPretrainedWeights(NAME), weights);
    expect(ranges()).toEqual([undefined, 'bytes=1000-']);
  });

  test('with the wrong hash leaves nothing', async () => {
    answer('/resolve/', (response) => response.end('{}'));
    await expect(loadPretrainedConfig(NAME)).rejects.toThrow('incomplete or damaged');
    expect(readdirSync(cached('blobs'))).toEqual([]);
  });
});

describe('the login', () => {
  const logins = (): unknown[] => [...new Set(hub.requests.map(({ headers }) => headers.authorization))];

  beforeEach(() => writeFileSync(scratch('token'), '\ufeffof-a-mirror\r\n'));

  test.each([
    ['the stored one', {}, undefined, 'Bearer of-a-mirror'],
    ['HF_TOKEN before that', { HF_TOKEN: 'hf_variable' }, undefined, 'Bearer hf_variable'],
    ['the option before both', { HF_TOKEN: 'hf_variable' }, 'hf_option', 'Bearer hf_option'],
    ['none if that is asked for', { HF_HUB_DISABLE_IMPLICIT_TOKEN: '1' }, undefined, undefined],
  ])('is %s', async (_, variables, token, expected) => {
    Object.assign(process.env, variables);
    await loadPretrainedConfig(NAME, { token });
    expect(logins()).toEqual([expected]);
  });

  test('does not follow a redirect to another server', async () => {
    const seen: unknown[] = [];
    const { url } = await hub.listen((request, response) => {
      seen.push(request.headers.authorization);
      hub.serve(request, response);
    });
    answer('/resolve/', (response, request) =>
      response.writeHead(302, { location: url + request.url }).end(),
    );
    await loadPretrainedConfig(NAME);
    expect(seen).toEqual([undefined]);
  });

  test('is suggested when a file is denied', async () => {
    rmSync(scratch('token'));
    answer('/resolve/', status(401));
    await expect(loadPretrainedConfig(NAME)).rejects.toThrow(/HTTP 401.*hf auth login/);
  });
});

describe('a proxy', () => {
  test('in HTTP_PROXY gets every request', async () => {
    process.env.HTTP_PROXY = (await hub.listen(hub.serve)).url;
    expect([await loadPretrainedConfig(NAME), hub.requests]).toEqual([config, []]);
  });

  test('is passed over for a host in NO_PROXY', async () => {
    const { url } = await hub.listen((_, response) => response.writeHead(403).end());
    Object.assign(process.env, { HTTP_PROXY: url, NO_PROXY: '127.0.0.1' });
    expect(await loadPretrainedConfig(NAME)).toEqual(config);
  });

  test('in HTTPS_PROXY is asked for a tunnel, and is not shown the token', async () => {
    const { url, server } = await hub.listen(hub.serve);
    const tunnels: unknown[] = [];
    server.on('connect', (request: IncomingMessage, socket: Duplex) => {
      tunnels.push([request.url, request.headers.authorization]);
      socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
    });
    Object.assign(process.env, { HTTPS_PROXY: url, HF_ENDPOINT: hub.url.replace('http', 'https') });
    await expect(loadPretrainedConfig(NAME, { token: 'hf_secret' })).rejects.toThrow('HTTP 403');
    expect(tunnels).toEqual([[new URL(hub.url).host, undefined]]);
  });
});

test('a name that does not exist is to be checked', async () => {
  await expect(loadPretrainedConfig('team/absent')).rejects.toThrow(
    /no folder 'team\/absent'.*404.*Check the name/,
  );
});

test('a Hub that is too busy does not put the name in doubt', async () => {
  answer('/api/', TOO_BUSY);
  await expect(loadPretrainedConfig(NAME)).rejects.toThrow(/the Hub cannot be asked \(HTTP 429[^.]*\)\.$/);
});

test('a file one level down is found on the Hub, in the cache and in a folder', async () => {
  const name = '1_Pooling/config.json';
  const read = async (place: string): Promise<string> =>
    readFileSync(await (await openSource('test', place, {})).fetch(name), 'utf8');
  mkdirSync(scratch('model', '1_Pooling'));
  writeFileSync(scratch('model', name), '{}');
  const online = await read(NAME);
  process.env.HF_HUB_OFFLINE = '1';
  expect([online, await read(NAME), await read(scratch('model'))]).toEqual(['{}', '{}', '{}']);
});

test("a leading ~ in the cache's folder is the home folder", async () => {
  const home = jest.spyOn(os, 'homedir').mockReturnValue(scratch('home'));
  await loadPretrainedConfig(NAME, { cacheDir: '~/hub' }).finally(() => home.mockRestore());
  expect(readdirSync(scratch('home', 'hub'))).toEqual(['models--team--tiny']);
});
