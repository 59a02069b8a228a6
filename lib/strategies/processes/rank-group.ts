// The processes of a job once they have joined: how they agree on things, and how they end.
import { inspect } from 'node:util';
import { messageOf, MisconfigurationError } from '../../common/errors';
import {
  exchangeObjects,
  OptionalGather,
  RankError,
  type ProcessGroup,
  type Watchdog,
  type Work,
  type World,
} from '../../distributed';
import { empty, fromBytes, scope, Scope, TorchError, type Tensor } from '../../tensor';
import type { Children } from './children';

/** What each rank says at a meeting: one number, and the name of the point that it has reached. */
const VALUE_BYTES = 8;
const MESSAGE_BYTES = 64;

/** How long a lost connection waits for the watchdog to say whose fault it is, in milliseconds. */
const BLAME_PATIENCE = 2000;
/** How long the children have to end by themselves, after a failure and after a success. */
const EXIT_PATIENCE = { failed: 3000, finished: 30_000 };

const LOST_CONNECTION =
  /gloo\/transport|nccl|connection (was likely )?(closed|reset)|broken pipe|timed out waiting/i;
const TIMED_OUT = /timed out|timeout/i;

/** What happened to a rank that threw `error`, as the rest of a sentence that starts with the rank. */
function accountOfError(error: unknown): string {
  return `threw an error:\n${inspect(error)}`;
}

/** What a {@link RankGroup} consists of. */
export interface RankGroupParts {
  world: World;
  /** A Gloo group of its own, so that meetings never wait for a GPU or get between two gradient buckets. */
  control: ProcessGroup;
  watchdog?: Watchdog;
  children?: Children;
  /** Whether every rank runs the user's script. Such a group lasts as long as the processes, and any other for one run. */
  outlivesRun: boolean;
}

/** The ranks of one job, and the collectives that they use to agree. */
export class RankGroup {
  /** Whether some rank has failed. Nothing can be communicated any more. */
  hasFailed = false;
  /** Undoes what joining changed in this process. */
  onLeave: (() => void) | undefined;
  /** For calls that some ranks may leave out, such as a metric's `compute`. */
  readonly optionalGather: OptionalGather;
  readonly #parts: RankGroupParts;
  /** How many runs the group has ended. */
  #runs = 0;

  constructor(parts: RankGroupParts) {
    this.#parts = parts;
    this.optionalGather = new OptionalGather(parts.world, () => this.throwIfFailed());
    if (parts.outlivesRun) this.#endWithProcess();
  }

  /** The group of all ranks that carries tensors, and the maker of further groups. */
  get world(): World {
    return this.#parts.world;
  }

  /** The number of ranks. */
  get size(): number {
    return this.world.group.size();
  }

  /** See {@link RankGroupParts}. */
  get outlivesRun(): boolean {
    return this.#parts.outlivesRun;
  }

