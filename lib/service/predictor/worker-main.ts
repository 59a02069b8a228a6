// The entry file of a Predictor's thread. It answers requests in their order, and goes on doing so while a new
// version of the model loads.
import { workerData } from 'node:worker_threads';
import '../..';
import { serve, Transfer } from '../../process';
import { deserialize, serialize } from '../../serialization';
import { backendOf, collectGarbage, endStep, Generator, withGeneratorOf } from '../../tensor';
import { getNumThreads, setDefaultDtype, setNumThreads } from '../../tensor';
import { setThreadGenerator } from '../../tensor/random';
import type { ThreadSettings } from './options';
import type { Loaded, Request } from './protocol';
import { ServedModel } from './served-model';
import { buffersOf, discard, type Snapshot } from './snapshot';
import { readWeights, type Weights } from './weights';
import { toPlain } from './wire';

/** A stream keeps the version of the model that it began with. */
interface Stream {
  served: ServedModel;
  run<T>(body: () => T): T;
  items?: Iterator<unknown>;
}

const settings = workerData as ThreadSettings;
const streams = new Map<number, Stream>();
let current: ServedModel;

function setUp(): void {
  // The first use gives a thread the process's count, which would undo one that was set before it.
  getNumThreads();
  setNumThreads(settings.numThreads);
  setDefaultDtype(settings.defaultDtype);
  backendOf(settings.device).select(settings.device);
  // Drawing from the process's generator would disturb a seeded run on another thread.
  const generator = new Generator();
  generator.seed();
  setThreadGenerator(generator);
}

/** Weights have lived long enough to need a full collection. It runs once the current request holds nothing. */
function freeOldVersions(): void {
  setImmediate(collectGarbage);
}

/** Swaps a new version in, and returns what it read if the weights were a file. */
async function load(snapshot: Snapshot): Promise<Transfer | undefined> {
  let weights: Weights | undefined;
  let read: Uint8Array | undefined;
  if (typeof snapshot.weights === 'string') {
    weights = await readWeights(snapshot.weights);
    read = await serialize(weights);
  } else if (snapshot.weights) {
    weights = await deserialize<Weights>(snapshot.weights);
  }
  current = await ServedModel.build(snapshot, weights, settings);
  return read && new Transfer(read, { weights: read, differing: current.differingHparams } satisfies Loaded);
}

function open({ stream: id, method, args, seed }: Request & { kind: 'open' }): IteratorResult<unknown> {
  const source = seed === null ? undefined : { generator: new Generator(settings.device).manualSeed(seed) };
  const run: Stream['run'] = (body) => (source ? withGeneratorOf(source, body) : body());
  const stream: Stream = { served: current, run };
  streams.set(id, stream);
  stream.items = run(() => stream.served.open(method, args));
  return next(id);
}

function next(id: number): IteratorResult<unknown> {
  const stream = streams.get(id)!;
  endStep();
  const step = stream.run(() => stream.served.inModes(() => stream.items!.next()));
  return step.done ? { done: true, value: undefined } : { value: toPlain(step.value, 'the item') };
}

function end(id: number): void {
  const stream = streams.get(id);
  if (!stream) return;
  streams.delete(id);
  try {
    stream.run(() => stream.served.inModes(() => stream.items?.return?.()));
  } finally {
    if (stream.served !== current) freeOldVersions();
  }
}

function answer(request: Request): unknown {
  switch (request.kind) {
    case 'load':
      return load(request.snapshot).finally(() => {
        discard(buffersOf(request.snapshot));
        freeOldVersions();
      });
    case 'samples':
      return current.predictSamples(request.method, request.samples);
    case 'batch':
      return current.predictBatch(request.method, request.batch, request.size);
    case 'open':
      return open(request);
    case 'next':
      return next(request.stream);
    case 'end':
      return end(request.stream);
    case 'close':
      return [...streams.keys()].forEach(end);
  }
}

setUp();
serve(answer);
