// Sharded gradients. A unit's gradients leave as soon as the backward pass has made them all, and each rank adds
// its part of their mean to its shards. A parameter's own `grad` is then a token with no elements: reading it is
// an error that says why, and clearing it, as every `zeroGrad` does, clears the shard's gradient too.
import { MisconfigurationError } from '../../common/errors';
import { gradientOf, scope, type DType, type Tensor } from '../../tensor';
import { onAccumulated } from '../../tensor/autograd/hooks';
import { paged } from '../../tensor/paging';
import type { Peers } from '../placement/distributed-placement';
import type { Pipeline } from './pipeline';
import type { Rounds } from '../placement/rounds';
import { noGradScope, type Slot, type Unit } from './slot';
import type { Gradient, Transport } from './transport';
import type { Weights } from './weights';

function refuseGradient(): never {
  throw new MisconfigurationError(
    'This gradient is sharded, so no rank has all of it. Use gradNorm, the clipGradients of the module or the ' +
      'Fabric, manualBackward or fabric.backward, and zeroGrad without setToNone: false.',
  );
}

/** The gradient that this rank has computed for `slot`, in the layout in which it travels. */
function denseGradientOf({ parameter }: Slot): Tensor | null {
  const gradient = gradientOf(parameter);
  return gradient && (gradient.isSparse ? gradient.toDense() : gradient).contiguous();
}

/** Reduces the gradients of one placement. */
export class Gradients {
  readonly #units: Unit[] = [];
  readonly #slots: Slot[] = [];
  /** What removes the hook of each parameter that has one. */
  readonly #hooks = new Map<Slot, () => void>();
  readonly #tokens = new Map<Slot, Partial<Record<DType, Tensor>>>();
  /** The storage of the token that each parameter was last given, until a backward pass takes it away. */
  readonly #issued = new Map<Slot, Tensor['storageId']>();
  /** For each unit, the parameters that this backward pass has yet to reach. Empty if it reduces nothing. */
  #awaited: Set<Slot>[] = [];
  /** The slots that have been trainable since the last reduction. They are the same on every rank. */
  readonly #trained = new Set<Slot>();
  /** The slots that a backward pass has reached. A unit travels whole, so the others' shard gradients hold only zeros. */
  readonly #reached = new Set<Slot>();
  readonly #pipeline: Pipeline;

  constructor(
    private readonly transport: Transport,
    private readonly rounds: Rounds,
    private readonly ranks: Pick<Peers, 'any'>,
    private readonly weights: Weights,
  ) {
    this.#pipeline = transport.pipeline();
  }

  /** Takes charge of further units. */
  add(units: readonly Unit[]): void {
    this.#units.push(...units);
    this.#slots.push(...units.flat());
  }

  /** Runs `backward`, and with `reduces` moves all gradients into the shards. */
  accumulate(reduces: boolean, backward?: () => void): void {
    noGradScope(() => this.#begin(reduces));
    try {
      backward?.();
    } finally {
      this.#awaited = [];
    }
    noGradScope(() => (reduces ? this.#finishReduction() : this.#finishLocally()));
  }

  /** Starts a reduction that some rank has asked for. This one gives what it has so far, which may be nothing. */
  serveReduce(unit: number): void {
    const slots = this.#units[unit].filter((slot) => this.#trained.has(slot));
    const gradients = slots.map((slot): Gradient => {
      const { parameter, shard, numel, dtype } = slot;
      const whole = denseGradientOf(slot);
      if (whole) this.#reached.add(slot);
      parameter.grad = null;
      const isFirst = !gradientOf(shard);
      if (isFirst) {
        this.weights.allocate(slot);
        shard.grad = this.transport.memory.empty(shard.numel(), shard.dtype);
      }
      return { numel, dtype, whole, shard, isFirst };
    });
    this.transport.reduce(this.#pipeline, gradients);
  }

  /** Drops the shard gradient of each parameter whose `grad` has been cleared or assigned. */
  forgetCleared(): void {
    scope(() => {
      for (const [slot, token] of this.#issued) {
        const gradient = gradientOf(slot.parameter);
        if (gradient && !gradient.isSparse && gradient.storageId === token) continue;
        this.#dropShardGradient(slot);
        this.#issued.delete(slot);
      }
    });
  }

  /** The gradient that this rank has computed or been assigned, and has not yet sent. */
  unsent(slot: Slot): Tensor | null {
    return this.#issued.has(slot) ? null : slot.parameter.grad;
  }

  /** Leaves the parameters with no hooks and no gradients. */
  close(): void {
    for (const remove of this.#hooks.values()) remove();
    for (const { parameter, shard } of this.#slots) parameter.grad = shard.grad = null;
    for (const tokens of this.#tokens.values()) for (const token of Object.values(tokens)) token.dispose();
  }

  #begin(reduces: boolean): void {
    this.forgetCleared();
    for (const slot of this.#issued.keys()) slot.parameter.grad = null;
    this.#issued.clear();
    for (const slot of this.#slots) if (slot.parameter.requiresGrad) this.#trained.add(slot);
    if (!reduces) return;
    this.#awaited = this.#units.map((slots, unit) => {
      const trained = slots.filter(({ parameter }) => parameter.requiresGrad);
      for (const slot of trained) {
        if (this.#hooks.has(slot)) continue;
        const remove = onAccumulated(slot.parameter, () => this.#onReady(unit, slot));
        this.#hooks.set(slot, remove);
      }
      return new Set(trained);
    });
  }

  #onReady(unit: number, slot: Slot): void {
    const awaited = this.#awaited.at(unit);
    if (awaited?.delete(slot) && awaited.size === 0) noGradScope(() => this.rounds.ask('reduce', [unit]));
  }

  #finishReduction(): void {
    this.#units.forEach((slots, unit) => {
      const isLeft = scope(() => slots.some((slot) => this.#trained.has(slot) && gradientOf(slot.parameter)));
      if (isLeft) noGradScope(() => this.rounds.ask('reduce', [unit]));
    });
    this.rounds.settle('a backward pass');
    this.#pipeline.finish();
    this.transport.memory.wait();
    this.#trained.clear();

    // A parameter that no rank used must have no gradient, or weight decay and momentum would move it.
    const reached = this.ranks.any(this.#slots.map((slot) => this.#reached.has(slot)));
    this.#slots.forEach((slot, index) => {
      if (reached[index]) this.#reached.add(slot);
      else this.#dropShardGradient(slot);
      if (reached[index] && !gradientOf(slot.parameter)) this.#issueToken(slot);
    });
  }

  /** Makes each parameter's `grad` stand for all of its gradient again, so that clearing it clears everything. */
  #finishLocally(): void {
    for (const slot of this.#slots) {
      const reduced = gradientOf(slot.shard);
      if (!reduced) continue;
      const whole = denseGradientOf(slot);
      if (!whole) {
        this.#issueToken(slot);
        continue;
      }
      this.transport.slice(whole).add_(reduced.to(whole.device), { alpha: this.transport.size });
      slot.parameter.grad = whole;
      this.#dropShardGradient(slot);
    }
  }

  #dropShardGradient(slot: Slot): void {
    slot.shard.grad = null;
    this.#reached.delete(slot);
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
