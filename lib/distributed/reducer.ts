// Averages gradients over a group in buckets, each of which leaves as soon as the backward pass has filled it.
import { leadsTo } from '../capture';
import {
  autograd,
  enableGrad,
  ops,
  scope,
  zeros,
  zerosLike,
  type RemovableHandle,
  type Tensor,
} from '../tensor';
import type { Opaque } from '../tensor/native';
import { native } from './native';
import type { ProcessGroup } from './process-group';

/** How a {@link Reducer} works. */
export interface ReducerOptions {
  /** The size of a bucket, in mebibytes. Default: 25. */
  bucketCapMb?: number;
  /** Searches each graph for the parameters that it leaves out. One that all ranks leave out keeps its gradient. */
  findUnusedParameters?: boolean;
  /** Makes the gradients views of the buckets, which saves a copy of each. */
  gradientAsBucketView?: boolean;
  /** The parameters whose gradients are sparse. */
  sparse?: ReadonlySet<Tensor>;
}

/** A node that leads to every parameter and gives none a gradient. */
class NoGradient extends autograd.Function {
  static forward(_ctx: autograd.FunctionCtx, ..._parameters: Tensor[]): Tensor {
    return zeros([]);
  }

  static backward(ctx: autograd.FunctionCtx): null[] {
    return ctx.needsInputGrad.map(() => null);
  }
}

/** libtorch's Reducer. A backward pass that does not go through it only accumulates, on its own rank. */
export class Reducer {
  readonly #native: Opaque<'reducer'>;
  readonly #group: ProcessGroup;
  readonly #sparse: readonly Tensor[];
  readonly #hooks: RemovableHandle[];

  /** Every member passes the same `parameters`, in the same order. It communicates nothing yet. */
  constructor(
    group: ProcessGroup,
    readonly parameters: readonly Tensor[],
    {
      bucketCapMb = 25,
      findUnusedParameters = false,
      gradientAsBucketView = false,
      sparse,
    }: ReducerOptions = {},
  ) {
    this.#group = group;
    this.#sparse = parameters.filter((parameter) => sparse?.has(parameter));
    this.#native = native.newReducer(
      group.native,
      parameters.map(({ handle }) => handle),
      parameters.map((parameter) => sparse?.has(parameter) ?? false),
      Math.ceil(bucketCapMb * 2 ** 20),
      findUnusedParameters,
      gradientAsBucketView,
    );
    // A sparse gradient is divided in place, and its values may be memory that other nodes have yet to read.
    this.#hooks = this.#sparse.map((parameter) => parameter.registerHook((gradient) => gradient.clone()));
  }

  /**
   * Runs `backward`, which starts from `loss`, and leaves the average of all members' accumulated gradients.
   * Gives the parameters that it failed to reach. If there are any, the other members are still waiting.
   */
  reduce(loss: Tensor, backward: () => void): Tensor[] {
    this.prepare([loss]);
    backward();
    return Array.from(
      native.unreachedParameters(this.#native, loss.handle),
      (index) => this.parameters[index],
    );
  }

  /** @internal Makes the next backward pass, which goes through `outputs`, average the gradients. */
  prepare(outputs: readonly Tensor[]): void {
    this.#group.onStart?.(false);
    native.prepareReducer(
      this.#native,
      outputs.map(({ handle }) => handle),
    );
  }

  /** @internal Whether that pass has reached some of the parameters and not the others. */
  get isUnfinished(): boolean {
    return native.isReductionUnfinished(this.#native);
  }

  /** @internal Whether `loss` depends on any of the parameters. */
  isReachedBy(loss: Tensor): boolean {
    return leadsTo(loss, this.parameters);
  }

  /** Takes part in the other members' `reduce`, with only what has accumulated so far. */
  reduceAccumulated(): void {
    scope(() => {
      for (const parameter of this.#sparse)
        parameter.grad ??= ops.aten.to_sparse.sparse_dim<Tensor>(zerosLike(parameter), 1);
      const root = this.#root();
      this.reduce(root, () => root.backward());
    });
  }

  /** Counts the gradients that were assigned, and not computed, as used in the next `reduce`. */
  noteAccumulated(): void {
    scope(() => this.#root().backward());
  }

  /** Takes its hooks off the parameters, and lets go of the group. */
  close(): void {
    native.closeReducer(this.#native);
    for (const hook of this.#hooks) hook.remove();
  }

  #root(): Tensor {
    return enableGrad(() => NoGradient.apply(...this.parameters));
  }
}
