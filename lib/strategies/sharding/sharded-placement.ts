// ZeRO (Rajbhandari et al., 2020) for one module: its weights, its gradients and its optimizers, wired together.
import { MisconfigurationError } from '../../common/errors';
import type { Awaitable, GradientClipAlgorithm, State } from '../../core';
import type { Module } from '../../nn';
import { tensorMembers } from '../../nn/members';
import type { StateDict } from '../../nn/state-dict';
import { clipGradsWithNorm_, clipGradValue_, getTotalNorm } from '../../nn/utils';
import type { Optimizer } from '../../optim';
import { full, zeros, type DType, type Tensor } from '../../tensor';
import { returnMemoryPromptly } from '../../tensor/paging';
import { broadcastMembers, DistributedPlacement, type Peers } from '../placement/distributed-placement';
import type { Forward, StepKind, Update } from '../placement/model-placement';
import { checkpointModules } from './activation-checkpointing';
import { emptyInFile } from './files';
import type { Allocate } from './gathering';
import { Gradients } from './gradients';
import { Pager } from './pager';
import { Rounds, type Finished } from './rounds';
import { chosenModules, type ShardingSettings } from './settings';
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
  readonly #rounds: Rounds;
  readonly #slotOf = new Map<Tensor, Slot>();
  readonly #optimizers = new Map<Optimizer, ShardedOptimizer>();
  readonly #isOnHost: boolean;
  #gradients: Gradients;
  #isInStep = false;
  /** Whether a training step has ended, and its backward pass has yet to come. */
  #awaitsBackward = false;
  #stopCheckpointing: (() => void) | undefined;

  /** Under mixed precision, `autocast` is the dtype that the steps compute in. */
  constructor(
    module: Module,
    peers: Peers,
    private readonly settings: ShardingSettings,
    autocast: DType | undefined,
  ) {
    super(module, peers);
    const { ranks, group, device } = peers;
    const shards = settings.offload ? 'cpu' : device;
    const transport = (this.#transport = new Transport(group, device, settings.bucketSize));
    const rounds = (this.#rounds = new Rounds(ranks, {
      gather: (unit, wanted) => noGradScope(() => pager.serveGather(unit, wanted)),
      publish: (unit) => noGradScope(() => pager.servePublish(unit)),
      reduce: (unit) => noGradScope(() => this.#gradients.serveReduce(unit)),
    }));
    const pager: Pager = new Pager(transport, rounds, settings, shards);
    const places = {
      device,
      autocast,
      inFiles: settings.parametersInFiles,
      allocateLarge: this.#allocateLarge,
    };
    this.#weights =
      settings.stage === 3
        ? new ShardedWeights(module, transport, rounds, pager, places)
        : new ReplicatedWeights(module, transport, { model: device, shards }, (all) =>
            group.broadcastCoalesced(all),
          );
    this.#gradients = new Gradients([], transport, rounds, () => undefined);
    this.#isOnHost = shards === 'cpu';
    if (this.#isOnHost) returnMemoryPromptly(true);
  }

  override build(create: () => Awaitable<void>): Awaitable<void> {
    return this.#weights.build(create);
  }

  override async setup(): Promise<void> {
    const { module, settings } = this;
    const units = noGradScope(() => this.#weights.divide(unitsOf(module, settings)));
    for (const slot of units.flat()) this.#slotOf.set(slot.parameter, slot);
    const prepare = (slot: Slot): void => void (settings.stage < 3 && this.#weights.toShards([slot]));
    this.#gradients = new Gradients(units, this.#transport, this.#rounds, prepare);
    const buffers = tensorMembers(module).filter(({ kind }) => kind === 'buffer');
    broadcastMembers(buffers, this.peers.group);
    this.#stopCheckpointing = checkpointModules(chosenModules(module, settings.checkpointingPolicy));
    await this.shareBatchStatistics();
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
    this.#awaitsBackward = kind === 'training';
    if (output == null) this.#checkMaySkip();
    this.#endPass('a step', this.#awaitsBackward);
    return output;
  }

  override serveOthers(): void {
    this.#endPass('its batches', false);
  }

  /** Stage 1 reduces the gradients only with `sync`, and later stages always. */
  override backward(_loss: Tensor | null, sync: boolean, pass?: () => void): void {
    this.#awaitsBackward = false;
    noGradScope(() => this.#weights.beginPass());
    // No gradient may reach a rank that is still in its forward pass, and has yet to clear its own.
    if (this.#isInStep) this.#endPass('a forward pass', true);
    this.#gradients.accumulate(sync || this.settings.stage > 1, pass);
    this.#endPass('a backward pass', this.#isInStep);
    if (sync) this.broadcastBuffers();
  }

  override skipBackward(sync: boolean): void {
    this.#checkMaySkip();
    this.backward(null, sync);
  }

  /** Steps the optimizer on the shards. The weights then follow. */
  override optimizerStep(optimizer: Optimizer, update: Update): void {
    const sharded = this.#sharded(optimizer);
    const { slots } = sharded;
    const beforeUpdate = (): void => {
      update.beforeUpdate();
      // This comes second, because the hooks in `beforeUpdate` may read or change the weights.
      noGradScope(() => this.#weights.toShards(slots));
    };
    this.#gradients.forgetCleared();
    if (slots.some((slot) => this.#gradients.unsent(slot))) this.#gradients.accumulate(true);
    // Each rank sees only the overflows in its own shards.
    update.precision.reduceOverflowWith((found) =>
      found.fill_(Math.max(...this.peers.ranks.meet('the scaler', found.item()))),
    );
    try {
      sharded.step(() => super.optimizerStep(optimizer, { ...update, beforeUpdate }));
    } finally {
      update.precision.reduceOverflowWith(null);
    }
    noGradScope(() => this.#weights.fromShards(slots.filter(({ shard }) => shard.grad)));
  }

  override scaleGradients(optimizer: Optimizer, factor: number): void {
    for (const shard of this.#shardsWithGradients(optimizer)) shard.grad?.mul_(factor);
  }

  /** The Euclidean norm of the complete gradients of an optimizer's parameters, over all ranks. */
  gradientNorm(optimizer: Optimizer): number {
    const own = noGradScope(() =>
      getTotalNorm(this.#shardsWithGradients(optimizer).flatMap(({ grad }) => grad ?? [])).item(),
    );
    return Math.hypot(...this.peers.ranks.meet('the norm of the gradients', own));
  }

  override clipGradients(optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm): void {
    const shards = this.#shardsWithGradients(optimizer);
    if (algorithm === 'value') return clipGradValue_(shards, value);
    const norm = this.gradientNorm(optimizer);
    const dtype = shards.some((shard) => shard.dtype === 'float64') ? 'float64' : 'float32';
    noGradScope(() => clipGradsWithNorm_(shards, value, full([], norm, { dtype })));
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

  #endPass(finished: Finished, backwardFollows: boolean): void {
    noGradScope(() => this.#weights.endPass(finished, backwardFollows));
  }

  #checkMaySkip(): void {
    if (!this.relay || !this.#awaitsBackward) return;
    throw new MisconfigurationError(
      `${this.module.constructor.name}.trainingStep skipped a batch, which sharding ` +
        'does not allow together with synchronised batch norm. Return the loss multiplied by 0.',
    );
  }

  #withCurrentShards(optimizer: Optimizer): ShardedOptimizer {
    const sharded = this.#sharded(optimizer);
    noGradScope(() => this.#weights.toShards(sharded.slots));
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
    return this.#sharded(optimizer).slots.flatMap(({ shard }) =>
      shard.grad && shard.numel() > 0 ? shard : [],
    );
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
