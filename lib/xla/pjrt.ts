// XLA's devices, arrays and executables: the `xla` addon, typed. The addon checks every argument.
import { loadAddon } from '../runtime';
import { requireCpuPlugin, type PjrtPlugin } from '../runtime/pjrt-plugins';
import { dtypeSize, type DType } from '../tensor';
import type { Opaque } from '../tensor/native';

/** The type of an array, which always has one dimension. */
export interface ArrayType {
  dtype: DType;
  length: number;
}

/** How an executable is called. */
export interface Signature {
  parameters: readonly ArrayType[];
  /** The devices that run it together. By default there are none, and any one device can run it. */
  replicas?: readonly number[];
}

/** A program to compile. */
export interface Source extends Signature {
  /** StableHLO, or what {@link Executable.serialize} gave for the same plugin and processor. */
  text: string | Uint8Array;
}

type ClientHandle = Opaque<'client'>;
type ArrayHandle = Opaque<'array'>;
type ExecutableHandle = Opaque<'executable'>;

interface XlaAddon {
  openClient(
    library: string,
    cpuDevices: number,
  ): { handle: ClientHandle; deviceKind: string; version: string; deviceCount: number };
  fromHost(client: ClientHandle, type: ArrayType, device: number, bytes: Uint8Array): ArrayHandle;
  toHost(array: ArrayHandle, bytes: Uint8Array): void;
  copyTo(array: ArrayHandle, device: number): ArrayHandle;
  typeOf(array: ArrayHandle): ArrayType;
  release(array: ArrayHandle): void;
  compile(client: ClientHandle, signature: Signature, text: Source['text']): Promise<ExecutableHandle>;
  compileSync(client: ClientHandle, signature: Signature, text: Source['text']): ExecutableHandle;
  serialize(executable: ExecutableHandle): Uint8Array;
  run(executable: ExecutableHandle, args: ArrayHandle[][], device: number): ArrayHandle[][];
}

let loaded: XlaAddon | undefined;
const addon = (): XlaAddon => (loaded ??= loadAddon('xla') as XlaAddon);

/** An array on one device. It may still be being computed. */
export class DeviceArray {
  constructor(
    readonly handle: ArrayHandle,
    readonly device: number,
  ) {}

  get type(): ArrayType {
    return addon().typeOf(this.handle);
  }

  /** Waits for the elements, and throws if computing them failed. */
  read(): Uint8Array {
    const { dtype, length } = this.type;
    const bytes = new Uint8Array(length * dtypeSize(dtype));
    addon().toHost(this.handle, bytes);
    return bytes;
  }

  /** A copy on another device. */
  copyTo(device: number): DeviceArray {
    return new DeviceArray(addon().copyTo(this.handle, device), device);
  }

  /** Frees it once the programs that use it have ended. V8 knows nothing of its size, and would be slow to. */
  dispose(): void {
    addon().release(this.handle);
  }
}

/** A compiled program. */
export class Executable {
  constructor(private readonly handle: ExecutableHandle) {}

  /** Starts it on one device, and does not wait. */
  run(args: readonly DeviceArray[], device = 0): DeviceArray[] {
    const [results] = addon().run(this.handle, [handlesOf(args)], device);
    return results.map((result) => new DeviceArray(result, device));
  }

  /** Starts it on all of its replicas, each with its own arguments, of which there is at least one. */
  runTogether(args: readonly (readonly DeviceArray[])[]): DeviceArray[][] {
    const results = addon().run(this.handle, args.map(handlesOf), 0);
    return results.map((own, replica) =>
      own.map((result) => new DeviceArray(result, args[replica][0].device)),
    );
  }

  serialize(): Uint8Array {
    return addon().serialize(this.handle);
  }
}

const handlesOf = (arrays: readonly DeviceArray[]): ArrayHandle[] => arrays.map(({ handle }) => handle);

/** A plugin's devices. The addon opens each client once, and keeps it for the life of the process. */
export class Client {
  /** Such as `cpu` or `TPU v4`. */
  readonly deviceKind: string;
  readonly version: string;
  readonly deviceCount: number;
  readonly #handle: ClientHandle;

  /** OpenXLA's CPU plugin, with so many devices. */
  static cpu(deviceCount = 1): Client {
    return new Client(requireCpuPlugin(), deviceCount);
  }

  /** The CPU plugin makes `cpuDevices` devices. Any other has those of the machine. */
  constructor(
    readonly plugin: PjrtPlugin,
    cpuDevices: number,
  ) {
    const opened = addon().openClient(plugin.file, plugin.kind === 'CPU' ? cpuDevices : 0);
    this.#handle = opened.handle;
    this.deviceKind = opened.deviceKind;
    this.version = opened.version;
    this.deviceCount = opened.deviceCount;
  }

  /** Copies `bytes` to a device. */
  put(bytes: Uint8Array, type: ArrayType, device = 0): DeviceArray {
    return new DeviceArray(addon().fromHost(this.#handle, type, device, bytes), device);
  }

  /** Compiles on another thread. */
  async compile({ text, parameters, replicas = [] }: Source): Promise<Executable> {
    return new Executable(await addon().compile(this.#handle, { parameters, replicas }, text));
  }

  /** Compiles on this thread, for a caller that cannot wait for a promise. */
  compileSync({ text, parameters, replicas = [] }: Source): Executable {
    return new Executable(addon().compileSync(this.#handle, { parameters, replicas }, text));
  }
}
