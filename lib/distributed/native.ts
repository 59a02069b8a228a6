// The part of the core addon that `native/distributed` supplies, typed.
import { native as core, type Handle, type Opaque } from '../tensor/native';

/** What a task on a thread of its own calls when it ends. */
export type Done<T> = (error: Error | null, result: T) => void;

type Store = Opaque<'store'>;
type Group = Opaque<'group'>;
type Operation = Opaque<'operation'>;
type Reducer = Opaque<'reducer'>;
type Watchdog = Opaque<'watchdog'>;
type Beacon = Opaque<'beacon'>;
type Integer = number | bigint;

interface DistributedAddon {
  serveStore(host: string, port: number, everywhere: boolean, timeout: number): Store;
  connectStore(host: string, port: number, timeout: number): Store;
  connectStoreAsync(host: string, port: number, timeout: number, done: Done<Store>): void;
  fileStore(path: string, users: number): Store;
  hashStore(): Store;
  prefixStore(prefix: string, store: Store): Store;
  closeStore(store: Store): void;
  storePort(store: Store): number;
  storeTimeout(store: Store): number;
  setStoreTimeout(store: Store, timeout: number): void;
  storeSet(store: Store, key: string, value: Uint8Array): void;
  storeGet(store: Store, key: string): Buffer;
  storeCompareSet(store: Store, key: string, expected: Uint8Array, desired: Uint8Array): Buffer;
  storeAdd(store: Store, key: string, amount: Integer): Integer;
  storeCheck(store: Store, keys: readonly string[]): boolean;
  storeWait(store: Store, keys: readonly string[], timeout: number): void;
  storeDelete(store: Store, key: string): boolean;
  storeSize(store: Store): number;

  glooGroup(
    store: Store,
    rank: number,
    size: number,
    timeout: number,
    interfaces: string[],
    address: string,
    done: Done<Group>,
  ): void;
  closeGroup(group: Group, abort: boolean, done: Done<void>): void;
  abortGroup(group: Group): void;
  groupFailure(group: Group): string | null;
  connectOnGpu(group: Group, gpu: number, done: Done<unknown>): void;

  isFinished(operation: Operation): boolean;
  wait(operation: Operation): number;
  waitAsync(operation: Operation, done: Done<number>): void;
  barrier(group: Group): Operation;
  broadcast(group: Group, tensor: Handle, root: number): Operation;
  allReduce(group: Group, tensor: Handle, op: number): Operation;
  reduce(group: Group, tensor: Handle, root: number, op: number): Operation;
  allGather(group: Group, outputs: Handle[], input: Handle): Operation;
  allGatherIntoTensor(group: Group, output: Handle, input: Handle): Operation;
  reduceScatterTensor(group: Group, output: Handle, input: Handle, op: number): Operation;
  gather(group: Group, outputs: Handle[], input: Handle, root: number): Operation;
  scatter(group: Group, output: Handle, inputs: Handle[], root: number): Operation;
  allToAll(group: Group, outputs: Handle[], inputs: Handle[]): Operation;
  allToAllSingle(
    group: Group,
    output: Handle,
    input: Handle,
    outputSizes: readonly number[],
    inputSizes: readonly number[],
  ): Operation;
  send(group: Group, tensor: Handle, peer: number, tag: number): Operation;
  receive(group: Group, tensor: Handle, peer: number | null, tag: number): Operation;
  broadcastCoalesced(group: Group, tensors: Handle[], root: number): void;

  newReducer(
    group: Group,
    parameters: Handle[],
    sparse: boolean[],
    bucketBytes: number,
    findUnused: boolean,
    gradientAsBucketView: boolean,
  ): Reducer;
  prepareReducer(reducer: Reducer, outputs: Handle[]): void;
  unreachedParameters(reducer: Reducer, output: Handle): number[];
  isReductionUnfinished(reducer: Reducer): boolean;
  closeReducer(reducer: Reducer): void;

  startWatchdog(
    host: string,
    port: number,
    rank: number,
    token: number,
    timeout: number,
    grace: number,
    children: readonly number[],
    spared: boolean,
  ): Watchdog;
  watchdogPort(watchdog: Watchdog): number;
  watchdogSupervise(watchdog: Watchdog, group: Group): void;
  watchdogAdvance(watchdog: Watchdog): boolean;
  watchdogReport(watchdog: Watchdog, rank: number, text: string): void;
  watchdogFailure(watchdog: Watchdog, patience: number): { rank: number; text: string } | null;
  watchdogLaggard(watchdog: Watchdog): number;
  closeWatchdog(watchdog: Watchdog): void;

  startBeacon(store: Store, key: string): Beacon;
  setBeacon(beacon: Beacon, value: number): void;
  closeBeacon(beacon: Beacon): void;
}

/** The core addon. Timeouts are in milliseconds. */
export const native = core as unknown as DistributedAddon;
