// Where a model's weights are at stage 3: in the shards, from the moment that they are made until the run ends.
import { AsyncLocalStorage } from 'node:async_hooks';
import type { Awaitable } from '../../core';
import * as nn from '../../nn';
import { tensorMembers } from '../../nn/members';
import type { StateDict } from '../../nn/state-dict';
import { empty, type Device, type DType, type Parameter, type Tensor } from '../../tensor';
import { parameterWatchers } from '../../tensor/tensor';
import { gatherWhole, type Allocate } from './gathering';
import type { PagedSlot } from './paged-slot';
import type { Pager } from './pager';
import type { Rounds } from '../placement/rounds';
import { noGradScope, type Unit } from './slot';
import type { Transport } from './transport';
import type { Weights } from './weights';

/** The layers whose weights autocast lowers before every use. */
const CAST_LAYERS = [
  nn.Linear,
  nn.MultiheadAttention,
  nn.Conv1d,
  nn.Conv2d,
  nn.Conv3d,
  nn.ConvTranspose1d,
  nn.ConvTranspose2d,
  nn.ConvTranspose3d,
];

/** Allocates in host memory. */
export const onHost: Allocate = (shape, dtype) => empty(shape, { dtype });

/**
 * The parameters that can be gathered in autocast's dtype without changing a result. Gathered in float32, each
 * would leave a whole lowered copy in the graph until the backward pass.
 */
function castParameters(module: nn.Module): Set<Tensor> {
  const members = tensorMembers(module);
  const cast = new Set(members.map(({ value }) => value));
  for (const { holder, field, value } of members) {
    const isCast = CAST_LAYERS.some((type) => holder.constructor === type) && /weight$/i.test(field);
    if (!isCast || value.dtype !== 'float32') cast.delete(value);
  }
  return cast;
}

/** Where sharded weights go when they are gathered. */
export interface Places {
  device: Device;
  /** The dtype that autocast lowers to, under mixed precision. */
  autocast: DType | undefined;
  /** Whether the model is known not to fit in memory. */
  inFiles: boolean;
  /** Allocates what need not fit in memory. */
  allocateLarge: Allocate;
}

/** Weights of which each rank holds its share. */
export class ShardedWeights implements Weights {
  #slots: PagedSlot[] = [];
  /** Whether `configureModel` made the model in shards, in which case it may not fit in memory whole. */
  #wasBuilt = false;

  constructor(
    private readonly module: nn.Module,
    private readonly transport: Transport,
    private readonly rounds: Rounds,
    private readonly pager: Pager,
    private readonly places: Places,
  ) {}

  /** Each new parameter is sharded once two more have been made, and comes back whenever it is used. */
  async build(configure: () => Awaitable<void>): Promise<void> {
    // Other code may make parameters while `configure` awaits.
    const building = new AsyncLocalStorage<true>();
    const watcher = (parameter: Parameter): void => {
      if (building.getStore() && parameter.device !== 'meta') noGradScope(() => this.pager.add(parameter));
    };
    this.pager.activity = 'editing';
    parameterWatchers.add(watcher);
    try {
      await building.run(true, configure);
    } finally {
      parameterWatchers.delete(watcher);
      building.disable();
    }
    this.#wasBuilt = this.pager.units.length > 0;
    this.#endEdit();
  }

  edit(body: () => void): void {
    noGradScope(() => this.pager.releaseAll());
    this.pager.activity = 'editing';
    body();
    this.#endEdit();
  }

  divide(units: readonly Parameter[][]): Unit[] {
    const { pager } = this;
    this.edit(() => {
      // Parameters that were made on the way, such as a layer that served as a template, are not the model's.
      for (const slot of pager.regroup(units)) if (!slot.parameter.isDisposed) this.#makeWhole(slot);
      pager.shardReplaced();
      this.module.to(this.places.device);
    });
    const cast = castParameters(this.module);
    this.#slots = pager.units.flat();
    const { autocast } = this.places;
    for (const slot of this.#slots)
      if (autocast && cast.has(slot.parameter)) pager.lowered.set(slot, autocast);
    return pager.units;
  }

  beginPass(): void {
    if (this.pager.activity === 'computing') return;
    this.toShards();
    this.pager.lower(true);
    this.pager.activity = 'computing';
  }

  endPass(): void {
    this.pager.releaseAll();
    this.pager.lower(false);
    this.pager.activity = 'idle';
  }

  /** The shards are the weights, so they always fit. */
  allocate(): void {}

  toShards(): void {
    this.pager.releaseAll();
    this.pager.shardReplaced();
  }

  /** The next use of each parameter gathers it anew. */
  fromShards(): void {}

  stateDict(): StateDict {
    noGradScope(() => this.toShards());
    const state = this.module.stateDict({ keepVars: true });
    const saved = new Set(Object.values(state));
    const wholes = new Map<Tensor, Tensor>();
    for (const { parameter, shard } of this.#slots) {
      if (saved.has(parameter))
        wholes.set(parameter, gatherWhole(this.transport, shard, parameter.shape, onHost));
    }
    for (const [key, tensor] of Object.entries(state)) state[key] = wholes.get(tensor) ?? tensor.detach();
    return state;
  }

  close(failed: boolean): void {
    if (failed) return this.pager.lose();
    this.toShards();
    for (const slot of this.#slots) this.#makeWhole(slot);
  }

  #endEdit(): void {
    noGradScope(() => {
      this.toShards();
      this.rounds.settle('a step');
    });
    this.pager.activity = 'idle';
  }

  #makeWhole(slot: PagedSlot): void {
    const allocate = this.#wasBuilt || this.places.inFiles ? this.places.allocateLarge : onHost;
    noGradScope(() =>
      slot.close(gatherWhole(this.transport, slot.shard, slot.parameter.shape, allocate, true)),
    );
  }
}
