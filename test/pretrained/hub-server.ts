// A stand-in for the Hub on loopback, with the one repository 'team/tiny'.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import {
  createServer,
  type IncomingMessage,
  type RequestListener,
  type Server,
  type ServerResponse,
} from 'node:http';
import type { AddressInfo } from 'node:net';
import path from 'node:path';

export const COMMIT = 'a'.repeat(40);

/** What a test can see and change. */
export interface FakeHub {
  url: string;
  requests: IncomingMessage[];
  /** Gives true if it has dealt with the request. */
  intercept: (request: IncomingMessage, response: ServerResponse) => boolean;
  /** Answers as the Hub would. */
  serve: RequestListener;
  /** Starts another server, which ends with the test, and gives its address. */
  listen(listener: RequestListener): Promise<{ url: string; server: Server }>;
}

/** Serves the files in `scratch('model')`, and points the Hub's variables at the server and at `scratch()`. */
export function useHub(scratch: (...names: string[]) => string): FakeHub {
  const saved = { ...process.env };
  const servers: Server[] = [];
  const names = (): string[] =>
    readdirSync(scratch('model'), { recursive: true, encoding: 'utf8' }).filter((name) =>
      statSync(scratch('model', name)).isFile(),
    );

  /** A file as the Hub lists it. Weights are in Git LFS. */
  function entryOf(name: string): object {
    const bytes = readFileSync(scratch('model', name));
    const oid = createHash('sha1').update(`blob ${bytes.length}\0`).update(bytes).digest('hex');
    const lfs = name.endsWith('.json')
      ? undefined
      : { oid: createHash('sha256').update(bytes).digest('hex') };
    return { type: 'file', path: name, size: bytes.length, oid, lfs };
  }

  const hub: FakeHub = {
    url: '',
    requests: [],
    intercept: () => false,
    serve({ url = '', headers }, response) {
      const { pathname } = new URL(url, hub.url);
      const after = (prefix: string): string | undefined => pathname.split(prefix)[1];
      if (after('/api/models/team/tiny/revision/') !== undefined)
        return void response.end(
          JSON.stringify({ sha: COMMIT, siblings: names().map((rfilename) => ({ rfilename })) }),
        );
      const folder = after(`/api/models/team/tiny/tree/${COMMIT}`);
      if (folder !== undefined)
        return void response.end(
          JSON.stringify(
            names()
              .filter((name) => path.dirname(name) === `.${folder}`.replace('./', ''))
              .map(entryOf),
          ),
        );
      const name = after(`/team/tiny/resolve/${COMMIT}/`);
      if (!name) return void response.writeHead(404).end();
      const start = Number(/\d+/.exec(headers.range ?? '0'));
      response.writeHead(start > 0 ? 206 : 200).end(readFileSync(scratch('model', name)).subarray(start));
    },
    async listen(listener) {
      const server = createServer(listener);
      servers.push(server);
      await once(server.listen(0, '127.0.0.1'), 'listening');
      return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, server };
    },
  };

  beforeEach(async () => {
    const { url } = await hub.listen((request, response) => {
      hub.requests.push(request);
      if (!hub.intercept(request, response)) hub.serve(request, response);
    });
    Object.assign(hub, { url, requests: [], intercept: () => false });
    for (const name of Object.keys(process.env))
      if (/^(HF_|HUGGING_?FACE_)|_proxy$/i.test(name)) delete process.env[name];
    Object.assign(process.env, { HF_ENDPOINT: url, HF_HOME: scratch(), HF_HUB_CACHE: scratch('cache') });
  });

  afterEach(() => {
    process.env = { ...saved };
    for (const server of servers.splice(0)) server.close().closeAllConnections();
  });
  return hub;
}
