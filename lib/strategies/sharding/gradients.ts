// Sharded gradients. A unit's gradients leave as soon as the backward pass has made them all, and each rank adds
// its part of their mean to its shards. A parameter's own `grad` is then a token with no elements: reading it is
// an error that says why, and clearing it, as every `zeroGrad` does, clears the shard's gradient too.
import { MisconfigurationError } from '../../common/errors';
import { zerosLike, type DType, type RemovableHandle, type Tensor } from '../../tensor';
import { paged } from '../../tensor/paging';
import type { Pipeline } from './pipeline';
import type { Rounds } from './rounds';
import { noGradScope, type Slot, type Unit } from './slot';
import type { Transport } from './transport';

function refuseGradient(): never {
  throw new MisconfigurationError(
    "This gradient is sharded, so no rank has all of it. Use the module's clipGradients and manualBackward, " +
      "the strategy's gradientNorm, and zeroGrad without setToNone: false.",
  );
}

/** Reduces the gradients of one model. */
export class Gradients {
  readonly #slots: readonly Slot[];
  readonly #hooks = new Map<Slot, RemovableHandle>();
  readonly #tokens = new Map<Slot, Partial<Record<DType, Tensor>>>();
  /** The storage of the token that each parameter was last given, until a backward pass takes it away. */
  readonly #issued = new Map<Slot, Tensor['storageId']>();
  /** For each unit, the parameters that this backward pass has yet to reach. Empty if it reduces nothing. */
  #awaited: Set<Slot>[] = [];
  /** The slots whose shard gradients are more than zeros that were summed on behalf of other parameters. */
  readonly #reached = new Set<Slot>();
  readonly #pipeline: Pipeline;

  /** `prepare` gives a slot's shard the shape and dtype of its share. */
  constructor(
    private readonly units: readonly Unit[],
    private readonly transport: Transport,
    private readonly rounds: Rounds,
    private readonly prepare: (slot: Slot) => void,
  ) {
    this.#slots = units.flat();
    this.#pipeline = transport.pipeline();
  }

  /** Runs `backward`, and with `reduces` moves all gradients into the shards. */
  accumulate(reduces: boolean, backward?: () => void): void {
    noGradScope(() => this.#begin(reduces));
    try {
      backward?.();
    } finally {
      this.#awaited = [];
    }
    if (reduces) noGradScope(() => this.#finish());
  }

  /** Starts a reduction that some rank has asked for. This one gives what it has so far, which may be nothing. */
  serveReduce(unit: number): void {
    const slots = this.units[unit].filter(({ parameter }) => parameter.requiresGrad);
    const wholes = new Map<Slot, Tensor>();
    for (const slot of slots) {
      const { grad } = slot.parameter;
      if (grad) {
        wholes.set(slot, (grad.isSparse ? grad.toDense() : grad).contiguous());
        this.#reached.add(slot);
        slot.parameter.grad = null;
      }
      if (slot.shard.grad) continue;
      this.prepare(slot);
      slot.shard.grad = zerosLike(slot.shard);
    }
    const whole = (slot: Slot): Tensor | null => wholes.get(slot) ?? null;
    this.transport.reduce(this.#pipeline, slots, whole, (slot) => slot.shard.grad!);
  }

  /** Drops the shard gradient of each parameter whose `grad` has been cleared or assigned. */
  forgetCleared(): void {
    for (const [slot, token] of this.#issued) {
      const { grad } = slot.parameter;
      if (grad && !grad.isSparse && grad.storageId === token) continue;
      slot.shard.grad = null;
      this.#issued.delete(slot);
      this.#reached.delete(slot);
    }
  }

  /** The gradient that this rank has computed or been assigned, and has not yet sent. */
  unsent(slot: Slot): Tensor | null {
    return this.#issued.has(slot) ? null : slot.parameter.grad;
  }

  /** Leaves the parameters with no hooks and no gradients. */
  close(): void {
    for (const hook of this.#hooks.values()) hook.remove();
    for (const { parameter, shard } of this.#slots) parameter.grad = shard.grad = null;
    for (const tokens of this.#tokens.values()) for (const token of Object.values(tokens)) token.dispose();
  }

  #begin(reduces: boolean): void {
    this.forgetCleared();
    for (const slot of this.#issued.keys()) slot.parameter.grad = null;
    this.#issued.clear();
    if (!reduces) return;
    this.#awaited = this.units.map((slots, unit) => {
      const trained = slots.filter(({ parameter }) => parameter.requiresGrad);
      for (const slot of trained) {
        if (this.#hooks.has(slot)) continue;
        const hook = slot.parameter.registerPostAccumulateGradHook(() => this.#onReady(unit, slot));
        this.#hooks.set(slot, hook);
      }
      return new Set(trained);
    });
  }

  #onReady(unit: number, slot: Slot): void {
    const awaited = this.#awaited.at(unit);
    if (awaited?.delete(slot) && awaited.size === 0) noGradScope(() => this.rounds.ask('reduce', [unit]));
  }

  #finish(): void {
    this.units.forEach((slots, unit) => {
      const isLeft = slots.some(({ parameter }) => parameter.requiresGrad && parameter.grad);
      if (isLeft) noGradScope(() => this.rounds.ask('reduce', [unit]));
    });
    this.rounds.settle('a backward pass');
    this.#pipeline.finish();

    // A parameter that no rank used must have no gradient, or weight decay and momentum would move it.
    const reached = this.transport.any(this.#slots.map((slot) => this.#reached.has(slot)));
    this.#slots.forEach((slot, index) => {
      if (!reached[index]) slot.shard.grad = null;
      else if (!slot.parameter.grad) this.#issueToken(slot);
    });
  }

  #issueToken(slot: Slot): void {
    const { parameter, dtype } = slot;
    const tokens = this.#tokens.get(slot) ?? {};
    const token = (tokens[dtype] ??= paged(parameter.shape, dtype, parameter.device, refuseGradient).keep());
    parameter.grad = token;
    this.#tokens.set(slot, tokens);
    this.#issued.set(slot, token.storageId);
  }
}
