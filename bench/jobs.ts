// Measures examples/service on loopback, under requests from another process: `npm run bench:jobs`. With `-- delay`
// only its event loop while a job trains, and with `-- leaks` only what 50 jobs leave behind. A missed target fails it.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { Agent, request, type IncomingMessage } from 'node:http';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

const CALLERS = 8;
const REQUESTS_PER_SECOND = 200;
const MAX_P99_MS = 10;
const JOBS = 50;
const READINGS = 5;
const MAX_GROWTH = 1.05;

interface Tally {
  answered: number;
  lost: number;
}

/** With no `agent`, the connection closes with the answer. */
function call(
  url: string,
  method: string,
  body?: object,
  agent: Agent | false = false,
): Promise<IncomingMessage> {
  const headers = body && { 'content-type': 'application/json' };
  return new Promise((resolve, reject) => {
    request(url, { method, headers, agent }, resolve).on('error', reject).end(JSON.stringify(body));
  });
}

/** The other process. It asks for predictions until it is disconnected, and answers a message with its tally. */
async function makeRequests(url: string): Promise<void> {
  const tally: Tally = { answered: 0, lost: 0 };
  const pixels = Array.from({ length: 784 }, (_, index) => (index * 37) % 256);
  process.on('message', () => process.send!(tally)).on('disconnect', () => process.exit());
  const interval = (1000 * CALLERS) / REQUESTS_PER_SECOND;
  const callers = Array.from({ length: CALLERS }, async (_, caller) => {
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    for (let due = performance.now() + (caller * interval) / CALLERS; ; due += interval) {
      await sleep(Math.max(0, due - performance.now()));
      const answer = await call(`${url}/predict`, 'POST', { pixels }, agent).then(text, String);
      tally[answer.startsWith('{"digit":') ? 'answered' : 'lost']++;
    }
  });
  await Promise.all(callers);
}

function expect(isMet: boolean, miss: string): void {
  if (isMet) return;
  console.error(`Missed: ${miss}`);
  process.exitCode = 1;
}

/** Starts a job, and reads its events until one is named `awaited`. Gives the text that this one came in. */
async function train(url: string, steps: number, awaited: string): Promise<string> {
  await call(`${url}/job`, 'POST', { steps }).then(text);
  for await (const chunk of await call(`${url}/job/events`, 'GET')) {
    if (String(chunk).includes(`event: ${awaited}`)) return String(chunk);
  }
  throw new Error(`The job ended with no ${awaited} event.`);
}

async function measureDelay(url: string, root: string, tally: () => Promise<Tally>): Promise<void> {
  const during = async (work: () => Promise<unknown>) => {
    // Each value is the time between two ticks of a 1 ms timer, so a loop with no delay shows 1.
    const histogram = monitorEventLoopDelay({ resolution: 1 });
    const [before, start] = [await tally(), performance.now()];
    histogram.enable();
    await work();
    histogram.disable();
    const [p50, p99, max] = [50, 99, 100].map((rank) =>
      Number((histogram.percentile(rank) / 1e6).toFixed(1)),
    );
    const seconds = Math.round((performance.now() - start) / 1000);
    return { seconds, requests: (await tally()).answered - before.answered, p50, p99, max };
  };
  const idle = await during(() => sleep(5000));
  // An epoch, from the request that starts the job until its model is served.
  const training = await during(async () =>
    expect((await train(url, 938, 'end')).includes('"finished"'), 'the job did not finish.'),
  );
  const { DataLoader, Trainer } = await import('fulmen');
  const { BoringModel, RandomDataset } = await import('fulmen/testing');
  const loader = new DataLoader(new RandomDataset(32, 1_562_500));
  const trainer = new Trainer({ maxSteps: 1, defaultRootDir: root });
  const sending = await during(() => trainer.start(new BoringModel(), loader).result);
  console.log('Event-loop delay, in milliseconds');
  console.table({ 'no job': idle, 'a job trains': training, 'a job is sent 200 MB': sending });
  expect(training.p99 < MAX_P99_MS, `the 99th percentile is not below ${MAX_P99_MS} ms.`);
}

async function measureLeaks(url: string): Promise<void> {
  const mebibytes = (bytes: number): number => Number((bytes / 2 ** 20).toFixed(1));
  const readings = [];
  for (let jobs = 1; jobs <= JOBS; jobs++) {
    await train(url, 1_000_000, 'progress');
    const outcome = await call(`${url}/job`, 'DELETE').then(text);
    expect(outcome.includes('"stopped"'), `job ${jobs} ended with ${outcome}.`);
    if (jobs % (JOBS / READINGS) > 0) continue;
    await sleep(200);
    gc!();
    const { rss, heapUsed } = process.memoryUsage();
    const [threads, descriptors] = ['task', 'fd'].map((kind) => readdirSync(`/proc/self/${kind}`).length);
    readings.push({ jobs, rssMiB: mebibytes(rss), heapMiB: mebibytes(heapUsed), threads, descriptors });
  }
  console.log('The service after jobs that were started, stopped and swapped in');
  console.table(readings);
  const [early, last] = [readings[1], readings[READINGS - 1]];
  for (const name of ['rssMiB', 'heapMiB'] as const)
    expect(last[name] <= MAX_GROWTH * early[name], `${name} grew.`);
  for (const name of ['threads', 'descriptors'] as const) expect(last[name] <= early[name], `${name} grew.`);
}

async function measure(part: string | undefined): Promise<void> {
  const { createServer } = await import('../examples/service/server');
  const root = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
  const app = await createServer(root);
  const url = await app.listen({ host: '127.0.0.1', port: 0 });
  const callers = fork(process.argv[1], ['requests', url]);
  const tally = async (): Promise<Tally> => (callers.send(''), (await once(callers, 'message'))[0] as Tally);
  try {
    while ((await tally()).answered < REQUESTS_PER_SECOND) await sleep(100);
    if (part !== 'leaks') await measureDelay(url, root, tally);
    if (part !== 'delay') await measureLeaks(url);
    const { answered, lost } = await tally();
    console.log(`${answered} requests were answered, and ${lost} lost.`);
    expect(lost === 0, 'requests were lost.');
  } finally {
    callers.disconnect();
    await app.close();
    rmSync(root, { recursive: true });
  }
}

const [part, url] = process.argv.slice(2);
await (part === 'requests' ? makeRequests(url) : measure(part));
