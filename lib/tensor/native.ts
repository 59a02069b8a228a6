// The core addon, typed. `native/core/convert.h` is the other side of the forms used here.
import { freemem } from 'node:os';
import { getHeapStatistics } from 'node:v8';
import { warn } from '../common/warn';
import { loadAddon } from '../runtime';
import { findCallSite } from './call-site';
import { OutOfMemoryError, TorchError } from './errors';
import { findCollector } from './memory/v8';

/**
 * Names a tensor in the addon's table. Whoever receives one must give it to a `Tensor`, which frees it. Making
 * another tensor may free those that cannot be reached, so read a handle only after the last one has been made.
 */
export type Handle = number;

/** Whether the tensor had 1 MiB of storage or more when `handle` was issued. */
export const isLarge = (handle: Handle): boolean => (handle & 1) === 1;

/** A number is a float, a bigint an integer, and a pair a complex number. */
export type NativeScalar = number | bigint | boolean | [real: number, imag: number];

/** A new axis, a boolean, an integer, an ellipsis, a slice, or a tensor. */
export type NativeIndex = null | boolean | number | bigint | '...' | (number | null)[] | [Handle];

/** A C++ object that JavaScript can only pass back. */
export interface Opaque<Kind extends string> {
  readonly opaque: Kind;
}

/** A parameter or result in an operator's schema. */
export interface SchemaEntry {
  name: string;
  /** As schemas write it, with `SymInt` read as `int`, and without a last `?` or a list's size. */
  type: string;
  optional: boolean;
  /** The 2 of `int[2]`, or 0. */
  size: number;
  keywordOnly: boolean;
  written: boolean;
  /** The default as text, if there is one. */
  default?: string;
}

/** One overload of an ATen operator. */
export interface NativeOverload {
  overload: string;
  parameters: SchemaEntry[];
  results: SchemaEntry[];
  /** Whether it may draw random numbers. */
  random: boolean;
  call(this: void, ...args: unknown[]): unknown;
  /** Calls Fulmen's own kernel alone, for its tests and benchmark. It gives `undefined` when the kernel declines. */
  callKernel?(this: void, ...args: unknown[]): unknown;
}

type Gradients = (Handle | null)[];

interface CoreAddon {
  readonly torchVersion: string;
  attach(host: object): void;

  operatorNames(): string[];
  overloads(name: string): NativeOverload[];

  /** Gives the dtype's code and the shape that the tensor had, as in `6[2, 3]`. */
  release(tensor: Handle): string;
  holdWeakly(tensor: Handle, owner: object): void;
  ownerOf(tensor: Handle): object | undefined;
  beforeBackward(): void;
  endStep(): void;
  collectGarbage(): void;
  /** Runs the calls that a compiled step has put off, because `caller` depends on them. */
  settle(caller: string): void;
  weakenCallbacks(): [owner: object, held: object][];
  /** The argument is there to keep the map alive until this call. */
  strengthenCallbacks(mirror: WeakMap<object, object>): void;
  emptyHostCache(): void;
  liveTensors(): number;

  shape(tensor: Handle): number[];
  strides(tensor: Handle): number[];
  size(tensor: Handle, dim: number): number;
  stride(tensor: Handle, dim: number): number;
  dim(tensor: Handle): number;
  numel(tensor: Handle): number;
  dtype(tensor: Handle): number;
  device(tensor: Handle): string;
  layout(tensor: Handle): number;
  storageOffset(tensor: Handle): number;
  isContiguous(tensor: Handle, memoryFormat: number): boolean;
  isLaidOutLike(tensor: Handle, other: Handle): boolean;
  storageId(tensor: Handle): number | bigint;
  storageBytes(tensor: Handle): Handle;

  /** Unlike an argument, an integer result is a bigint only when a number cannot hold it. */
  item(tensor: Handle): NativeScalar;
  fromBytes(dtype: number, shape: readonly number[], bytes: Uint8Array): Handle;
  /** The rows at some int32 indices, or `null` where `indexSelect` must do the work. */
  copyRows(tensor: Handle, indices: Uint8Array): Handle | null;
  writeBytes(tensor: Handle, bytes: Uint8Array): void;
  readBytes(tensor: Handle, dtype: number, bytes: Uint8Array): void;

  index(tensor: Handle, indices: NativeIndex[]): Handle;
  assign(tensor: Handle, indices: NativeIndex[], value: Handle): void;
  assignScalar(tensor: Handle, indices: NativeIndex[], value: NativeScalar): void;

