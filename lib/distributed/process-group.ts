// A set of ranks that can exchange tensors, over Gloo or NCCL.
import { checkChoice } from '../common/arguments';
import { describe, isArray } from '../common/values';
import {
  areDeterministicAlgorithmsEnabled,
  backendOf,
  scope,
  TorchError,
  type Device,
  type Tensor,
} from '../tensor';
import { addon as cudaAddon, indexOf, requireGpu } from '../tensor/cuda/addon';
import type { Handle, Opaque } from '../tensor/native';
import { handleOf } from '../tensor/tensor';
import { native } from './native';
import { chosenInterfaces } from './network';
import { PrefixStore, type Store } from './store';
import { inBackground } from './waiting';
import type { Watchdog } from './watchdog';
import { Work } from './work';

/** How a reduction combines elements, in the order of libtorch's codes. */
export const ReduceOp = {
  SUM: 'sum',
  AVG: 'avg',
  PRODUCT: 'product',
  MIN: 'min',
  MAX: 'max',
  BAND: 'band',
  BOR: 'bor',
  BXOR: 'bxor',
} as const;

/** One of the values of {@link ReduceOp}. */
export type ReduceOp = (typeof ReduceOp)[keyof typeof ReduceOp];

/** The libraries that carry tensors: Gloo for the CPU, NCCL for CUDA. */
export type Backend = 'gloo' | 'nccl';

/** What a group is made from. */
export interface GroupSettings {
  backend: Backend;
  /** Keys that no other group uses. */
  store: Store;
  /** The members, by their ranks in the whole job. */
  ranks: readonly number[];
  /** This process's rank in the whole job. */
  globalRank: number;
  /** How long a collective waits for the other members, in milliseconds. */
  timeout: number;
  /** The address of this machine on which Gloo listens. */
  address: string;
  /** @internal This rank's device. With it, an NCCL group connects at once and not in its first collective. */
  device?: Device;
  /** @internal Whether NCCL must add in a fixed order. Default: whether deterministic algorithms are on. */
  deterministic?: boolean;
  /** @internal Frees this rank from a wait for one that has failed. */
  watchdog?: Watchdog;
}

const reduceOps = Object.values(ReduceOp);

function codeOf(call: string, op: unknown): number {
  return reduceOps.indexOf(checkChoice(call, 'reduction', op, reduceOps));
}

/**
 * Ranks that communicate. Each method starts a collective, which all members must start in the same order,
 * on contiguous tensors of matching sizes. Here a rank is a place within the group.
 */
export class ProcessGroup {
  /** @internal Hears of each operation that this rank starts in the group. */
  onStart: ((isPointToPoint: boolean) => void) | undefined;
  readonly #settings: GroupSettings;
  readonly #native: Opaque<'group'> | null;
  readonly #rank: number;
  #isOpen = true;
  #failure: string | null = null;

  private constructor(settings: GroupSettings, group: Opaque<'group'> | null) {
    this.#settings = settings;
    this.#native = group;
    this.#rank = settings.ranks.indexOf(settings.globalRank);
  }

  /** @internal Resolves once all members have connected. A process that is not one gets a group of rank -1. */
  static async connect(settings: GroupSettings, signal?: AbortSignal): Promise<ProcessGroup> {
    const { backend, ranks, timeout, address, watchdog } = settings;
    if (watchdog && !signal) return watchdog.unlessFailed((failed) => ProcessGroup.connect(settings, failed));
    const rank = ranks.indexOf(settings.globalRank);
    if (backend === 'nccl') requireGpu("The 'nccl' back end");
    if (rank < 0) return new ProcessGroup(settings, null);
    // These are PyTorch's prefixes, so that ranks in Python can be members.
    const store = new PrefixStore(backend === 'gloo' ? 'cpu/' : 'cuda/', settings.store);
    try {
      const place = [store.native, rank, ranks.length, timeout] as const;
      if (backend === 'nccl') {
        const { deterministic = areDeterministicAlgorithmsEnabled() } = settings;
        const group = new ProcessGroup(settings, cudaAddon().ncclGroup(...place, deterministic));
        return await group.#connectOnGpu(signal);
      }
      const group = await inBackground<Opaque<'group'>>(
        (done) => native.glooGroup(...place, chosenInterfaces(), address, done),
        signal,
      );
      return new ProcessGroup(settings, group);
    } finally {
      store.close();
    }
  }

