// Where a Fabric's modules are, from its launch to its teardown. Under DDP each has a placement of its own, and a
// backward pass goes through those that its loss depends on. Under a sharded strategy they all share one.
import { MisconfigurationError } from '../common/errors';
import type { Awaitable } from '../core';
import { findDisagreement } from '../distributed';
import { Module } from '../nn';
import type { Optimizer } from '../optim';
import type { Strategy } from '../strategies';
import { DistributedPlacement } from '../strategies/placement/distributed-placement';
import { ModelPlacement, parametersOf, type Forward } from '../strategies/placement/model-placement';
import { ShardedPlacement } from '../strategies/sharding';
import type { Tensor } from '../tensor';
import type { FabricCompilation } from './compilation';

const BACKWARD = 'a backward pass';

/** The placements of one launch. */
export class Placements {
  /** The number of backward passes so far. */
  backwardPasses = 0;
  isClosed = false;
  /** The placement of all modules, under a sharded strategy. */
  readonly sharded: ShardedPlacement | undefined;
  /** For what belongs to no module that has been set up. */
  readonly #local = new ModelPlacement(new Module());
  readonly #ofModule = new WeakMap<Module, ModelPlacement>();
  readonly #ofParameter = new WeakMap<Tensor, ModelPlacement>();
  /** The placements that communicate, in the order that all ranks have, and their optimizers. */
  readonly #distributed = new Map<ModelPlacement, Optimizer[]>();
  readonly #optimizers = new WeakSet<Optimizer>();
  /** The modules that are inside `noBackwardSync`. */
  readonly #unsynced = new Set<Module>();
  /** The modules whose placements communicate. */
  readonly #modules: Module[] = [];
  #isInForward = false;

  constructor(
    readonly strategy: Strategy,
    readonly compilation: FabricCompilation,
  ) {
    const placement = strategy.isSharded ? strategy.newPlacement(new Module()) : undefined;
    if (placement instanceof ShardedPlacement) this.#distributed.set((this.sharded = placement), []);
  }

  /** Whether `module` has been set up. */
  has(module: Module): boolean {
    return !this.isClosed && this.#ofModule.has(module);
  }

  /** Whether `optimizer` has been set up. */
  hasOptimizer(optimizer: Optimizer): boolean {
    return this.#optimizers.has(optimizer);
  }

