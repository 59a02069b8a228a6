// ZeRO (Rajbhandari et al., 2020) for one run of one model: the weights, the gradients and the optimizers, wired
// together. Every rank makes the same calls on it.
import type { GradientClipAlgorithm } from '../../core';
import type { ProcessGroup } from '../../distributed';
import type { Module } from '../../nn';
import { tensorMembers, type TensorMember } from '../../nn/members';
import { clipGradsWithNorm_, clipGradValue_, getTotalNorm } from '../../nn/utils';
import type { Optimizer } from '../../optim';
import { full, zeros, type Device, type DType, type Tensor } from '../../tensor';
import { returnMemoryPromptly } from '../../tensor/paging';
import { checkpointModules } from './activation-checkpointing';
import { emptyInFile } from './files';
import type { Allocate } from './gathering';
import { Gradients } from './gradients';
import { Pager } from './pager';
import { Rounds, type Meet } from './rounds';
import { chosenModules, type ShardingSettings } from './settings';
import { ShardedOptimizer } from './sharded-optimizer';
import { onHost, ShardedWeights } from './sharded-weights';
import { aside, type Slot } from './slot';
import { Transport } from './transport';
import { unitsOf } from './units';
import { ReplicatedWeights, type Weights } from './weights';

/** The ranks that share a model. */
export interface Ranks {
  group: ProcessGroup;
  meet: Meet;
  /** This rank's device. */
  device: Device;
}

/** Trains one model in shards. */
export class ShardingEngine {
  readonly weights: Weights;
  readonly #transport: Transport;
  readonly #rounds: Rounds;
  readonly #slotOf = new Map<Tensor, Slot>();
  readonly #optimizers = new Map<Optimizer, ShardedOptimizer>();
  readonly #isOnHost: boolean;
  #gradients: Gradients;
  /** Places and not tensors, because a module may assign a new tensor to a buffer. */
  #buffers: TensorMember[] = [];
  #stopCheckpointing: (() => void) | undefined;