  async #connectOnGpu(signal?: AbortSignal): Promise<this> {
    const { device, watchdog } = this.#settings;
    watchdog?.supervise(this.native);
    try {
      if (device && backendOf(device).collectives === 'nccl' && this.size() > 1) {
        const gpu = indexOf('ProcessGroup', device);
        await inBackground((done) => native.connectOnGpu(this.native, gpu, done), signal);
      }
      return this;
    } catch (error) {
      this.abort();
      throw error;
    }
  }

  /** @internal */
  get settings(): Readonly<GroupSettings> {
    return this.#settings;
  }

  /** @internal */
  get native(): Opaque<'group'> {
    if (this.#native) return this.#native;
    throw new Error(
      `ProcessGroup: rank ${this.#settings.globalRank} is not among ${describe(this.#settings.ranks)}.`,
    );
  }

  /** This process's place in the group, or -1 if it is not a member. */
  rank(): number {
    return this.#rank;
  }

  /** The number of members. */
  size(): number {
    return this.#settings.ranks.length;
  }

  /** Ends once every member has started it. */
  barrier(): Work {
    return this.#started(native.barrier(this.native));
  }

  /** Overwrites `tensor` with that of `root`. */
  broadcast(tensor: Tensor, root: number): Work {
    return this.#started(native.broadcast(this.native, handleOf('broadcast', tensor), root));
  }

  /** Overwrites tensors of any layout with those of `root`, in few messages and unseen by autograd. Blocks. */
  broadcastCoalesced(tensors: readonly Tensor[], root = 0): void {
    this.onStart?.(false);
    native.broadcastCoalesced(
      this.native,
      tensors.map((tensor) => handleOf('broadcastCoalesced', tensor)),
      root,
    );
  }

  /** Overwrites `tensor` with the reduction of every member's. */
  allReduce(tensor: Tensor, op: ReduceOp = 'sum'): Work {
    return this.#started(
      native.allReduce(this.native, handleOf('allReduce', tensor), codeOf('allReduce', op)),
    );
  }

  /** As `allReduce`, but only `root` gets the result. The others' tensors are left undefined. */
  reduce(tensor: Tensor, root: number, op: ReduceOp = 'sum'): Work {
    return this.#started(native.reduce(this.native, handleOf('reduce', tensor), root, codeOf('reduce', op)));
  }

  /** Fills `outputs` with every member's `input`. */
  allGather(outputs: readonly Tensor[], input: Tensor): Work {
    const call = 'allGather';
    return this.#started(
      native.allGather(this.native, this.onePerRank(call, outputs), handleOf(call, input)),
    );
  }

  /** Fills `output` with every member's `input`, end to end. */
  allGatherIntoTensor(output: Tensor, input: Tensor): Work {
    return this.#wholeAndPart('allGatherIntoTensor', output, input, (whole, part) =>
      native.allGatherIntoTensor(this.native, whole, part),
    );
  }

  /** Reduces every member's `input`, and fills `output` with this member's share of the result. */
  reduceScatterTensor(output: Tensor, input: Tensor, op: ReduceOp = 'sum'): Work {
    const call = 'reduceScatterTensor';
    return this.#wholeAndPart(call, input, output, (whole, part) =>
      native.reduceScatterTensor(this.native, part, whole, codeOf(call, op)),
    );
  }

  /** Fills the `outputs` of `root` with every member's `input`. The others pass `null`. */
  gather(outputs: readonly Tensor[] | null, input: Tensor, root: number): Work {
    const handles = root === this.#rank ? this.onePerRank('gather', outputs) : [];
    return this.#started(native.gather(this.native, handles, handleOf('gather', input), root));
  }

  /** Fills each member's `output` with one of the `inputs` of `root`. The others pass `null`. */
  scatter(output: Tensor, inputs: readonly Tensor[] | null, root: number): Work {
    const handles = root === this.#rank ? this.onePerRank('scatter', inputs) : [];
    return this.#started(native.scatter(this.native, handleOf('scatter', output), handles, root));
  }

  /** Sends `inputs[i]` to member `i`, and fills `outputs[i]` with what that member sends. */
  allToAll(outputs: readonly Tensor[], inputs: readonly Tensor[]): Work {
    const [into, from] = [outputs, inputs].map((list) => this.onePerRank('allToAll', list));
    return this.#started(native.allToAll(this.native, into, from));
  }

  /** `allToAll` on the rows of one tensor, divided evenly or by the given counts. */
  allToAllSingle(
    output: Tensor,
    input: Tensor,
    outputSizes: readonly number[] = [],
    inputSizes: readonly number[] = [],
  ): Work {
    const call = 'allToAllSingle';
    const [into, from] = [handleOf(call, output), handleOf(call, input)];
    const areSizes = (sizes: unknown): boolean => isArray(sizes) && sizes.every((size) => Number(size) >= 0);
    if (output.dtype !== input.dtype || !areSizes(outputSizes) || !areSizes(inputSizes)) {
      throw new TypeError(
        `${call}: expected one dtype and lists with no negative size, received ${describe([output, input, outputSizes, inputSizes])}.`,
      );
    }
    return this.#started(native.allToAllSingle(this.native, into, from, outputSizes, inputSizes));
  }

  /** Sends `tensor` to one member. */
  send(tensor: Tensor, peer: number, tag = 0): Work {
    return this.#started(native.send(this.native, handleOf('send', tensor), peer, tag), true);
  }

  /** Fills `tensor` with what `peer` sends under `tag`, or with `null`, what any member sends. */
  recv(tensor: Tensor, peer: number | null, tag = 0): Work {
    return this.#started(native.receive(this.native, handleOf('recv', tensor), peer, tag), true);
  }

  /** Disconnects, once the collectives in flight have ended. */
  async close(): Promise<void> {
    const group = this.#leave();
    if (group) await inBackground((done) => native.closeGroup(group, false, done));
  }

  /** Disconnects after a failure, without waiting. Members that wait for this one then fail too. */
  abort(): void {
    const group = this.#leave();
    if (!group) return;
    if (this.#usesNccl && this.size() > 1)
      this.#failure ??= 'NCCL was aborted, so the results of its last collectives are unknown.';
    native.closeGroup(group, true, () => undefined);
  }

  /** @internal Lets go of NCCL as the process exits. Unlike `close`, it does not wait for the other members to do so. */
  closeAtExit(): void {
    const group = this.#usesNccl && this.#leave();
    if (group) native.abortGroup(group);
  }

  /** @internal Throws if an NCCL collective has failed or was cut short, which leaves garbage in its tensors. */
  throwIfFailed(): void {
    this.#noteFailure();
    if (this.#failure !== null) throw new TorchError(this.#failure);
  }

  /** @internal The handles of `tensors`, which must be a list of one for each member. */
  onePerRank(call: string, tensors: unknown): Handle[] {
    if (isArray(tensors) && tensors.length === this.size())
      return tensors.map((tensor) => handleOf(call, tensor));
    throw new TypeError(
      `${call}: expected a list of ${this.size()} tensors, one for each rank, received ${describe(tensors)}.`,
    );
  }

  get #usesNccl(): boolean {
    return this.#settings.backend === 'nccl';
  }

  #noteFailure(): void {
    if (this.#native && this.#isOpen) this.#failure ??= native.groupFailure(this.#native);
  }

  /** Gives the native group to close, unless that has been done. */
  #leave(): Opaque<'group'> | null {
    this.#noteFailure();
    const wasOpen = this.#isOpen;
    this.#isOpen = false;
    return wasOpen ? this.#native : null;
  }

  #started(operation: Opaque<'operation'>, isPointToPoint = false): Work {
    this.onStart?.(isPointToPoint);
    return new Work(operation);
  }

  /** Gloo divides the first dimension among the ranks without asking whether there is one, so it gets flat views. */
  #wholeAndPart(
    call: string,
    whole: Tensor,
    part: Tensor,
    start: (whole: Handle, part: Handle) => Opaque<'operation'>,
  ): Work {
    for (const tensor of [whole, part]) handleOf(call, tensor);
    if (whole.numel() === part.numel() * this.size() && whole.dtype === part.dtype) {
      const operation = scope(() => {
        const flat = [whole, part].map((tensor) => (tensor.dim() === 1 ? tensor : tensor.view([-1])));
        return start(flat[0].handle, flat[1].handle);
      });
      return this.#started(operation);
    }
    throw new RangeError(
      `${call}: ${describe(whole)} must have the dtype of ${describe(part)}, and ${this.size()} times its elements.`,
    );
  }
}
