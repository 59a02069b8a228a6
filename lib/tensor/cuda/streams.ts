// Streams, whose work may overlap, and the events that order and time it.
import { bindArguments, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import type { Device } from '../dtype';
import { native, type Opaque } from '../native';
import { runSynchronously } from '../synchronous';
import { defineMethods, handleOf, type Tensor } from '../tensor';
import { addon, indexOf, requireGpu, type Gpu } from './addon';
import { device } from './devices';

/** What `new Stream` takes. */
export interface StreamOptions {
  device?: Gpu;
  /** Below zero for a high priority. */
  priority?: number;
}

/** A queue of work on one GPU. */
export class Stream {
  /** The GPU that it belongs to. */
  readonly device: Device;
  /** @internal */
  readonly native: Opaque<'stream'>;

  constructor(...args: Arguments<StreamOptions, ['device', 'priority']>) {
    const call = 'torch.cuda.Stream';
    const { device, priority } = bindArguments<StreamOptions>(call, args, { device: null, priority: 0 });
    const index = indexOf(call, device);
    this.device = `cuda:${index}`;
    this.native = addon().newStream(index, priority < 0);
  }

  /** Whether `other` is the same queue. */
  equals(other: Stream): boolean {
    const id = addon().streamId(checked('Stream.equals', other, Stream).native);
    return other.device === this.device && id === addon().streamId(this.native);
  }

  /** Whether all of its work is done. */
  query(): boolean {
    return addon().queryStream(this.native);
  }

  /** Blocks until all of its work is done. */
  synchronize(): void {
    addon().synchronizeStream(this.native);
  }

  /** Marks the present end of the queue with `event`, or with a new one. */
  recordEvent(event = new Event()): Event {
    checked('Stream.recordEvent', event, Event).record(this);
    return event;
  }

  /** Makes its later work wait for `event`. The caller does not wait. */
  waitEvent(event: Event): void {
    checked('Stream.waitEvent', event, Event).wait(this);
  }

  /** Makes its later work wait for all that `other` has been given so far. */
  waitStream(other: Stream): void {
    this.waitEvent(checked('Stream.waitStream', other, Stream).recordEvent());
  }
}

/** What `new Event` takes. */
export interface EventOptions {
  /** Whether `elapsedTime` can be asked of it. */
  enableTiming?: boolean;
}

/** A point in a stream. */
export class Event {
  readonly #native: Opaque<'event'>;

  constructor(...args: Arguments<EventOptions, ['enableTiming']>) {
    const call = 'torch.cuda.Event';
    const { enableTiming } = bindArguments<EventOptions>(call, args, { enableTiming: false });
    requireGpu(call);
    this.#native = addon().newEvent(enableTiming);
  }

  /** Marks the present end of `stream`. */
  record(stream = currentStream()): void {
    addon().recordEvent(this.#native, checked('Event.record', stream, Stream).native);
  }

  /** Makes the later work of `stream` wait for this event. The caller does not wait. */
  wait(stream = currentStream()): void {
    addon().waitEvent(this.#native, checked('Event.wait', stream, Stream).native);
  }

  /** Whether the work before it is done. */
  query(): boolean {
    return addon().queryEvent(this.#native);
  }

  /** Blocks until the work before it is done. */
  synchronize(): void {
    addon().synchronizeEvent(this.#native);
  }

  /** The milliseconds from this event to `end`. Both must have timing enabled, and have been reached. */
  elapsedTime(end: Event): number {
    return addon().elapsedTime(this.#native, checked('Event.elapsedTime', end, Event).#native);
  }
}

function checked<T>(call: string, value: T, kind: typeof Stream | typeof Event): T {
  if (value instanceof kind) return value;
  throw new TypeError(`${call}: expected a torch.cuda.${kind.name}, received ${describe(value)}.`);
}

/** A `Stream` for one that libtorch already has. The constructor would take another from the pool. */
function existing(getter: 'currentStream' | 'defaultStream', gpu: Gpu | undefined): Stream {
  const index = indexOf(`torch.cuda.${getter}`, gpu);
  const fields: Pick<Stream, 'device' | 'native'> = {
    device: `cuda:${index}`,
    native: addon()[getter](index),
  };
  return Object.assign(Object.create(Stream.prototype) as Stream, fields);
}

/** The stream that this thread's operators on `gpu` go to. */
export function currentStream(gpu?: Gpu): Stream {
  return existing('currentStream', gpu);
}

/** The stream that `gpu` starts with. */
export function defaultStream(gpu?: Gpu): Stream {
  return existing('defaultStream', gpu);
}

/** Runs `body` with `chosen` as the current stream and its GPU as the current one. `null` changes nothing. */
export function stream<T>(chosen: Stream | null, body: () => T): T {
  const call = 'torch.cuda.stream';
  if (chosen === null) return runSynchronously(call, body);
  return device(checked(call, chosen, Stream).device, () => {
    const previous = currentStream();
    addon().setStream(chosen.native);
    try {
      return runSynchronously(call, body);
    } finally {
      addon().setStream(previous.native);
    }
  });
}

declare module '../tensor' {
  interface Tensor {
    /** Keeps this tensor's memory, once freed, from being reused until the work then on `stream` is done. */
    recordStream(stream: Stream): void;
  }
}

defineMethods({
  recordStream(this: Tensor, stream: Stream): void {
    const call = 'Tensor.recordStream';
    native.recordStream(handleOf(call, this), checked(call, stream, Stream).native);
  },
});
