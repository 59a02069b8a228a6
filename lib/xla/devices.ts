// XLA's devices for the length of one run. A step's operators on their tensors are traced and not run. The traces
// wait in a queue, which is started at the end of the step, or sooner if the host needs a value.
import { run, type Task } from '../common/task';
import { MisconfigurationError } from '../common/errors';
import { requirePjrtPlugin } from '../runtime/pjrt-plugins';
import { collectGarbage, type Tensor } from '../tensor';
import { findCallSite } from '../tensor/call-site';
import { Compiler, type Debug } from './compiler';
import { SumJob, TraceJob, type Job, type JobParts } from './jobs';
import { native, Trace, type LazyMode, type StorageId } from './lazy-mode';
import { hasRule, UnsupportedError } from './lowering';
import { DeviceMemory } from './memory';
import { Client } from './pjrt';
import { Programs } from './programs';

/** The addon's limit for the CPU plugin. */
const MAX_CPU_DEVICES = 64;

/** The devices that one run uses. It must be closed. */
export class Devices {
  /** What the work that is being traced is part of, for `debug`. */
  occasion = '';
  /** The steps that have ended. */
  steps = 0;

  readonly #mode: LazyMode;
  readonly #parts: JobParts;
  readonly #queue: Job[] = [];
  readonly #checks: { step: number; check: () => void }[] = [];
  #selected: readonly number[];
  #isTracing = false;
  /** Why the host is reading tensors, where it is not for a line of the user's. */
  #cause: string | undefined;
  /** The error of a job that could not start. What it was to compute is lost, so the run cannot go on. */
  #failure: { error: unknown } | undefined;

