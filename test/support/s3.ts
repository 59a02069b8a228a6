// A real S3 server, conda-forge's SeaweedFS, on loopback and in a folder of its own. Fulmen reaches it through a
// relay, where a test can see requests and make them fail.
import { execFileSync, spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer, request, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { pipeline } from 'node:stream';
import { S3 } from '@aws-sdk/client-s3';
import { cacheRoot } from '#lib/runtime/paths';
import { eventually } from './eventually';
import { freePort } from './ports';

const VERSION = '4.18';
const HOST = '127.0.0.1';
const Bucket = 'models';

/** Installs SeaweedFS into Fulmen's cache if it is not there, and gives its program. */
function weed(): string {
  const prefix = path.join(cacheRoot(), `seaweedfs-${VERSION}`);
  const program = path.join(prefix, 'bin', 'weed');
  if (existsSync(program)) return program;
  // An installation that was interrupted leaves a folder that micromamba would refuse.
  rmSync(prefix, { recursive: true, force: true });
  try {
    const onlyCondaForge = ['--override-channels', '-c', 'conda-forge'];
    execFileSync('micromamba', ['create', '-qy', '-p', prefix, ...onlyCondaForge, `seaweedfs=${VERSION}`]);
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code !== 'ENOENT') throw cause;
    throw new Error(
      'The tests of object storage install SeaweedFS with micromamba. Put micromamba on PATH.',
      { cause },
    );
  }
  return program;
}

/**
 * What the relay does with a request. A number is a status to answer with. `'drop'` closes the connection,
 * `'lose'` does so once the server has acted, and `'cut'` does so inside the answer.
 */
export type Fault = number | 'drop' | 'lose' | 'cut' | undefined;

/** A server with one bucket. */
export class S3Server {
  /** The requests of the present test, such as `PUT /models/a.pt?partNumber=1`. */
  requests: string[] = [];
  /** Decides the fate of each request. */
  fault: (request: string) => Fault | Promise<Fault> = () => undefined;
  /** A client of the test's own, which does not go through the relay. */
  client!: S3;
  readonly #relay = createServer((incoming, answer) => void this.#pass(incoming, answer));
  #folder = '';
  #port = 0;
  #flags: string[] = [];
  #process: ChildProcess | undefined;

  /** The relay's address. */
  get endpoint(): string {
    return `http://${HOST}:${(this.#relay.address() as AddressInfo).port}`;
  }