  /** Under mixed precision, `autocast` is the dtype that the steps compute in. */
  constructor(
    private readonly module: Module,
    private readonly settings: ShardingSettings,
    private readonly ranks: Ranks,
    autocast: DType | undefined,
  ) {
    const { group, meet, device } = ranks;
    const shards = settings.offload ? 'cpu' : device;
    const transport = (this.#transport = new Transport(group, device, settings.bucketSize));
    const rounds = (this.#rounds = new Rounds(meet, {
      gather: (unit, wanted) => aside(() => pager.serveGather(unit, wanted)),
      publish: (unit) => aside(() => pager.servePublish(unit)),
      reduce: (unit) => aside(() => this.#gradients.serveReduce(unit)),
    }));
    const pager: Pager = new Pager(transport, rounds, settings, shards);
    const places = { device, autocast, inFiles: settings.parametersInFiles, outOfMemory: this.#outOfMemory };
    this.weights =
      settings.stage === 3
        ? new ShardedWeights(module, transport, rounds, pager, places)
        : new ReplicatedWeights(module, transport, { model: device, shards }, (all) =>
            group.broadcastCoalesced(all),
          );
    this.#gradients = new Gradients([], transport, rounds, () => undefined);
    this.#isOnHost = shards === 'cpu';
    if (this.#isOnHost) returnMemoryPromptly(true);
  }

  /** Shards the finished model. */
  setup(): void {
    const { module, settings, weights } = this;
    const units = aside(() => weights.divide(unitsOf(module, settings)));
    for (const slot of units.flat()) this.#slotOf.set(slot.parameter, slot);
    const prepare = (slot: Slot): void => void (settings.stage < 3 && weights.toShards([slot]));
    this.#gradients = new Gradients(units, this.#transport, this.#rounds, prepare);
    this.#buffers = tensorMembers(module).filter(({ kind }) => kind === 'buffer');
    this.shareBuffers();
    this.#buffers = this.#buffers.filter(({ persistent }) => persistent);
    this.#stopCheckpointing = checkpointModules(chosenModules(module, settings.checkpointingPolicy));
  }

  /** Gives every rank the buffers of rank 0, which are never sharded. */
  shareBuffers(): void {
    const buffers = this.#buffers.flatMap(
      ({ holder, field }) => (Reflect.get(holder, field) as Tensor | null) ?? [],
    );
    if (buffers.length > 0) this.ranks.group.broadcastCoalesced(buffers);
  }

  /** The sharded form of an optimizer of this model, with its shards up to date. */
  shard(optimizer: Optimizer): ShardedOptimizer {
    const sharded = this.#sharded(optimizer);
    aside(() => this.weights.toShards(sharded.slots));
    return sharded;
  }

  /** Runs a backward pass, or with none takes part in the other ranks'. Stage 1 reduces only when `sync`. */
  backward(sync: boolean, pass?: () => void): void {
    this.#gradients.accumulate(sync || this.settings.stage > 1, pass);
  }

  /** Runs `update`, which calls its argument and then steps `optimizer`, on the shards. The weights then follow. */
  step(optimizer: Optimizer, beforeUpdate: () => void, update: (beforeUpdate: () => void) => void): void {
    const sharded = this.#sharded(optimizer);
    const { slots } = sharded;
    this.#gradients.forgetCleared();
    if (slots.some((slot) => this.#gradients.unsent(slot))) this.backward(true);
    sharded.step(() =>
      update(() => {
        beforeUpdate();
        // Only now, because those hooks may read or change the weights.
        aside(() => this.weights.toShards(slots));
      }),
    );
    aside(() => this.weights.fromShards(slots.filter(({ shard }) => shard.grad)));
  }

  /** Multiplies the complete gradients of an optimizer's parameters. */
  scaleGradients(optimizer: Optimizer, factor: number): void {
    for (const shard of this.#shardsWithGradients(optimizer)) shard.grad?.mul_(factor);
  }

  /** The Euclidean norm of the complete gradients of an optimizer's parameters, over all ranks. */
  gradientNorm(optimizer: Optimizer): number {
    const own = aside(() =>
      getTotalNorm(this.#shardsWithGradients(optimizer).flatMap(({ grad }) => grad ?? [])).item(),
    );
    return Math.hypot(...this.ranks.meet('the norm of the gradients', own));
  }

  /** Clips them as if they were whole. */
  clipGradients(optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm): void {
    const shards = this.#shardsWithGradients(optimizer);
    if (algorithm === 'value') return clipGradValue_(shards, value);
    const norm = this.gradientNorm(optimizer);
    const dtype = shards.some((shard) => shard.dtype === 'float64') ? 'float64' : 'float32';
    aside(() => clipGradsWithNorm_(shards, value, full([], norm, { dtype })));
  }

  /** Whole tensors whose mean over the ranks is the gradient so far, as under any other strategy. */
  pendingGradients(optimizer: Optimizer): (Tensor | null)[] {
    this.#gradients.forgetCleared();
    return this.#sharded(optimizer).slots.map((slot) => {
      const { grad } = slot.shard;
      if (!grad) return this.#gradients.unsent(slot);
      return aside(() => {
        const whole = zeros(slot.parameter.shape, { dtype: grad.dtype });
        this.#transport.slice(whole).copy_(grad.mul(this.#transport.size));
        return whole;
      });
    });
  }

  /** Leaves an ordinary model on every rank, and ordinary optimizers on rank 0, unless the run `failed`. */
  close(failed: boolean): void {
    this.#transport.abandon();
    this.#stopCheckpointing?.();
    aside(() => this.#gradients.close());
    if (!failed) for (const sharded of this.#optimizers.values()) sharded.close(this.#outOfMemory);
    aside(() => this.weights.close(failed));
    if (this.#isOnHost) returnMemoryPromptly(false);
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

  /** In a file. A full disk must not cost a run its result, so memory is the second choice. */
  readonly #outOfMemory: Allocate = (shape, dtype) => {
    try {
      return emptyInFile(shape, dtype, this.settings.folder);
    } catch {
      return onHost(shape, dtype);
    }
  };
}
