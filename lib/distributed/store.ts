// Key-value stores, through which ranks find each other. They have no authentication.
import { types } from 'node:util';
import { bindArguments, required, type Arguments } from '../common/arguments';
import { describe } from '../common/values';
import { TorchError } from '../tensor';
import type { Opaque } from '../tensor/native';
import { native } from './native';
import { checkTimeout, inBackground, until } from './waiting';

const STORE_TIMEOUT = 5 * 60_000;

function bytesOf(call: string, value: unknown): Uint8Array {
  if (typeof value === 'string') return Buffer.from(value);
  if (types.isUint8Array(value)) return value;
  throw new TypeError(`${call}: a value is a string or a Uint8Array, received ${describe(value)}.`);
}

/** Keys and values that all ranks share. Timeouts are in milliseconds. */
export class Store {
  /** @internal */
  constructor(/** @internal */ readonly native: Opaque<'store'>) {}

  /** How long `get` and `wait` wait. */
  get timeout(): number {
    return native.storeTimeout(this.native);
  }

  /** Changes `timeout`. */
  setTimeout(timeout: number): void {
    native.setStoreTimeout(this.native, checkTimeout('Store.setTimeout', timeout));
  }

  /** Gives `key` a value, replacing any that it had. */
  set(key: string, value: string | Uint8Array): void {
    native.storeSet(this.native, key, bytesOf('Store.set', value));
  }

  /** The value of `key`. Blocks until it has one. */
  get(key: string): Buffer {
    return native.storeGet(this.native, key);
  }

  /** {@link get} without blocking the event loop. */
  async getAsync(key: string, signal?: AbortSignal): Promise<Buffer> {
    await this.waitAsync([key], undefined, signal);
    return this.get(key);
  }

  /** Adds to the counter `key`, which starts at 0, and gives its new value. */
  add(key: string, amount: number): number {
    return Number(native.storeAdd(this.native, key, amount));
  }

  /** Sets `key` if it holds `expected`, or is absent and `expected` is empty. Gives what it then holds. */
  compareSet(key: string, expected: string | Uint8Array, desired: string | Uint8Array): Buffer {
    const call = 'Store.compareSet';
    return native.storeCompareSet(this.native, key, bytesOf(call, expected), bytesOf(call, desired));
  }

  /** Whether all of `keys` have values. */
  check(keys: readonly string[]): boolean {
    return native.storeCheck(this.native, keys);
  }

  /** Blocks until all of `keys` have values. */
  wait(keys: readonly string[], timeout = this.timeout): void {
    native.storeWait(this.native, keys, checkTimeout('Store.wait', timeout));
  }

  /** {@link wait} without blocking the event loop. */
  async waitAsync(keys: readonly string[], timeout = this.timeout, signal?: AbortSignal): Promise<void> {
    if (await until(() => this.check(keys), checkTimeout('Store.waitAsync', timeout), signal)) return;
    const missing = keys.filter((key) => !this.check([key]));
    throw new TorchError(`Store: timed out after ${timeout} ms, waiting for ${describe(missing)}.`);
  }

  /** Removes `key`, and gives whether it was there. */
  deleteKey(key: string): boolean {
    return native.storeDelete(this.native, key);
  }

  /** The number of keys, including those that libtorch keeps there. */
  numKeys(): number {
    return native.storeSize(this.native);
  }

  /** Lets go of the store. Its sockets close once no prefix store or process group uses it either. */
  close(): void {
    native.closeStore(this.native);
  }
}

/** Arguments of {@link TCPStore}. */
export interface TCPStoreOptions {
  hostName: string;
  /** For the master, 0 takes any free port. */
  port: number;
  /** Accepted as in PyTorch. The master never waits for its clients. */
  worldSize?: number | null;
  /** Whether this process holds the data. */
  isMaster?: boolean;
  /** Default: five minutes. */
  timeout?: number;
  /** Makes the master listen on every interface, and not only on `hostName`. */
  listenEverywhere?: boolean;
}

/** A store that one process serves. A client's constructor blocks until the master is there. */
export class TCPStore extends Store {
  /** The master's host. */
  readonly host: string;

  constructor(...args: Arguments<TCPStoreOptions, ['hostName', 'port', 'worldSize', 'isMaster', 'timeout']>) {
    const { hostName, port, isMaster, listenEverywhere, timeout } = bindArguments<TCPStoreOptions>(
      'new TCPStore',
      args,
      {
        hostName: required,
        port: required,
        worldSize: null,
        isMaster: false,
        timeout: STORE_TIMEOUT,
        listenEverywhere: false,
      },
    );
    const limit = checkTimeout('new TCPStore', timeout);
    super(
      isMaster
        ? native.serveStore(hostName, port, listenEverywhere, limit)
        : native.connectStore(hostName, port, limit),
    );
    this.host = hostName;
  }

  /** Connects to a master without blocking the event loop. */
  static async connect(
    hostName: string,
    port: number,
    timeout = STORE_TIMEOUT,
    signal?: AbortSignal,
  ): Promise<Store> {
    const limit = checkTimeout('TCPStore.connect', timeout);
    return new Store(
      await inBackground((done) => native.connectStoreAsync(hostName, port, limit, done), signal),
    );
  }

  /** The master's port. */
  get port(): number {
    return native.storePort(this.native);
  }
}

/** A store in a file that all ranks can lock. The last of `worldSize` users removes it. */
export class FileStore extends Store {
  constructor(fileName: string, worldSize = -1) {
    super(native.fileStore(fileName, worldSize));
  }
}

/** A store within one process. */
export class HashStore extends Store {
  constructor() {
    super(native.hashStore());
  }
}

/** The keys of `store` that start with `prefix` and a slash. */
export class PrefixStore extends Store {
  constructor(prefix: string, store: Store) {
    if (!(store instanceof Store))
      throw new TypeError(`new PrefixStore: expected a store, received ${describe(store)}.`);
    super(native.prefixStore(prefix, store.native));
  }
}
