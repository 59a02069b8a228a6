// Where a model's weights are between optimizer steps, for stages 1 and 2: whole, on every rank.
import type { Awaitable } from '../../core';
import type { Module } from '../../nn';
import type { StateDict } from '../../nn/state-dict';
import type { Device, Parameter, Tensor } from '../../tensor';
import type { Finished } from './rounds';
import { Slot, type Unit } from './slot';
import type { Transport } from './transport';

/** What the engine needs of the weights, at any stage. Every rank makes the same calls. */
export interface Weights {
  /** Runs the module's `configureModel`. */
  build(configure: () => Awaitable<void>): Awaitable<void>;
  /** Runs code that writes to the parameters, such as a load. */
  edit(body: () => void): void;
  /** Moves the module to its device, and gives every rank the weights of rank 0, in these units. */
  divide(units: readonly Parameter[][]): Unit[];
  /** A step or a backward pass begins. */
  beginPass(): void;
  /** This rank has `finished`. Unless `backwardFollows`, what was gathered is no longer needed. */
  endPass(finished: Finished, backwardFollows: boolean): void;
  /** Makes the shards of these slots hold the present weights. */
  toShards(slots: readonly Slot[]): void;
  /** Makes the weights follow these slots' updated shards. */
  fromShards(slots: Slot[]): void;
  /** The whole state dict, at least on rank 0. */
  stateDict(): StateDict;
  /** Leaves an ordinary module, unless the run `failed` and took a part of it along. */
  close(failed: boolean): void;
}

/** Weights that every rank holds in full. A shard is a view of its parameter, or with offload a copy on the host. */
export class ReplicatedWeights implements Weights {
  /** `broadcast` overwrites tensors with those of rank 0. */
  constructor(
    private readonly module: Module,
    private readonly transport: Transport,
    private readonly devices: { model: Device; shards: Device },
    private readonly broadcast: (tensors: Tensor[]) => void,
  ) {}

  build(configure: () => Awaitable<void>): Awaitable<void> {
    return configure();
  }

  edit(body: () => void): void {
    body();
  }

  divide(units: readonly Parameter[][]): Unit[] {
    this.module.to(this.devices.model);
    for (const unit of units) this.broadcast(unit);
    return units.map((unit) => unit.map((parameter) => new Slot(parameter)));
  }

  beginPass(): void {}

  endPass(): void {}

  toShards(slots: readonly Slot[]): void {
    for (const { parameter, shard } of slots) {
      if (!parameter.isContiguous()) parameter.data = parameter.contiguous();
      shard.data = this.transport.slice(parameter.data).to(this.devices.shards);
    }
  }

  fromShards(slots: Slot[]): void {
    this.transport.gatherNow(
      slots,
      ({ shard }) => shard,
      ({ parameter }) => parameter.detach(),
    );
  }

  stateDict(): StateDict {
    return this.module.stateDict();
  }

  close(): void {}
}
