// Keeps the copies of a module alike: their gradients through a Reducer, and their buffers by broadcast.
import { Reducer, type ProcessGroup, type ReducerOptions } from '../distributed';
import { Embedding, EmbeddingBag, type Module } from '../nn';
import { tensorMembers, type TensorMember } from '../nn/members';
import type { Tensor } from '../tensor';

/** How a {@link GradientSync} works. */
export interface GradientSyncOptions extends Omit<ReducerOptions, 'sparse'> {
  broadcastBuffers?: boolean;
}

/** One rank's part in averaging a module's gradients. */
export class GradientSync {
  readonly #parameters: readonly Tensor[];
  readonly #sparse: ReadonlySet<Tensor>;
  /** Places and not tensors, because a module may assign a new tensor to a buffer. */
  readonly #buffers: readonly TensorMember[];
  /** Which of the parameters the reducer has. */
  #covered: readonly boolean[] = [];
  #reducer: Reducer | undefined;

  constructor(
    private readonly group: ProcessGroup,
    private readonly module: Module,
    private readonly options: GradientSyncOptions,
  ) {
    this.#parameters = module.parameters();
    const tables = module
      .modules()
      .filter((child) => child instanceof Embedding || child instanceof EmbeddingBag);
    this.#sparse = new Set(tables.filter(({ sparse }) => sparse).map(({ weight }) => weight));
    const members = options.broadcastBuffers === false ? [] : tensorMembers(module);
    this.#buffers = members.filter(({ kind, persistent }) => kind === 'buffer' && persistent);
  }

  /** Runs `backward`, and with `sync` averages what has accumulated. Gives the names of unexpectedly unused parameters. */
  backward(loss: Tensor, sync: boolean, backward: () => void): string[] {
    const reducer = this.#currentReducer();
    if (!sync || !reducer) {
      backward();
      return [];
    }
    const unused = reducer.reduce(loss, backward);
    if (unused.length > 0)
      return [...this.module.namedParameters()].flatMap(([name, value]) =>
        unused.includes(value) ? name : [],
      );
    this.#broadcastBuffers();
    return [];
  }

  /** Takes part in the other ranks' synchronised backward pass, without one of its own. */
  contributeAccumulated(): void {
    this.#currentReducer()?.reduceAccumulated();
    this.#broadcastBuffers();
  }

  /** See {@link Reducer.noteAccumulated}. */
  noteAccumulated(): void {
    this.#currentReducer()?.noteAccumulated();
  }

  close(): void {
    this.#reducer?.close();
  }

  /** Follows freezing and unfreezing. Where unused parameters are allowed, a frozen one simply stays in. */
  #currentReducer(): Reducer | undefined {
    const tolerant = this.options.findUnusedParameters === true;
    const isCurrent = (parameter: Tensor, i: number): boolean =>
      (tolerant && this.#covered[i]) || parameter.requiresGrad === this.#covered[i];
    if (this.#parameters.every(isCurrent)) return this.#reducer;

    const trainable = this.#parameters.map(({ requiresGrad }) => requiresGrad);
    this.#covered = trainable.map((isTrainable, i) => isTrainable || (tolerant && this.#covered[i] === true));
    const covered = this.#parameters.filter((_, i) => this.#covered[i]);
    const frozen = covered.filter(({ requiresGrad }) => !requiresGrad);
    this.#reducer?.close();
    for (const parameter of frozen) parameter.requiresGrad = true;
    this.#reducer =
      covered.length > 0
        ? new Reducer(this.group, covered, { ...this.options, sparse: this.#sparse })
        : undefined;
    for (const parameter of frozen) parameter.requiresGrad = false;
    return this.#reducer;
  }

  /** After the backward pass and not before the forward one, so that evaluation also finds them alike. */
  #broadcastBuffers(): void {
    if (this.#buffers.length === 0) return;
    this.group.broadcastCoalesced(
      this.#buffers.flatMap(({ holder, field }) => (Reflect.get(holder, field) as Tensor | null) ?? []),
    );
  }
}
