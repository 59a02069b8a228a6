// The caller's end of streams. The reader pulls: each stream has at most one step in the thread's line, so a slow
// reader holds back only its own generator, and streams take turns with each other and with batches.
import { markHandled } from '../../common/promises';
import { onAbort } from './abort';
import { CallTimer, outcomeOf } from './diagnostics';
import { closedError, PredictorError } from './errors';
import type { Host } from './host';
import type { Request } from './protocol';
import type { ModelThread } from './thread';
import { localize } from './wire';

const CALL = 'Predictor.stream';

type Step = IteratorResult<unknown>;

/** A generator in the model's thread. */
class Session {
  #outcome: { reason: unknown } | undefined;
  #interrupt: ((reason: unknown) => void) | undefined;
  readonly #unlisten: (() => void) | undefined;

  constructor(
    private readonly id: number,
    private readonly thread: Promise<ModelThread>,
    private readonly open: Set<Session>,
    signal: AbortSignal | undefined,
  ) {
    open.add(this);
    this.#unlisten = signal && onAbort(signal, (reason) => this.end(reason));
  }

  /** The next item. The first request is the one that opens the generator. */
  step(request: Request = { kind: 'next', stream: this.id }): Promise<Step> {
    return new Promise((resolve, reject) => {
      this.#interrupt = reject;
      this.#send<Step>(request).then(resolve, reject);
    });
  }

  throwIfEnded(): void {
    if (this.#outcome) throw this.#outcome.reason;
  }

  /** Gives up the stream's place and closes the generator. A reader that goes on gets `reason`. */
  end(reason?: unknown): void {
    if (this.#outcome) return;
    this.#outcome = { reason };
    this.open.delete(this);
    this.#unlisten?.();
    this.#interrupt?.(reason);
    void markHandled(this.#send({ kind: 'end', stream: this.id }));
  }

  #send<Answer>(request: Request): Promise<Answer> {
    return this.thread.then((thread) => thread.ask<Answer>(CALL, request));
  }
}

/** Ends the streams that their readers dropped half-way without closing them. */
const abandoned = new FinalizationRegistry<{ session?: Session }>(({ session }) => session?.end());

/** The open streams of one Predictor. */
export class Streams {
  readonly #open = new Set<Session>();
  #nextId = 0;
  #isClosed = false;

  constructor(
    private readonly host: Host,
    private readonly limit: number,
    private readonly name: string,
  ) {}

  get size(): number {
    return this.#open.size;
  }

  /** A stream of what the generator `method` yields for the packed `args`. It takes its place at the first read. */
  add(
    method: string,
    args: unknown[],
    seed: number | null,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<unknown, void> {
    const holder = {};
    const items = this.#read(holder, { kind: 'open', stream: this.#nextId++, method, args, seed }, signal);
    const stream = this.#timed(method, items);
    abandoned.register(stream, holder);
    return stream;
  }

  /** Ends every stream with an error, and refuses new ones. */
  close(): void {
    this.#isClosed = true;
    for (const session of this.#open) session.end(closedError(CALL));
  }

  async *#timed(method: string, items: AsyncGenerator<unknown, void>): AsyncGenerator<unknown, void> {
    const timer = new CallTimer(this.name, 'stream', method);
    let outcome: ReturnType<typeof outcomeOf> = 'ok';
    try {
      yield* items;
    } catch (reason) {
      outcome = outcomeOf(reason);
      throw reason;
    } finally {
      timer.end(outcome);
    }
  }

  async *#read(
    holder: { session?: Session },
    opening: Request & { kind: 'open' },
    signal: AbortSignal | undefined,
  ): AsyncGenerator<unknown, void> {
    signal?.throwIfAborted();
    if (this.#isClosed) throw closedError(CALL);
    if (this.#open.size >= this.limit) {
      const message = `${CALL}: ${this.limit} streams are open already. Try again later, or raise maxStreams.`;
      throw new PredictorError('busy', message);
    }
    const session = (holder.session = new Session(
      opening.stream,
      this.host.thread(CALL),
      this.#open,
      signal,
    ));
    try {
      for (let step = await session.step(opening); !step.done;) {
        session.throwIfEnded();
        // The model works on the next item while the reader deals with this one.
        const ahead = markHandled(session.step());
        yield localize(step.value);
        session.throwIfEnded();
        step = await ahead;
      }
    } finally {
      session.end();
    }
  }
}
