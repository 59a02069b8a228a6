// Where a model's weights are at stage 3: in the shards, from the moment that they are made until the run ends.
import { run, wait, type Step, type Task } from '../../common/task';
import type { Awaitable } from '../../core';
import * as nn from '../../nn';
import { tensorMembers } from '../../nn/members';
import type { StateDict } from '../../nn/state-dict';
import { empty, type Device, type DType, type Parameter, type Tensor } from '../../tensor';
import { gatherWhole, scatterWhole, type Allocate } from './gathering';
import { withNewParameters } from './new-parameters';
import type { PagedSlot } from './paged-slot';
import type { Pager } from './pager';
import type { Rounds } from '../placement/rounds';
import { noGradScope, type Unit } from './slot';
import { isSpilled } from './spill';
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
  /** The units of the modules that have been divided. */
  readonly #units: PagedSlot[][] = [];
  /** Whether a model was made in shards or in files, in which case it may not fit in memory whole. */
  #isLarge: boolean;

  constructor(
    private readonly transport: Transport,
    private readonly rounds: Rounds,
    private readonly pager: Pager,
    private readonly places: Places,
  ) {
    this.#isLarge = places.inFiles;
  }

  /** Each new parameter is sharded once two more have been made, and comes back whenever it is used. */
  build<T>(create: () => Awaitable<T>): Awaitable<T> {
    return this.pager.activity === 'editing' ? create() : run(this.#build(create));
  }

  edit(body: () => void): void {
    void run(this.#edit(() => wait(body())));
  }

  divide(module: nn.Module, units: readonly Parameter[][]): Unit[] {
    const { pager } = this;
    let made: PagedSlot[][] = [];
    this.#isLarge ||= units.flat().some(isSpilled);
    this.edit(() => {
      made = pager.group(units);
      pager.shardReplaced();
      module.to(this.places.device);
    });
    this.#units.push(...made);
    const cast = castParameters(module);
    const { autocast } = this.places;
    for (const slot of made.flat())
      if (autocast && cast.has(slot.parameter)) pager.lowered.set(slot, autocast);
    return made;
  }

  releaseUndivided(): void {
    this.#makeWhole(this.pager.keepOnly(this.#units));
  }

  /** This rank's flat part of each parameter. Writing to it changes the weights, until a parameter is next used. */
  shards(): Map<Tensor, Tensor> {
    noGradScope(() => this.toShards());
    this.transport.memory.wait();
    return new Map(this.pager.units.flat().map(({ parameter, shard }) => [parameter, shard]));
  }

  /** The tensor that every rank's `shard` is a part of: on rank 0, or with `everywhere` on all. */
  gather(shard: Tensor, shape: number[], everywhere = false): Tensor {
    const allocate = everywhere && this.#isLarge ? this.places.allocateLarge : onHost;
    return gatherWhole(this.transport, shard, shape, allocate, everywhere);
  }

  /** This rank's part of the tensor that rank 0 has. */
  scatter(whole: Tensor): Tensor {
    return scatterWhole(this.transport, whole);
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

  stateDict(module: nn.Module): StateDict {
    const shards = this.shards();
    const state = module.stateDict({ keepVars: true });
    const wholes = new Map<Tensor, Tensor>();
    for (const [key, tensor] of Object.entries(state)) {
      const shard = shards.get(tensor);
      if (shard && !wholes.has(tensor)) wholes.set(tensor, this.gather(shard, tensor.shape));
      state[key] = wholes.get(tensor) ?? tensor.detach();
    }
    return state;
  }

  close(failed: boolean): void {
    if (failed) return this.pager.lose();
    this.endPass();
    this.toShards();
    this.#makeWhole(this.pager.units.flat());
  }

  *#build<T>(create: () => Awaitable<T>): Task<T> {
    const take = (parameter: Parameter): void => {
      this.#isLarge = true;
      this.pager.add(parameter);
    };
    return yield* this.#edit(() => withNewParameters(create, take));
  }

  *#edit<T>(body: () => Step<T>): Task<T> {
    noGradScope(() => this.pager.releaseAll());
    this.pager.activity = 'editing';
    try {
      const result = yield* body();
      noGradScope(() => {
        this.toShards();
        this.rounds.settle('a step');
      });
      return result;
    } finally {
      this.pager.activity = 'idle';
    }
  }

  #makeWhole(slots: readonly PagedSlot[]): void {
    for (const slot of slots) {
      if (!slot.parameter.isDisposed)
        noGradScope(() => slot.close(this.gather(slot.shard, slot.parameter.shape, true)));
    }
  }
}