  requiresGrad(tensor: Handle): boolean;
  setRequiresGrad(tensor: Handle, required: boolean): void;
  isLeaf(tensor: Handle): boolean;
  gradFnName(tensor: Handle): string | null;
  data(tensor: Handle): Handle;
  setData(tensor: Handle, data: Handle): void;
  markChanged(tensors: Handle[]): void;
  /** Gives the object that owns `known`, if that is alive and still the gradient. */
  grad(tensor: Handle, known: Handle): object | Handle | null;
  setGrad(tensor: Handle, gradient: Handle | null): void;
  addGradHook(tensor: Handle, hook: (gradient: Handle) => Handle | null): Opaque<'hook'>;
  removeGradHook(hook: Opaque<'hook'>): void;
  addAccumulateHook(leaf: Handle, hook: () => void): number;
  removeAccumulateHook(leaf: Handle, id: number): void;
  backward(
    outputs: Handle[],
    gradients: Gradients,
    retainGraph: boolean,
    createGraph: boolean,
    inputs: Handle[],
  ): void;
  plainBackward(output: Handle): void;
  gradients(
    outputs: Handle[],
    inputs: Handle[],
    gradients: Gradients,
    retainGraph: boolean,
    createGraph: boolean,
    allowUnused: boolean,
  ): Gradients;
  recordFunction(
    inputs: Handle[],
    outputs: Handle[],
    saved: Gradients,
    dirty: Handle[],
    nonDifferentiable: Handle[],
    materializeGrads: boolean,
    backward: (outputGradients: Gradients, saved: Gradients) => Gradients,
  ): Handle[];
  checkpoint<T>(inputs: Handle[], run: () => T, recompute: (inputs: Handle[]) => void): T;
  afterBackward(callback: () => void): void;
  isAnomalyEnabled(): boolean;
  isAnomalyCheckingNan(): boolean;
  setAnomaly(enabled: boolean, checkNan: boolean): void;

  isGradEnabled(): boolean;
  setGradEnabled(enabled: boolean): void;
  isInferenceMode(): boolean;
  withInferenceMode<T>(enabled: boolean, body: () => T): T;
  isAutocastEnabled(deviceType: string): boolean;
  autocastDtype(deviceType: string): number;
  setAutocast(deviceType: string, enabled: boolean, dtype: number): void;
  numThreads(): number;
  setNumThreads(count: number): void;

  cudnnEnabled: () => boolean;
  setCudnnEnabled: (on: boolean) => void;
  isDeterministic(): boolean;
  isDeterministicWarnOnly(): boolean;
  setDeterministic(enabled: boolean, warnOnly: boolean): void;
  cudnnBenchmark: () => boolean;
  setCudnnBenchmark: (on: boolean) => void;
  cudnnDeterministic: () => boolean;
  setCudnnDeterministic: (on: boolean) => void;
  cudnnAllowTf32: () => boolean;
  setCudnnAllowTf32: (on: boolean) => void;
  matmulAllowTf32: () => boolean;
  setMatmulAllowTf32: (on: boolean) => void;
  float32MatmulPrecision(): number;
  setFloat32MatmulPrecision(name: string): void;
  recordStream(tensor: Handle, stream: Opaque<'stream'>): void;

  cudaDeviceCount(): number;
  defaultGenerator(device: string): Opaque<'generator'>;
  newGenerator(device: string): Opaque<'generator'>;
  setSeed(generator: Opaque<'generator'>, seed: bigint): void;
  initialSeed(generator: Opaque<'generator'>): number | bigint;
  generatorState(generator: Opaque<'generator'>): Handle;
  setGeneratorState(generator: Opaque<'generator'>, state: Handle): void;
  swapGeneratorStates(first: Opaque<'generator'>, second: Opaque<'generator'>): void;
}

const errorClasses = { type: TypeError, range: RangeError, memory: OutOfMemoryError, other: TorchError };
const reported = new WeakSet<object>();

/** What the addon calls. It holds this weakly, and `native` below holds it for as long as the wrapper lives. */
export const host = {
  error(kind: keyof typeof errorClasses, message: string): Error {
    // libtorch's own allocator, which some kernels use, has no class of error of its own.
    if (message.includes("DefaultCPUAllocator: can't allocate memory")) kind = 'memory';
    // A missing kernel is reported with a page about every back end that has one.
    const error = new errorClasses[kind](
      message.replace(/ This could be because the operator doesn't.*/s, ''),
    );
    // eslint-disable-next-line @typescript-eslint/unbound-method -- names a frame, and is not called
    Error.captureStackTrace(error, host.error);
    reported.add(error);
    return error;
  },
  warn,
  stack: (): string => new Error().stack?.replace(/^(.*\n){2}/, '') ?? '',
  site: findCallSite,
  availableMemory: (): number => process.availableMemory?.() ?? freemem(),
  heapBytes: (): number => getHeapStatistics().used_heap_size,
  collectYoung: (): void => findCollector()?.({ type: 'minor' }),
  collectAll(): void {
    const mirror = mirrorGraphs();
    findCollector()?.();
    native.strengthenCallbacks(mirror);
  },
};

/** See `native/core/cycles.cpp`. It is a function of its own, so that no frame holds the pairs during the collection. */
const mirrorGraphs = (): WeakMap<object, object> => new WeakMap(native.weakenCallbacks());

/** Whether `error` came from libtorch or the addon, and not from a hook that they called. */
export function isNativeError(error: unknown): error is Error {
  return reported.has(error as object);
}

/** This evaluation of the wrapper's own instance of the addon. */
export const native: CoreAddon = Object.assign(loadAddon('core') as CoreAddon, { host });
native.attach(host);

/** The version of libtorch in use. */
export const version = native.torchVersion;
