// ZeRO (Rajbhandari et al., 2020) for one module: its weights, its gradients and its optimizers, wired together.
import type { Awaitable, GradientClipAlgorithm, State } from '../../core';
import type { Module } from '../../nn';
import { tensorMembers } from '../../nn/members';
import type { StateDict } from '../../nn/state-dict';
import { clipGradsWithNorm_, clipGradValue_, getTotalNorm } from '../../nn/utils';
import type { Optimizer } from '../../optim';
import { gradientOf, scope, zeros, type DType, type Tensor } from '../../tensor';
import { backendOf } from '../../tensor/device-backends';
import { returnMemoryPromptly } from '../../tensor/paging';
import { broadcastMembers, DistributedPlacement, type Peers } from '../placement/distributed-placement';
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

/** A module whose training state is divided among the ranks. */
export class ShardedPlacement extends DistributedPlacement {
  readonly #weights: Weights;
  readonly #transport: Transport;
  readonly #slotOf = new Map<Tensor, Slot>();
  readonly #optimizers = new Map<Optimizer, ShardedOptimizer>();
  #gradients: Gradients;
  #isInStep = false;
  #stopCheckpointing: (() => void) | undefined;

  /** Under mixed precision, `autocast` is the dtype that the steps compute in. */
  constructor(
    module: Module,
    peers: Peers,
    private readonly settings: ShardingSettings,
    autocast: DType | undefined,
  ) {
    super(module, peers);
    const { rounds } = this;
    const { ranks, group, device } = peers;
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
        ? new ShardedWeights(module, transport, rounds, pager, places)
        : new ReplicatedWeights(module, transport, (all) => group.broadcastCoalesced(all));
    this.#gradients = new Gradients([], transport, rounds, ranks, this.#weights);
    if (this.#isOnHost) returnMemoryPromptly(true);
  }

  get #isOnHost(): boolean {
    return backendOf(this.#transport.memory.device).isHost;
  }

  override build(create: () => Awaitable<void>): Awaitable<void> {
    return this.#weights.build(create);
  }

  override setup(): void {
    const { module, settings } = this;
    const units = noGradScope(() => this.#weights.divide(unitsOf(module, settings)));
    for (const slot of units.flat()) this.#slotOf.set(slot.parameter, slot);
    this.#gradients = new Gradients(units, this.#transport, this.rounds, this.peers.ranks, this.#weights);
    const buffers = tensorMembers(module).filter(({ kind }) => kind === 'buffer');
    broadcastMembers(buffers, this.peers.group);
    this.#stopCheckpointing = checkpointModules(chosenModules(module, settings.checkpointingPolicy));
    this.shareBatchStatistics();
  }

  override setupOptimizers(optimizers: readonly Optimizer[]): void {
    for (const optimizer of optimizers) this.#withCurrentShards(optimizer);
  }

  /** Leaves an ordinary module on every rank, and ordinary optimizers on rank 0, unless the run `failed`. */
  override close(failed: boolean): void {
    super.close(failed);
    this.#transport.abandon();
    this.#stopCheckpointing?.();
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
    this.#gradients.forgetCleared();
    if (slots.some((slot) => this.#gradients.unsent(slot))) this.#gradients.accumulate(true);
    // Each rank sees only the overflows in its own shards.
    update.precision.reduceOverflowWith(
      (found) => void scope(() => found.copy_(this.#overRanks(found, 'max'))),
    );
    try {
      sharded.step(() => super.optimizerStep(optimizer, { ...update, beforeUpdate }));
    } finally {
      update.precision.reduceOverflowWith(null);
    }
    noGradScope(() => this.#weights.fromShards(slots.filter(({ shard }) => gradientOf(shard))));
  }

  override scaleGradients(optimizer: Optimizer, factor: number): void {
    scope(() => this.#shardsWithGradients(optimizer).forEach((shard) => gradientOf(shard)?.mul_(factor)));
  }

  /** The Euclidean norm of the complete gradients of an optimizer's parameters, over all ranks. */
  gradientNorm(optimizer: Optimizer): number {
    return noGradScope(() => this.#normOf(this.#shardsWithGradients(optimizer)).item());
  }

  override clipGradients(optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm): void {
    const shards = this.#shardsWithGradients(optimizer);
    if (algorithm === 'value') return clipGradValue_(shards, value);
    const dtype = shards.some((shard) => shard.dtype === 'float64') ? 'float64' : 'float32';
    noGradScope(() => clipGradsWithNorm_(shards, value, this.#normOf(shards).to(dtype)));
  }

  override modelState(): StateDict {
    return this.#weights.stateDict();
  }

  override loadModelState(state: StateDict, strict: boolean): void {
    this.#weights.edit(() => super.loadModelState(state, strict));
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

  #overRanks(value: Tensor, op: 'sum' | 'max'): Tensor {
    return this.peers.ranks.reduce(value, op, this.peers.device);
  }

  /** The norm of all ranks' gradients of these shards. It stays on the device, so the host need not wait. */
  #normOf(shards: readonly Tensor[]): Tensor {
    const gradients = shards.flatMap((shard) => gradientOf(shard) ?? []);
    const own = gradients.length > 0 ? getTotalNorm(gradients) : zeros([], { device: this.peers.device });
    return this.#overRanks(own.double().square(), 'sum').sqrt();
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
    this.#gradients.forgetCleared();
    const shards = this.#sharded(optimizer).slots.map(({ shard }) => shard);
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
