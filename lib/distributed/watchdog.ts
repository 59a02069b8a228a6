// The native thread through which every rank hears of a failure, even while its JavaScript is busy.
import { randomInt } from 'node:crypto';
import type { Opaque } from '../tensor/native';
import { native } from './native';
import type { Store } from './store';

const KEY = 'watchdog';
const MAX_TOKEN = 2 ** 48 - 1;

/** How long a rank has to end its run by itself once another has failed, in milliseconds. */
const GRACE = 5000;
const WATCH_INTERVAL = 50;

/** Another rank of the job has failed. The message has that rank's error and stack, where there is one. */
export class RankError extends Error {
  override name = 'RankError';

  constructor(
    /** The rank at fault. */
    readonly rank: number,
    /** What happened to it, as the rest of a sentence that starts with the rank. */
    readonly account: string,
    options?: ErrorOptions,
  ) {
    super(`The job ended because rank ${rank} ${account}`, options);
  }
}

/** What a watchdog needs to know. */
export interface WatchdogSettings {
  rank: number;
  /** This machine's address. */
  address: string;
  /** How long a rank may show no sign of life, in milliseconds. */
  timeout: number;
  /** The ids of the ranks that this process started. They are killed if they outlast the grace. */
  children: readonly number[];
  /** Whether this process belongs to a caller, and so must never be ended. */
  spared: boolean;
}

/** One rank's watchdog. After another rank's failure, it ends a process that has not closed it within seconds. */
export class Watchdog {
  #native: Opaque<'watchdog'> | undefined;

  private constructor(
    host: string,
    port: number,
    token: number,
    { rank, timeout, children, spared }: WatchdogSettings,
  ) {
    this.#native = native.startWatchdog(host, port, rank, token, timeout, GRACE, children, spared);
  }

  /** Starts this rank's watchdog. That of rank 0 leaves its address in `store` for the others. */
  static async start(store: Store, settings: WatchdogSettings, signal?: AbortSignal): Promise<Watchdog> {
    if (settings.rank > 0) {
      const [host, port, token] = String(await store.getAsync(KEY, signal)).split(' ');
      return new Watchdog(host, Number(port), Number(token), settings);
    }
    const token = randomInt(MAX_TOKEN);
    const watchdog = new Watchdog(settings.address, 0, token, settings);
    store.set(KEY, `${settings.address} ${native.watchdogPort(watchdog.#native!)} ${token}`);
    return watchdog;
  }

  /** Has an NCCL group's failure told to all ranks, and its kernels ended once any rank has failed. */
  supervise(group: Opaque<'group'>): void {
    if (this.#native) native.watchdogSupervise(this.#native, group);
  }

  /** Awaits `wait`, whose signal aborts once a rank has failed. */
  async unlessFailed<T>(wait: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const abandon = new AbortController();
    const watch = setInterval(() => {
      const failure = this.failure();
      if (failure) abandon.abort(failure);
    }, WATCH_INTERVAL);
    return wait(abandon.signal).finally(() => clearInterval(watch));
  }

  /** Counts a point that every rank passes, and throws if one has failed. */
  advance(): void {
    if (this.#native && !native.watchdogAdvance(this.#native)) throw this.failure()!;
  }

  /** The job's first failure. If none is known yet, blocks for up to `patience` milliseconds for word of one. */
  failure(patience = 0, options?: ErrorOptions): RankError | undefined {
    const failure = this.#native && native.watchdogFailure(this.#native, patience);
    return failure ? new RankError(failure.rank, failure.text, options) : undefined;
  }

  /** The rank that has fallen silent or behind, if one stands out. */
  laggard(): number | undefined {
    const rank = this.#native ? native.watchdogLaggard(this.#native) : -1;
    return rank < 0 ? undefined : rank;
  }

  /** Tells all ranks of a failure, unless one came before. */
  report({ rank, account }: Pick<RankError, 'rank' | 'account'>): void {
    if (this.#native) native.watchdogReport(this.#native, rank, account);
  }

  /** Says goodbye, so that the others do not take this rank's end for a failure. */
  close(): void {
    if (this.#native) native.closeWatchdog(this.#native);
    this.#native = undefined;
  }
}
