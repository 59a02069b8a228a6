// ZeRO (Rajbhandari et al., 2020): the weights, gradients and optimizers of a module, wired together. Further modules
// join the same placement, so that they can share an optimizer, a parameter and the memory for gathered units.
import type { Awaitable, GradientClipAlgorithm, State } from '../../core';
import { reduced } from '../../distributed';
import type { Module } from '../../nn';
import { tensorMembers } from '../../nn/members';
import type { StateDict } from '../../nn/state-dict';
import { clipGradsWithNorm_, clipGradValue_, getTotalNorm, type NormOptions } from '../../nn/utils';
import type { Optimizer } from '../../optim';
import type { PrecisionPlugin } from '../../plugins';
import { gradientOf, scope, stack, zeros, type DType, type Tensor } from '../../tensor';
import { backendOf } from '../../tensor/device-backends';
import { returnMemoryPromptly } from '../../tensor/paging';
import {
  broadcastMembers,
  checkSameModule,
  DistributedPlacement,
  type Peers,
} from '../placement/distributed-placement';
import type { Forward, StepKind, Update } from '../placement/model-placement';
import type { Finished } from '../placement/rounds';
import { checkpointModules } from './activation-checkpointing';
import { emptyInFile } from './files';
import type { Allocate } from './gathering';
import { Gradients } from './gradients';
import { Pager } from './pager';
import { chosenModules, type ShardingSettings } from './settings';
import { ShardMemory } from './shard-memory';
import { ShardedOptimizer } from './sharded-optimizer';
import { onHost, ShardedWeights } from './sharded-weights';
import { noGradScope, type Slot } from './slot';
import { Transport } from './transport';
import { unitsOf } from './units';
import { ReplicatedWeights, type Weights } from './weights';

const owners = new WeakMap<Tensor, ShardedPlacement>();

/** The placement that holds the parameters of `module` in shards now, if one does. */
export function shardedPlacementOf(module: Module): ShardedPlacement | undefined {
  for (const parameter of module.parameters()) if (owners.has(parameter)) return owners.get(parameter);
}

/** A module whose training state is divided among the ranks. */
export class ShardedPlacement extends DistributedPlacement {
  readonly #weights: Weights;
  readonly #transport: Transport;
  readonly #slotOf = new Map<Tensor, Slot>();
  readonly #optimizers = new Map<Optimizer, ShardedOptimizer>();
  readonly #gradients: Gradients;
  #isInStep = false;
  readonly #stopCheckpointing: (() => void)[] = [];