  /** The placement of the module whose parameters `optimizer` updates. */
  of(optimizer: Optimizer): ModelPlacement {
    if (this.#distributed.size === 0) return this.#local;
    const placed = parametersOf(optimizer).find((parameter) => this.#ofParameter.has(parameter));
    return (placed && this.#ofParameter.get(placed)) ?? this.#local;
  }

  /** Runs code that creates layers. */
  build<T>(create: () => Awaitable<T>): Awaitable<T> {
    this.serveOthers();
    return this.sharded ? this.sharded.build(create) : create();
  }

  /** Converts `module` to the precision, puts it on the device, and gives it the weights of rank 0. */
  async add(call: string, module: Module, moveToDevice: boolean): Promise<void> {
    const { strategy, sharded } = this;
    if (sharded && !moveToDevice) {
      throw new MisconfigurationError(
        `${call}: ${strategy.constructor.name} puts every shard on its rank's device. Leave moveToDevice out.`,
      );
    }
    await this.build(() => strategy.precisionPlugin.convertModule(module));
    const placement = sharded ?? strategy.newPlacement(module);
    if (sharded) sharded.add(module);
    else {
      await placement.setup(moveToDevice ? strategy.rootDevice : null);
      placement.equalize();
      placement.setupOptimizers([]);
    }
    this.#ofModule.set(module, placement);
    this.compilation.add(module);
    if (!(placement instanceof DistributedPlacement)) return;
    this.#distributed.set(placement, []);
    this.#modules.push(module);
    for (const parameter of module.parameters()) this.#ofParameter.set(parameter, placement);
  }

  /** Tells DDP of an optimizer. Sharding waits for its first use, by when all its modules have been set up. */
  addOptimizer(optimizer: Optimizer): void {
    this.#refuseLateParameters(optimizer);
    this.#optimizers.add(optimizer);
    const placement = this.of(optimizer);
    const optimizers = this.#distributed.get(placement);
    if (!optimizers || this.sharded) return;
    optimizers.push(optimizer);
    placement.setupOptimizers(optimizers);
  }

  /** Runs a forward pass of `module`. One that is inside another is a part of that. */
  forward(module: Module, args: readonly unknown[], pass: Forward): unknown {
    if (this.#isInForward || this.isClosed) return pass(args);
    this.#isInForward = true;
    try {
      return this.compilation.forward(() => this.#ofModule.get(module)!.forward('call', args, pass));
    } finally {
      this.#isInForward = false;
    }
  }

  /** Runs `body`, whose backward passes only add to the gradients that `module` has on this rank. */
  withoutSync<T>(module: Module, body: () => T): T {
    if (this.#unsynced.has(module)) return body();
    this.#unsynced.add(module);
    try {
      return body();
    } finally {
      this.#unsynced.delete(module);
    }
  }

  /** Runs `pass`, the backward pass from `loss`. It `isPartial` if it leaves out parameters that the loss depends on. */
  backward(loss: Tensor, pass: () => void, isPartial: boolean): void {
    this.backwardPasses++;
    try {
      this.#backward(loss, pass, isPartial);
    } finally {
      this.compilation.endStep();
    }
  }

  #backward(loss: Tensor, pass: () => void, isPartial: boolean): void {
    if (this.#distributed.size === 0) return pass();
    this.serveOthers();
    if (this.sharded) return this.sharded.backward(loss, this.#unsynced.size < this.#modules.length, pass);

    const all = [...this.#distributed.keys()];
    const unsynced = all.filter(({ module }) => this.#unsynced.has(module));
    const { due, isAlike } =
      unsynced.length < all.length ? this.#agreeOnDue(all, loss) : { due: [], isAlike: true };
    // Buckets may leave during the pass only if every rank fills the same ones.
    const overlaps = isAlike && !isPartial;
    const through = (inner: () => void, placement: ModelPlacement) => (): void =>
      placement.backward(loss, overlaps && due.includes(placement), inner);
    [...unsynced, ...due].reduce(through, pass)();
    if (!overlaps) for (const placement of due) placement.skipBackward(true);
  }

  /** Blocks while other ranks still need this one's shards or batch-norm sums. It comes before each collective. */
  serveOthers(): void {
    for (const placement of this.#distributed.keys()) placement.serveOthers();
  }

  /** Leaves ordinary modules and optimizers. If the job has `failed`, the other ranks cannot be reached. */
  close(failed: boolean): void {
    const placements = [...this.#distributed.keys()];
    this.#distributed.clear();
    this.isClosed = true;
    for (const placement of placements) placement.close(failed);
  }

  /** A parameter that its module gained after `add` would train on each rank by itself. */
  #refuseLateParameters(optimizer: Optimizer): void {
    const unplaced = new Set(parametersOf(optimizer).filter((each) => !this.#ofParameter.has(each)));
    for (const module of this.#modules) {
      const late = module.namedParameters().find(([, parameter]) => unplaced.has(parameter));
      if (!late) continue;
      throw new MisconfigurationError(
        `Fabric: ${module.constructor.name} got '${late[0]}' after it was set up, so the ranks would not share it. ` +
          'Add layers and LoRA adapters before setup.',
      );
    }
  }

  /** The placements whose gradients some rank is about to complete, and whether each rank has the same ones. */
  #agreeOnDue(all: ModelPlacement[], loss: Tensor): { due: ModelPlacement[]; isAlike: boolean } {
    const meet = (point: string, value?: number): number[] => this.strategy.meetRanks(point, value);
    const own = all.map((placement) => !this.#unsynced.has(placement.module) && placement.isReachedBy(loss));
    const isAlike = findDisagreement(meet, BACKWARD, own.join()) === undefined;
    return {
      due: all.filter((_, i) => (isAlike ? own[i] : meet(BACKWARD, Number(own[i])).includes(1))),
      isAlike,
    };
  }
}
