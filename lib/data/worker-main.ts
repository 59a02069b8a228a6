// The entry file of a loader's worker thread. It holds a copy of the dataset and answers one request at a time.
import { serve, Transfer } from '../process';
import { deserialize, serialize } from '../serialization';
import { endStep, setDefaultDtype } from '../tensor';
import { randomContext } from '../tensor/random-stream';
import './index';
import { fetcherOf } from './index-reader';
import type { Collation } from './reader';
import { StreamReader } from './stream-reader';
import type { WorkerRequest, StreamReply } from './workers';

let dataset: unknown;
let collation: Collation;
let stream: StreamReader | undefined;

async function pack(reply: unknown): Promise<Transfer> {
  return new Transfer(await serialize(reply, { call: 'DataLoader', name: 'batch' }));
}

async function answer(request: WorkerRequest): Promise<Transfer | void> {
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
      return pack((await fetcherOf(dataset, collation)(request.batch))());
    case 'open':
      stream = new StreamReader(dataset, collation, request.context, await deserialize(request.position));
      return;
    case 'read': {
      const read = await stream!.read();
      const position = read.stream!.lanes[0];
      return pack({
        data: read.batch?.collate(),
        size: read.batch?.size ?? 0,
        position,
      } satisfies StreamReply);
    }
    case 'close':
      return stream?.close(request.patience);
  }
}

// A sample keeps its generator across its awaits, as on the loader's own thread.
randomContext.track();

let queue = Promise.resolve();
serve<WorkerRequest>((request) => {
  // Closing must not wait behind reads of a stream that has stalled.
  if (request.kind === 'close') return answer(request);
  const reply = queue.then(() => answer(request));
  queue = reply.then(endStep, endStep);
  return reply;
});