  async open(): Promise<void> {
    this.#folder = mkdtempSync(path.join(tmpdir(), 'fulmen-s3-'));
    const credentials = [
      { accessKey: process.env.AWS_ACCESS_KEY_ID, secretKey: process.env.AWS_SECRET_ACCESS_KEY },
    ];
    const identities = [{ name: 'test', credentials, actions: ['Admin', 'Read', 'Write', 'List'] }];
    writeFileSync(path.join(this.#folder, 's3.json'), JSON.stringify({ identities }));
    this.#port = await freePort();
    const flags: Record<string, unknown> = {
      dir: this.#folder,
      ip: HOST,
      'ip.bind': HOST,
      'master.telemetry': false,
      'master.volumeSizeLimitMB': 1024,
      'master.peers': 'none',
      'volume.max': 32,
      'volume.minFreeSpace': 0,
      'filer.localSocket': 'filer.sock',
      s3: true,
      's3.config': 's3.json',
      's3.localSocket': 's3.sock',
      's3.port': this.#port,
      's3.port.iceberg': 0,
      's3.port.grpc': await freePort(),
    };
    for (const part of ['master', 'volume', 'filer'])
      for (const port of ['port', 'port.grpc']) flags[`${part}.${port}`] = await freePort();
    this.#flags = Object.entries(flags).map(([name, value]) => `-${name}=${String(value)}`);
    this.client = new S3({
      endpoint: `http://${HOST}:${this.#port}`,
      credentials: { accessKeyId: credentials[0].accessKey!, secretAccessKey: credentials[0].secretKey! },
      maxAttempts: 1,
    });
    await once(this.#relay.listen(0, HOST), 'listening');
    this.start();
    await eventually('SeaweedFS is ready', async () => {
      await this.client.createBucket({ Bucket }).catch(() => undefined);
      return Boolean(await this.client.putObject({ Bucket, Key: 'ready', Body: 'yes' }));
    });
  }

  /** Starts the server, with what it held before. */
  start(): void {
    this.#process ??= spawn(weed(), ['-logtostderr', 'server', ...this.#flags], {
      cwd: this.#folder,
      stdio: 'ignore',
    });
  }

  /** Ends the server as a crash would. */
  async kill(): Promise<void> {
    const server = this.#process;
    this.#process = undefined;
    if (server?.kill('SIGKILL')) await once(server, 'exit');
  }

  async close(): Promise<void> {
    this.client.destroy();
    this.#relay.close().closeAllConnections();
    await this.kill();
    rmSync(this.#folder, { recursive: true });
    // No flag moves these sockets, and a server that is killed leaves them.
    for (const flag of this.#flags) {
      const [, part, port] = /^-(\w+)\.port\.grpc=(\d+)/.exec(flag) ?? [];
      if (port) rmSync(`/tmp/seaweedfs-${part}-grpc-${port}.sock`, { force: true });
    }
  }

  /** The names of all objects below the folder `url`. */
  async namesBelow(url: string): Promise<string[]> {
    const Prefix = `${url.slice(`s3://${Bucket}/`.length)}/`;
    const { Contents = [] } = await this.client.listObjectsV2({ Bucket, Prefix });
    return Contents.map(({ Key = '' }) => Key.slice(Prefix.length)).sort();
  }

  /** The contents of the object `url`. */
  async read(url: string): Promise<Buffer> {
    const { Body } = await this.client.getObject({ Bucket, Key: url.slice(`s3://${Bucket}/`.length) });
    return Buffer.from(await Body!.transformToByteArray());
  }

  /** How many uploads in parts were neither completed nor aborted. */
  async openUploads(): Promise<number> {
    return (await this.client.listMultipartUploads({ Bucket })).Uploads?.length ?? 0;
  }

  async #pass(incoming: IncomingMessage, answer: ServerResponse): Promise<void> {
    const { method, url, headers } = incoming;
    this.requests.push(`${method} ${url}`);
    const fault = await this.fault(`${method} ${url}`);
    if (typeof fault === 'number')
      return void incoming.resume().on('end', () => answer.writeHead(fault).end());
    if (fault === 'drop') return void answer.destroy();
    const outgoing = request({ host: HOST, port: this.#port, method, path: url, headers }, (reply) => {
      if (fault === 'lose') return void reply.resume().on('end', () => answer.destroy());
      answer.writeHead(reply.statusCode!, reply.headers);
      if (fault === 'cut')
        reply.once('data', (chunk: Buffer) => answer.write(chunk.subarray(0, 9), () => answer.destroy()));
      else pipeline(reply, answer, () => undefined);
    });
    pipeline(incoming, outgoing, () => undefined);
    outgoing.on('error', () => answer.destroy());
  }
}

/** A server for this file's tests, and a function that joins names onto a URL which is new for each test. */
export function useS3(): { s3: S3Server; remote: (...names: string[]) => string } {
  const s3 = new S3Server();
  const before = { ...process.env };
  let tests = 0;
  beforeAll(() => s3.open());
  afterAll(() => s3.close());
  beforeEach(() => {
    tests++;
    s3.requests = [];
    s3.fault = () => undefined;
    process.env.AWS_ENDPOINT_URL = s3.endpoint;
  });
  afterEach(() => {
    for (const name of Object.keys(process.env)) if (!(name in before)) delete process.env[name];
    Object.assign(process.env, before);
  });
  return { s3, remote: (...names) => [`s3://${Bucket}/test-${tests}`, ...names].join('/') };
}