  /**
   * Blocks until every rank is here, and gives each one's `value`. Ranks that name different points get an
   * error that says so, where a bare collective would hang or mix their data up.
   */
  meet(point: string, value = 0): number[] {
    if (this.size === 1) return [value];
    const buffers = new Scope();
    try {
      const { work, heard } = buffers.run(() => this.#startMeeting(point, value));
      work.wait();
      return readMeeting(heard);
    } catch (error) {
      throw this.#blame(error) ?? error;
    } finally {
      buffers.close();
    }
  }

  /** {@link meet} without blocking the event loop. */
  async meetAsync(point: string, value = 0): Promise<number[]> {
    const buffers = new Scope();
    try {
      const { work, heard } = buffers.run(() => this.#startMeeting(point, value));
      await work;
      return readMeeting(heard);
    } catch (error) {
      throw this.#blame(error) ?? error;
    } finally {
      buffers.close();
    }
  }

  /** Every rank's value, in order. */
  exchange(point: string, value: unknown): Promise<unknown[]> {
    return exchangeObjects(point, this.#parts.control, value, (size) => this.meetAsync(point, size));
  }

  /** For each flag, whether any rank has set it. All ranks must have as many. */
  any(flags: readonly boolean[]): boolean[] {
    return scope(() => {
      const votes = fromBytes(Uint8Array.from(flags, Number), 'uint8', [flags.length]);
      this.#parts.control.allReduce(votes, 'max').wait();
      return Array.from(votes.toBytes(), Boolean);
    });
  }

  /** Lets the others know, with no collective, that this rank was asked to stop the run. */
  announceStop(): void {
    this.world.group.settings.store.set(`stop/${this.#runs}`, '');
  }

  /** Whether some rank has called {@link announceStop} in this run. It throws if one is known to have failed. */
  isStopAnnounced(): boolean {
    this.throwIfFailed();
    return this.world.group.settings.store.check([`stop/${this.#runs}`]);
  }

  /** Throws if another rank is known to have failed. It communicates nothing. */
  throwIfFailed(): void {
    const failure = this.#parts.watchdog?.failure();
    if (failure) throw failure;
  }

  /** Waits until every rank's GPU has done its work, and throws if any of it failed. */
  async synchronize(): Promise<void> {
    if (this.world.synchronize() && !this.hasFailed) await this.meetAsync('a wait for the GPUs');
  }

  /** Tells the others that this rank cannot go on. Gives the error to show: another rank's, if that is the cause. */
  fail(error: unknown): unknown {
    if (this.hasFailed) return error;
    this.hasFailed = true;
    const { world, watchdog } = this.#parts;
    const blamed = error instanceof RankError ? error : this.#blame(error);
    watchdog?.report(blamed ?? { rank: world.group.rank(), account: accountOfError(error) });
    world.abort();
    if (this.outlivesRun) process.exitCode ||= 1;
    return blamed ?? error;
  }

  /** Ends a run. A group that failed or was spawned for this run closes, and leaves no child behind. */
  async endRun(): Promise<void> {
    const { world, watchdog, children } = this.#parts;
    this.#runs++;
    try {
      if (!this.hasFailed) await this.meetAsync('the end of the run');
    } catch (error) {
      throw this.fail(error);
    } finally {
      if (this.hasFailed || !this.outlivesRun) {
        watchdog?.close();
        this.onLeave?.();
        if (!this.hasFailed) await world.close();
        await children?.finish(this.hasFailed ? EXIT_PATIENCE.failed : EXIT_PATIENCE.finished);
      }
    }
  }

  #startMeeting(point: string, value: number): { work: Work; heard: Tensor } {
    const { control, watchdog } = this.#parts;
    watchdog?.advance();
    const message = Buffer.alloc(MESSAGE_BYTES);
    message.writeDoubleLE(value);
    message.write(point, VALUE_BYTES);
    const heard = empty([control.size() * MESSAGE_BYTES], { dtype: 'uint8' });
    return { work: control.allGatherIntoTensor(heard, fromBytes(message, 'uint8', [MESSAGE_BYTES])), heard };
  }

  #blame(cause: unknown): RankError | undefined {
    const { watchdog, world } = this.#parts;
    if (!watchdog || !(cause instanceof TorchError) || !LOST_CONNECTION.test(messageOf(cause)))
      return undefined;
    const timedOut = TIMED_OUT.test(cause.message);
    const known = watchdog.failure(timedOut ? 0 : BLAME_PATIENCE, { cause });
    const laggard = watchdog.laggard();
    if (known || laggard === undefined) return known;
    const account = timedOut
      ? `kept the others waiting for more than the timeout of ${world.group.settings.timeout} ms.`
      : 'left while the others still needed it. All ranks must make the same collective calls, and a sharded model ' +
        'needs them all. With a Fabric, end the script with `await fabric.teardown()` on every rank.';
    return new RankError(laggard, account, { cause });
  }

  #endWithProcess(): void {
    const { world, watchdog, children } = this.#parts;
    void children?.ended.then((failure) => failure && (process.exitCode ||= 1));
    process.once('exit', (code) => {
      if (code !== 0) {
        watchdog?.report({ rank: world.group.rank(), account: `exited with code ${code}.` });
        children?.kill();
      }
      world.closeAtExit(code === 0);
      watchdog?.close();
    });
  }
}

function readMeeting(heard: Tensor): number[] {
  const bytes = Buffer.from(heard.toBytes());
  const pointOf = (rank: number): Buffer =>
    bytes.subarray(rank * MESSAGE_BYTES + VALUE_BYTES, (rank + 1) * MESSAGE_BYTES);
  return Array.from({ length: bytes.length / MESSAGE_BYTES }, (_, rank) => {
    if (pointOf(rank).equals(pointOf(0))) return bytes.readDoubleLE(rank * MESSAGE_BYTES);
    const [first, other] = [0, rank].map((which) => pointOf(which).toString().replaceAll('\0', ''));
    throw new MisconfigurationError(
      `The ranks are out of step: rank 0 is at ${first}, but rank ${rank} is at ${other}. All ranks must make the ` +
        'same collective calls, saveCheckpoint among them, in the same order. They may get different numbers of ' +
        'batches to evaluate, so gather in an epoch-end hook and not in a step.',
    );
  });
}
