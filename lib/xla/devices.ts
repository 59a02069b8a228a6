// XLA's devices for the length of one run. A step's operators on their tensors are traced and not run. The traces
// wait in a queue, which is started at the end of the step, or sooner if the host needs a value. The host runs
// ahead: it looks at a step's checks and logged values only after it has started later steps.
import { deferStepsTo, type DeferredSteps } from '../capture';
import { run, type Task } from '../common/task';
import { MisconfigurationError } from '../common/errors';
import { requirePjrtPlugin } from '../runtime/pjrt-plugins';
import { collectGarbage, Tensor } from '../tensor';
import { findCallSite } from '../tensor/call-site';
import { Compiler, type Debug } from './compiler';
import { AllReduce, TracedComputation, type Computation, type ComputationParts } from './computations';
import { native, Trace, type LazyMode, type StorageId } from './lazy-mode';
import { hasRule, UnsupportedError } from './lowering';
import { DeviceMemory } from './memory';
import { Client } from './pjrt';
import { Programs } from './programs';

/** The addon's limit for the CPU plugin. */
const MAX_CPU_DEVICES = 64;

/** The cause of the transfers that a step has asked for in advance. */
const LOGGED = 'a logged value';

/** The devices that one run uses. They take over from `compile` until they are closed. */
export class Devices implements DeferredSteps {
  /** What the work that is being traced is part of, for `debug`. */
  occasion = '';
  readonly #mode: LazyMode;
  readonly #parts: ComputationParts;
  readonly #queue: Computation[] = [];
  readonly #checks: { step: number; check: () => void }[] = [];
  readonly #reads: { step: number; value: number | Tensor; use: (value: number) => void }[] = [];
  /** How many steps have ended. */
  #steps = 0;
  #selected: readonly number[];
  #isTracing = false;
  /** Why the host is reading tensors, where it is not for a line of the user's. */
  #cause: string | undefined;
  /** The error of a computation that could not start. What it was to compute is lost, so the run cannot go on. */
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
      checkLater: (check) => this.#checks.push({ step: this.#steps, check }),
    };
    this.#selected = indices;
    this.#mode = native.openLazyMode(describeOperation, this.#onHostAccess);
    deferStepsTo(this);
  }

  /** How many programs have been compiled or loaded. */
  get programs(): number {
    return this.#parts.compiler.count;
  }

  get isInStep(): boolean {
    return this.#isTracing;
  }

  /** Makes a step's operators on `tensor`, and on all that shares its storage, the devices'. Nothing is copied yet. */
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
    this.#queue.push(new AllReduce(this.#parts, terms, this.indices));
    return terms[0].detach();
  }

  /** Starts all that has been traced, compiling on another thread. It then waits for all but the last `lead` steps. */
  *finishStep(lead: number): Task {
    if (this.#failure) throw this.#failure.error;
    yield* this.#startQueue(false);
    const end = ++this.#steps - lead;
    this.#check(end);
    this.#deliver(end);
  }

  readLater(value: number | Tensor, use: (value: number) => void): void {
    const own = value instanceof Tensor ? value.detach().clone().keep() : value;
    this.#reads.push({ step: this.#steps, value: own, use });
  }

  finishReads(): void {
    if (this.#reads.length > 0) this.synchronize();
  }

  /** Starts all that has been traced and waits for it. It throws if any check has failed, and serves every read. */
  synchronize(): void {
    void run(this.#startQueue(true));
    this.#check(Infinity);
    this.#deliver(Infinity);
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
      deferStepsTo(undefined);
      this.#checks.length = this.#reads.length = 0;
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
    if (trace) this.#queue.push(new TracedComputation(this.#parts, trace, this.#selected, this.occasion));
  }

  /** While it waits for the compiler, a read on the host may work through the queue in its place. */
  *#startQueue(blocks: boolean): Task {
    this.#cut();
    if (this.#queue.length === 0) return;
    // A program gives only the results that are held, so those that nothing can reach must have been freed.
    native.collectYoung();
    let hasCollectedAll = false;
    try {
      for (let computation; (computation = this.#queue.at(0));) {
        if (computation.start()) {
          this.#queue.shift()!.release();
        } else if (hasCollectedAll) {
          yield* computation.compile(blocks);
        } else {
          collectGarbage();
          hasCollectedAll = true;
        }
      }
    } catch (error) {
      this.#failure = { error };
      for (const computation of this.#queue.splice(0)) computation.release();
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

  /** Serves the reads of the steps before `end`. */
  #deliver(end: number): void {
    while (this.#reads.length > 0 && this.#reads[0].step < end) {
      const { value, use } = this.#reads.shift()!;
      use(value instanceof Tensor ? Number(this.because(LOGGED, () => value.item())) : value);
      if (value instanceof Tensor) value.dispose();
    }
  }

  readonly #onHostAccess = (storage: StorageId, writes: boolean): Uint8Array | undefined => {
    const { memory } = this.#parts;
    void run(this.#startQueue(true));
    // A logged value is read once its own step has been checked, and must not wait for later ones.
    if (this.#cause !== LOGGED) this.#check(Infinity);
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
