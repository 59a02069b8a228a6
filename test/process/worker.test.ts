import { execFileSync } from 'node:child_process';
import path from 'node:path';
import { WorkerClient } from '#lib/process/index';

const entry = path.join(__dirname, 'echo-worker.cjs');
let worker: WorkerClient<[action: string, argument?: unknown]>;

/** What a new process prints as it runs `body`, which has a `worker`. */
function printedBy(body: string): string {
  const library = JSON.stringify(require.resolve('#lib/process/index'));
  const source = `const worker = new (require(${library}).WorkerClient)(${JSON.stringify(entry)});
    (async () => { ${body} })()`;
  return execFileSync(process.execPath, ['-e', source], { encoding: 'utf8', timeout: 60_000 }).trim();
}

describe('a worker client', () => {
  beforeEach(() => void (worker = new WorkerClient(entry)));
  afterEach(() => worker.terminate());

  test('matches answers that come out of order to their requests', async () => {
    const answers = await Promise.all([worker.request(['later', 1]), worker.request(['echo', 2])]);
    expect(answers).toEqual([1, 2]);
  });

  test('rejects with a copy of what the thread threw', async () => {
    await expect(worker.request(['throw', 'too large'])).rejects.toMatchObject({
      name: 'RangeError',
      message: 'too large',
      code: 'E_TEST',
      stack: expect.stringMatching(/echo-worker\.cjs[^]*the root/) as string,
    });
  });

  test('rejects a request whose answer cannot be sent', async () => {
    await expect(worker.request(['function'])).rejects.toThrow('could not be cloned');
  });

  test('takes over the bytes of a Transfer', async () => {
    expect([...(await worker.request<Uint8Array>(['give']))]).toEqual([1, 2, 3]);
    expect(await worker.request(['lengthOfGiven'])).toBe(0);
  });

  test.each([
    [['exit', 3], 'exited with code 3.'],
    [['crash', 'uncaught'], 'failed: uncaught'],
  ] as const)('rejects waiting and later requests after %j', async (request, message) => {
    const exit = { name: 'WorkerExitError', message, wasTerminated: false };
    await expect(worker.request([...request])).rejects.toMatchObject(exit);
    await expect(worker.request(['echo'])).rejects.toMatchObject(exit);
  });

  test('rejects what it owes when it is terminated', async () => {
    const waiting = expect(worker.request(['never'])).rejects.toMatchObject({ wasTerminated: true });
    await worker.terminate();
    await waiting;
  });
});

describe('a process with a worker client', () => {
  test.each([
    ['was never asked', "console.log('done')"],
    ['has answered', "console.log(await worker.request(['later', 'done']))"],
  ])('exits while the thread, which %s, is idle', (_, body) => {
    expect(printedBy(body)).toBe('done');
  });

  test('outlives terminate() when a reply arrives during it', () => {
    const body = `const flag = new Int32Array(new SharedArrayBuffer(4));
      worker.request(['answerThenRaise', flag]).catch(() => undefined);
      Atomics.wait(flag, 0, 0);
      await worker.terminate();
      console.log('done');`;
    expect(printedBy(body)).toBe('done');
  });
});
