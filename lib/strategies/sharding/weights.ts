// Where a model's weights are between optimizer steps, for stages 1 and 2: whole, on every rank.
import type { Awaitable } from '../../core';
import type { Module } from '../../nn';
import type { StateDict } from '../../nn/state-dict';
import type { Parameter, Tensor } from '../../tensor';
import { Slot, type Unit } from './slot';
import type { Transport } from './transport';

/** What a ShardedPlacement needs of the weights, at any stage. Every rank makes the same calls. */
export interface Weights {
  /** Runs code that creates layers. It returns a promise only if `create` does. */
  build<T>(create: () => Awaitable<T>): Awaitable<T>;
  /** Runs code that writes to the parameters, such as a load. */
  edit(body: () => void): void;
  /** Moves a module to its device, and gives every rank the weights of rank 0, in these new units. */
  divide(module: Module, units: readonly Parameter[][]): Unit[];
  /** Leaves the parameters that were built and not divided, such as a template's, as ordinary ones. */
  releaseUndivided(): void;
  /** A step or a backward pass begins. */
  beginPass(): void;
  /** The passes of a batch have ended, and what was gathered for them is no longer needed. */
  endPass(): void;
  /** Gives a slot's shard the size and dtype of its share, so that it can have a gradient. */
  allocate(slot: Slot): void;
  /** Makes the shards of these slots hold the present weights. */
  toShards(slots: readonly Slot[]): void;
  /** Makes the weights follow these slots' updated shards. */
  fromShards(slots: Slot[]): void;
  /** The whole state dict, at least on rank 0. */
  stateDict(module: Module): StateDict;
  /** Leaves an ordinary module, unless the run `failed` and other ranks' shards were lost with it. */
  close(failed: boolean): void;
}

/** Weights that every rank holds in full. A shard is a view of its parameter, or with offload a copy on the host. */
export class ReplicatedWeights implements Weights {
  /** `broadcast` overwrites tensors with those of rank 0. */
  constructor(
    private readonly transport: Transport,
    private readonly broadcast: (tensors: Tensor[]) => void,
  ) {}

  build<T>(create: () => Awaitable<T>): Awaitable<T> {
    return create();
  }

  edit(body: () => void): void {
    body();
  }

  divide(module: Module, units: readonly Parameter[][]): Unit[] {
    module.to(this.transport.memory.computeDevice);
    for (const unit of units) this.broadcast(unit);
    return units.map((unit) => unit.map((parameter) => new Slot(parameter)));
  }

  releaseUndivided(): void {}

  beginPass(): void {}

  endPass(): void {}

  allocate({ parameter, shard }: Slot): void {
    const { memory } = this.transport;
    if (!parameter.isContiguous()) parameter.data = parameter.contiguous();
    const own = this.transport.slice(parameter.data);
    if (!memory.isOffloaded) shard.data = own;
    else if (shard.numel() !== own.numel() || shard.dtype !== own.dtype)
      shard.data = memory.empty(own.numel(), own.dtype);
  }

  toShards(slots: readonly Slot[]): void {
    const { memory } = this.transport;
    for (const slot of slots) {
      this.allocate(slot);
      if (memory.isOffloaded) memory.copy(slot.shard, this.transport.slice(slot.parameter.data));
    }
  }

  fromShards(slots: Slot[]): void {
    this.transport.gatherNow(
      slots,
      ({ shard }) => shard,
      ({ parameter }) => parameter.detach(),
    );
  }

  stateDict(module: Module): StateDict {
    return module.stateDict();
  }

  close(): void {}
}
