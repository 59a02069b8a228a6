// The entry file of a loader's worker thread. It holds a copy of the dataset and answers one request at a time.
import { parentPort } from 'node:worker_threads';
import { messageOf } from '../common/errors';
import { deserialize, serialize } from '../serialization';
import { Scope, setDefaultDtype } from '../tensor';
import './index';
import { fetcherOf } from './index-reader';
import type { Collation } from './reader';
import { StreamReader } from './stream-reader';
import type { Reply, Request, StreamReply } from './workers';

let dataset: unknown;
let collation: Collation;
let stream: StreamReader | undefined;

/** Serializes what `make` returns, and frees the tensors that it made. */
async function pack(make: () => unknown): Promise<Uint8Array> {
  const scope = new Scope();
  try {
    return await serialize(scope.run(make), { call: 'DataLoader', name: 'batch' });
  } finally {
    scope.close();
  }
}

async function answer(request: Request): Promise<Uint8Array | void> {
  switch (request.kind) {
    case 'start': {
      setDefaultDtype(request.defaultDtype);
      const setup = await deserialize<{ dataset: unknown; collation: Collation; raw: boolean }>(
        request.bytes,
      );
      dataset = setup.dataset;
      // A collateFn stays on the loader's thread, so for one the samples go back as they are.
      collation = { ...setup.collation, collateFn: setup.raw ? (samples) => samples : null };
      return;
    }
    case 'fetch':
      return pack(await fetcherOf(dataset, collation)(request.order));
    case 'open':
      stream = new StreamReader(dataset, collation, request.context, await deserialize(request.position));
      return;
    case 'read': {
      const read = await stream!.read();
      const position = read.stream!.lanes[0];
      return pack((): StreamReply => ({
        data: read.batch?.collate(),
        size: read.batch?.size ?? 0,
        position,
      }));
    }
    case 'close':
      return stream?.close();
  }
}

async function reply(id: number, request: Request): Promise<void> {
  try {
    const bytes = (await answer(request)) ?? null;
    parentPort!.postMessage({ id, bytes } satisfies Reply, bytes ? [bytes.buffer as ArrayBuffer] : []);
  } catch (error) {
    const { cause, stack } = Object(error) as Error;
    const failure = { message: messageOf(error), stack: (cause as Error | undefined)?.stack ?? stack };
    parentPort!.postMessage({ id, bytes: null, failure } satisfies Reply);
  }
}

let queue = Promise.resolve();
parentPort!.on('message', ({ id, request }: { id: number; request: Request }) => {
  // Closing must not wait behind reads of a stream that has stalled.
  if (request.kind === 'close') void reply(id, request);
  else queue = queue.then(() => reply(id, request));
});