  /** Under mixed precision, `autocast` is the dtype that the steps compute in. */
  constructor(
    module: Module,
    peers: Peers,
    private readonly settings: ShardingSettings,
    autocast: DType | undefined,
  ) {
    super(module, peers);
    const { rounds } = this;
    const { group, device } = peers;
    const transport = (this.#transport = new Transport(group, new ShardMemory(device, settings), settings));
    const pager = new Pager(transport, rounds, settings);
    rounds.server.gather = (unit, wanted) => noGradScope(() => pager.serveGather(unit, wanted));
    rounds.server.publish = (unit) => noGradScope(() => pager.servePublish(unit));
    rounds.server.reduce = (unit) => noGradScope(() => this.#gradients.serveReduce(unit));
    const places = {
      device,
      autocast,
      inFiles: settings.parametersInFiles,
      allocateLarge: this.#allocateLarge,
    };
    this.#weights =
      settings.stage === 3
        ? new ShardedWeights(transport, rounds, pager, places)
        : new ReplicatedWeights(transport, (all) => group.broadcastCoalesced(all));
    this.#gradients = new Gradients(transport, rounds, peers, this.#weights);
    if (this.#isOnHost) returnMemoryPromptly(true);
  }

  get #isOnHost(): boolean {
    return backendOf(this.#transport.memory.device).isHost;
  }

  /** The weights, if they are sharded too. */
  get shardedWeights(): ShardedWeights | undefined {
    return this.#weights instanceof ShardedWeights ? this.#weights : undefined;
  }

  override build<T>(create: () => Awaitable<T>): Awaitable<T> {
    return this.#weights.build(create);
  }

  override setup(): void {
    this.#divide(this.module);
    noGradScope(() => this.#weights.releaseUndivided());
  }

  /** Shards a further module, which must be alike on all ranks. */
  add(module: Module): void {
    checkSameModule(module, this.peers.meet);
    this.#divide(module);
  }

  override setupOptimizers(optimizers: readonly Optimizer[]): void {
    for (const optimizer of optimizers) this.#withCurrentShards(optimizer);
  }

  /** Leaves an ordinary module on every rank, and ordinary optimizers on rank 0, unless the run `failed`. */
  override close(failed: boolean): void {
    super.close(failed);
    this.#transport.abandon();
    for (const parameter of this.#slotOf.keys()) owners.delete(parameter);
    for (const stop of this.#stopCheckpointing.toReversed()) stop();
    noGradScope(() => this.#gradients.close());
    if (!failed) for (const sharded of this.#optimizers.values()) sharded.close(this.#allocateLarge);
    noGradScope(() => this.#weights.close(failed));
    if (this.#isOnHost) returnMemoryPromptly(false);
  }

  override forward(kind: StepKind, args: readonly unknown[], pass: Forward): unknown {
    noGradScope(() => this.#weights.beginPass());
    let output: unknown;
    this.#isInStep = true;
    try {
      output = pass(args);
    } finally {
      this.#isInStep = false;
    }
    this.#serve('a step');
    if (kind !== 'training') noGradScope(() => this.#weights.endPass());
    return output;
  }

  override serveOthers(): void {
    this.#serve('its batches');
    noGradScope(() => this.#weights.endPass());
  }

  /** Stage 1 reduces the gradients only with `sync`, and later stages always. */
  override backward(_loss: Tensor | null, sync: boolean, pass?: () => void): void {
    noGradScope(() => this.#weights.beginPass());
    // No gradient may reach a rank that is still in its forward pass, and has yet to clear its own.
    if (this.#isInStep) this.#serve('a forward pass');
    const reduces = sync || this.settings.stage > 1;
    this.#gradients.accumulate(reduces, pass);
    // A reduction ends by serving the other ranks.
    if (!reduces) this.#serve('a backward pass');
    if (!this.#isInStep) noGradScope(() => this.#weights.endPass());
    if (sync) this.broadcastBuffers();
  }

  override skipBackward(sync: boolean): void {
    this.backward(null, sync);
  }

  /** Steps the optimizer on the shards. The weights then follow. */
  override optimizerStep(optimizer: Optimizer, update: Update): void {
    const sharded = this.#sharded(optimizer);
    const { slots } = sharded;
    const beforeUpdate = (): void => {
      update.beforeUpdate();
      // This comes second, because the hooks in `beforeUpdate` may read or change the weights.
      this.#updateShards(slots);
    };
    this.#onShards(sharded, update.precision, () =>
      super.optimizerStep(optimizer, { ...update, beforeUpdate }),
    );
    noGradScope(() => this.#weights.fromShards(slots.filter(({ shard }) => gradientOf(shard))));
  }

  override unscaleGradients(optimizer: Optimizer, precision: PrecisionPlugin): void {
    this.#onShards(this.#sharded(optimizer), precision, () => super.unscaleGradients(optimizer, precision));
  }

  override scaleGradients(optimizer: Optimizer, factor: number): void {
    scope(() => this.#shardsWithGradients(optimizer).forEach((shard) => gradientOf(shard)?.mul_(factor)));
  }

  /** The Euclidean norm of the complete gradients of an optimizer's parameters, over all ranks. */
  gradientNorm(optimizer: Optimizer): number {
    return noGradScope(() => this.#normsOf([this.#shardsWithGradients(optimizer)], 2).item());
  }

  /** The norm of each parameter's complete gradient, for those that have one. */
  gradientNorms(parameters: readonly Tensor[], order: number): Map<Tensor, number> {
    const all = parameters.flatMap((parameter) => this.#slotOf.get(parameter) ?? []);
    this.#completeGradients(all);
    const slots = scope(() => all.filter(({ shard }) => gradientOf(shard)));
    if (slots.length === 0) return new Map();
    const shards = slots.map(({ shard }) => (shard.numel() > 0 ? [shard] : []));
    const norms = noGradScope(() => this.#normsOf(shards, order).tolist<number[]>());
    return new Map(slots.map(({ parameter }, i) => [parameter, norms[i]]));
  }

  override clipGradients(optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm): void {
    if (algorithm === 'value') clipGradValue_(this.#shardsWithGradients(optimizer), value);
    else super.clipGradients(optimizer, value, algorithm);
  }

  override clipGradientNorm(optimizer: Optimizer, maxNorm: number, options: NormOptions = {}): Tensor {
    const { normType = 2, errorIfNonfinite } = options;
    const shards = this.#shardsWithGradients(optimizer);
    const isDouble = this.#sharded(optimizer).slots.some(({ shard }) => shard.dtype === 'float64');
    return noGradScope(() => {
      const overRanks = this.#normsOf([shards], normType === 'inf' ? Infinity : normType);
      const norm = overRanks.view([]).to(isDouble ? 'float64' : 'float32');
      if (errorIfNonfinite) getTotalNorm(norm, { normType, errorIfNonfinite });
      clipGradsWithNorm_(shards, maxNorm, norm);
      return norm;
    });
  }

  override modelState(module = this.module): StateDict {
    return this.#weights.stateDict(module);
  }

  override loadModelState(state: StateDict, strict: boolean, module = this.module): void {
    this.#weights.edit(() => super.loadModelState(state, strict, module));
  }

  override optimizerState(optimizer: Optimizer): State {
    return this.#withCurrentShards(optimizer).stateDict(onHost);
  }

  override loadOptimizerState(optimizer: Optimizer, state: State): void {
    this.#withCurrentShards(optimizer).loadStateDict(state);
    // The caller may hold on to the checkpoint, and no rank should keep the whole state.
    state.state = {};
  }

  override pendingGradients(optimizer: Optimizer): (Tensor | null)[] {
    this.#gradients.forgetCleared();
    return this.#sharded(optimizer).slots.map((slot) => {
      const { grad } = slot.shard;
      if (!grad) return this.#gradients.unsent(slot);
      return noGradScope(() => {
        const whole = zeros(slot.parameter.shape, { dtype: grad.dtype });
        this.#transport.slice(whole).copy_(grad.mul(this.#transport.size));
        return whole;
      });
    });
  }

  override loadPendingGradients(optimizer: Optimizer, gradients: readonly (Tensor | null)[]): void {
    super.loadPendingGradients(optimizer, gradients);
    this.#gradients.accumulate(this.settings.stage > 1);
  }

  /** Until they have finished too, other ranks may need this one for its shards of the weights, or for batch norm. */
  #serve(finished: Finished): void {
    if (this.settings.stage === 3 || this.relay) noGradScope(() => this.rounds.settle(finished));
  }

  #divide(module: Module): void {
    const { settings } = this;
    const undivided = unitsOf(module, settings)
      .map((unit) => unit.filter((parameter) => !this.#slotOf.has(parameter)))
      .filter((unit) => unit.length > 0);
    const units = noGradScope(() => this.#weights.divide(module, undivided));
    for (const slot of units.flat()) {
      this.#slotOf.set(slot.parameter, slot);
      owners.set(slot.parameter, this);
    }
    this.#gradients.add(units);
    const buffers = tensorMembers(module).filter(({ kind }) => kind === 'buffer');
    broadcastMembers(buffers, this.peers.group);
    this.#stopCheckpointing.push(checkpointModules(chosenModules(module, settings.checkpointingPolicy)));
    this.adoptBuffers(module);
  }

  /** Sends what these slots have of gradients that were assigned, or computed without a reduction. */
  #completeGradients(slots: readonly Slot[]): void {
    this.#gradients.forgetCleared();
    if (slots.some((slot) => this.#gradients.unsent(slot))) this.#gradients.accumulate(true);
  }

  /** Runs `body` while the optimizer holds the shards, and these their complete gradients. */
  #onShards(sharded: ShardedOptimizer, precision: PrecisionPlugin, body: () => void): void {
    this.#completeGradients(sharded.slots);
    // Each rank sees only the overflows in its own shards.
    precision.reduceOverflowWith(
      (found) => void scope(() => found.copy_(this.#overRanks('the scaler', found, 'max'))),
    );
    try {
      sharded.step(body);
    } finally {
      precision.reduceOverflowWith(null);
    }
  }

  #overRanks(point: string, value: Tensor, op: 'sum' | 'max'): Tensor {
    const { size, meet, group, device } = this.peers;
    meet(point, 0);
    return size === 1 ? value : reduced(value, op, group, device);
  }

  /** For each list of shards, the norm of all ranks' gradients. They stay on the device, so the host need not wait. */
  #normsOf(lists: readonly (readonly Tensor[])[], order: number): Tensor {
    const { device } = this.peers;
    const ownNorm = (shards: readonly Tensor[]): Tensor => {
      const gradients = shards.flatMap((shard) => gradientOf(shard) ?? []);
      return (
        gradients.length > 0 ? getTotalNorm(gradients, order).to(device) : zeros([], { device })
      ).double();
    };
    const own = stack(lists.map(ownNorm));
    const point = 'the norm of the gradients';
    if (order === Infinity) return this.#overRanks(point, own, 'max');
    return this.#overRanks(point, own.pow(order), 'sum').pow(1 / order);
  }

  #updateShards(slots: readonly Slot[]): void {
    noGradScope(() => this.#weights.toShards(slots));
    this.#transport.memory.wait();
  }

  #withCurrentShards(optimizer: Optimizer): ShardedOptimizer {
    const sharded = this.#sharded(optimizer);
    this.#updateShards(sharded.slots);
    return sharded;
  }

  #sharded(optimizer: Optimizer): ShardedOptimizer {
    let sharded = this.#optimizers.get(optimizer);
    sharded ??= new ShardedOptimizer(optimizer, this.#slotOf, this.#transport, this.settings);
    this.#optimizers.set(optimizer, sharded);
    return sharded;
  }

  #shardsWithGradients(optimizer: Optimizer): Tensor[] {
    const { slots } = this.#sharded(optimizer);
    this.#completeGradients(slots);
    const shards = slots.map(({ shard }) => shard);
    return scope(() => shards.filter((shard) => shard.numel() > 0 && gradientOf(shard)));
  }

  /** Allocates in a file. A full disk must not cost a run its result, so memory is the second choice. */
  readonly #allocateLarge: Allocate = (shape, dtype) => {
    try {
      return emptyInFile(shape, dtype, this.settings.folder);
    } catch {
      return onHost(shape, dtype);
    }
  };
}