  /** Opens the devices with these `indices`, or throws what is missing. */
  constructor(
    readonly indices: readonly number[],
    private readonly debug: Debug,
  ) {
    const needed = Math.max(...indices) + 1;
    const plugin = requirePjrtPlugin();
    if (plugin.kind === 'CPU' && needed > MAX_CPU_DEVICES) {
      throw new MisconfigurationError(
        `Trainer: devices asks for ${needed}, and XLA's CPU plugin can make at most ${MAX_CPU_DEVICES}.`,
      );
    }
    const client = new Client(plugin, needed);
    if (needed > client.deviceCount) {
      throw new MisconfigurationError(
        `Trainer: the TPU devices [${indices.join(', ')}] were asked for, but this machine has ${client.deviceCount}.`,
      );
    }
    const compiler = new Compiler(client, debug);
    this.#parts = {
      client,
      compiler,
      memory: new DeviceMemory(client, (storage) => native.hostCopy(this.#mode, storage)),
      programs: new Programs(compiler),
      sums: new Map(),
      checkLater: (check) => this.#checks.push({ step: this.steps, check }),
    };
    this.#selected = indices;
    this.#mode = native.openLazyMode(describeOperation, this.#onHostAccess);
  }

  /** How many programs have been compiled or loaded. */
  get programs(): number {
    return this.#parts.compiler.count;
  }

  get isTracing(): boolean {
    return this.#isTracing;
  }

  /** Whether a step's operators on `tensor` are for the devices. */
  holds(tensor: Tensor): boolean {
    return native.isLazy(tensor.handle);
  }

  /** Makes them so, for all that shares its storage. Nothing is copied until a program needs it. */
  adopt(tensor: Tensor): Tensor {
    native.makeLazy(this.#mode, tensor.handle);
    return tensor;
  }

  /** Traces what `body` does with the devices' tensors. All the devices are to run it, until some are selected. */
  trace<T>(body: () => T): T {
    if (this.#isTracing) return body();
    native.setRecording(this.#mode, (this.#isTracing = true));
    try {
      return body();
    } finally {
      this.#cut();
      this.#selected = this.indices;
      native.setRecording(this.#mode, (this.#isTracing = false));
    }
  }

  /** Has one replica run what is traced from now on, or by default all. Operands follow from other devices. */
  select(replica?: number): void {
    const selected = replica === undefined ? this.indices : [this.indices[replica]];
    if (selected.join() !== this.#selected.join()) this.#cut();
    this.#selected = selected;
  }

  /** Takes a new, flat tensor from each replica, and gives their sum, which all of them have. */
  allReduce(terms: readonly Tensor[]): Tensor {
    this.#cut();
    this.#queue.push(new SumJob(this.#parts, terms, this.indices));
    return terms[0].detach();
  }

  /** Starts all that has been traced, compiling on another thread. Only the last `lead` steps then stay unchecked. */
  *finishStep(lead: number): Task {
    if (this.#failure) throw this.#failure.error;
    yield* this.#startQueue(false);
    this.#check(++this.steps - lead);
  }

  /** Starts all that has been traced, and throws if a check in any program has failed. */
  synchronize(): void {
    void run(this.#startQueue(true));
    this.#check(Infinity);
  }

  /** Runs `body`, whose transfers to the host `debug` puts down to `cause`. */
  because<T>(cause: string, body: () => T): T {
    const outer = this.#cause;
    this.#cause = cause;
    try {
      return body();
    } finally {
      this.#cause = outer;
    }
  }

  /** Makes the host's copy of `tensor` current. */
  bringBack(tensor: Tensor): void {
    native.bringBack(tensor.handle);
  }

  /** Brings back every tensor that can still be reached, and frees the devices' memory. */
  close(): void {
    try {
      this.synchronize();
    } finally {
      this.#checks.length = 0;
      collectGarbage();
      try {
        this.because('the end of the run', () => native.closeLazyMode(this.#mode));
      } finally {
        this.#parts.memory.freeAll();
      }
    }
  }

  #cut(): void {
    const trace = Trace.cut(this.#mode);
    if (trace) this.#queue.push(new TraceJob(this.#parts, trace, this.#selected, this.occasion));
  }

  /** While it waits for the compiler, a read on the host may work through the queue in its place. */
  *#startQueue(blocks: boolean): Task {
    this.#cut();
    if (this.#queue.length === 0) return;
    // A program gives only the results that are held, so those that nothing can reach must have been freed.
    native.collectYoung();
    let hasCollectedAll = false;
    try {
      for (let job; (job = this.#queue.at(0));) {
        if (job.start()) {
          this.#queue.shift()!.release();
        } else if (hasCollectedAll) {
          yield* job.compile(blocks);
        } else {
          collectGarbage();
          hasCollectedAll = true;
        }
      }
    } catch (error) {
      this.#failure = { error };
      for (const job of this.#queue.splice(0)) job.release();
      throw error;
    } finally {
      for (const storage of native.takeFreed(this.#mode)) this.#parts.memory.free(storage);
    }
  }

  /** Waits for the checks of the steps before `end`. What follows a failed one would only repeat its error. */
  #check(end: number): void {
    try {
      while (this.#checks.length > 0 && this.#checks[0].step < end) this.#checks.shift()!.check();
    } catch (error) {
      this.#checks.length = 0;
      throw error;
    }
  }

  readonly #onHostAccess = (storage: StorageId, writes: boolean): Uint8Array | undefined => {
    const { memory } = this.#parts;
    // A logged value is read once its own step has been checked, and must not wait for later ones.
    if (this.#cause === LOGGED) void run(this.#startQueue(true));
    else this.synchronize();
    const bytes = memory.takeNewer(storage);
    if (writes) memory.free(storage);
    if (bytes && this.debug) {
      const site = findCallSite();
      const cause =
        this.#cause ??
        `${this.#isTracing ? 'a read inside' : 'a use outside'} a step${site && `, at ${site}`}`;
      this.debug(`transferred ${bytes.length} bytes to the host, for ${cause}`);
    }
    return bytes;
  };
}

/** The cause of the transfers that a step has asked for in advance. */
export const LOGGED = 'a logged value';

function describeOperation(op: string, obstacle: string, forward: string): string {
  const name = op.replace(/^aten::/, '');
  const site = findCallSite();
  const where = forward ? `, in the backward pass of ${forward}` : site && `, at ${site}`;
  if (!obstacle && hasRule(op)) return name + where;
  throw new UnsupportedError(
    `${name} cannot run on XLA, because ${obstacle ? `it ${obstacle}` : 'it has no lowering rule'}${where}. ` +
      'Compute it from other operators, or in a hook outside the step, which runs on the host.',
  );
}
