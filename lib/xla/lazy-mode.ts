// The part of the core addon that `native/capture/lazy_mode.cpp` supplies, typed.
import { getFloat32MatmulPrecision } from '../tensor';
import { native as core, type Handle, type Opaque } from '../tensor/native';
import type { NumberSource, Program } from './lowering';

/** While it is open, tensors of this thread may have their elements on the devices. */
export type LazyMode = Opaque<'lazy mode'>;

type TraceHandle = Opaque<'trace'>;

/** A tensor's `storageId`. */
export type StorageId = number;

/**
 * Hears of a step's call whose operator and shapes are new, and gives its description. It throws to refuse it, as it
 * must if there is an `obstacle`. In a backward pass, `forward` describes the call that is being differentiated.
 */
export type OperationHandler = (op: string, obstacle: string, forward: string) => string;

/** Hears that the host is about to use a storage, and gives its elements if the devices have newer ones. */
export type AccessHandler = (storage: StorageId, writes: boolean) => Uint8Array | undefined;

interface LazyAddon {
  openLazyMode(onNewOperation: OperationHandler, onHostAccess: AccessHandler): LazyMode;
  /** Brings every tensor back. */
  closeLazyMode(mode: LazyMode): void;
  /** Whether operators on lazy tensors join the trace, or else run on the host. */
  setRecording(mode: LazyMode, isRecording: boolean): void;
  makeLazy(mode: LazyMode, tensor: Handle): void;
  bringBack(tensor: Handle): void;
  hostCopy(mode: LazyMode, storage: StorageId): Uint8Array;
  /** The lazy storages that have been freed since the last call. */
  takeFreed(mode: LazyMode): StorageId[];
  collectYoung(): void;

  cutTrace(mode: LazyMode): TraceHandle | null;
  releaseTrace(trace: TraceHandle): void;
  traceKey(trace: TraceHandle): string;
  describeTrace(trace: TraceHandle): Program;
  traceStorages(trace: TraceHandle): StorageId[];
  traceSeeds(trace: TraceHandle): Uint8Array;
  traceNumbers(trace: TraceHandle, sources: readonly NumberSource[]): (number | bigint | boolean)[];
}

/** The core addon. */
export const native = core as unknown as LazyAddon;

/** Operators that have been called and have yet to run. It holds their inputs until it is released. */
export class Trace {
  readonly precision = getFloat32MatmulPrecision();
  /** Traces with one key have one program. A semicolon ends the part of each operator. */
  readonly key: string;

  /** Ends the mode's present trace, and gives it unless it is empty. */
  static cut(mode: LazyMode): Trace | undefined {
    const handle = native.cutTrace(mode);
    return handle ? new Trace(handle) : undefined;
  }

  private constructor(private readonly handle: TraceHandle) {
    this.key = native.traceKey(handle) + this.precision;
  }

  describe(): Program {
    return native.describeTrace(this.handle);
  }

  /** The storage of each buffer, or 0 for a result that nothing holds any more. */
  storages(): StorageId[] {
    return native.traceStorages(this.handle);
  }

  numbers(sources: readonly NumberSource[]): (number | bigint | boolean)[] {
    return native.traceNumbers(this.handle, sources);
  }

  /** A `uint64` for each operator, drawn as it was called if it is a random one. */
  seeds(): Uint8Array {
    return native.traceSeeds(this.handle);
  }

  release(): void {
    native.releaseTrace(this.handle);
  }
}
