// Distributed data parallel: every rank holds the whole module, and a Reducer averages their gradients.
import { MisconfigurationError } from '../../common/errors';
import { describe } from '../../common/values';
import { Reducer, type ReducerOptions } from '../../distributed';
import type { Module } from '../../nn';
import { tensorMembers } from '../../nn/members';
import { sparseWeights } from '../../nn/parallel/sparse-weights';
import type { Optimizer } from '../../optim';
import { autograd, gradientOf, scope, type Device, type Tensor } from '../../tensor';
import { broadcastMembers, checkSameModule, DistributedPlacement, type Peers } from './distributed-placement';
import type { Update } from './model-placement';
import type { Replicas } from './replicas';

/** How a {@link DDPPlacement} works. */
export interface DDPSettings extends Omit<ReducerOptions, 'sparse'> {
  broadcastBuffers?: boolean;
}

/** One rank's copy of a module. The copies must be equal at the start: see {@link equalize}. */
export class DDPPlacement extends DistributedPlacement {
  #parameters: readonly Tensor[] = [];
  #allowsUnused = false;
  /** Which of the parameters the reducer has. */
  #covered: readonly boolean[] = [];
  #reducer: Reducer | undefined;
  /** Whether the ranks hold gradients that have yet to be averaged. */
  #isAccumulating = false;

  constructor(
    module: Module,
    peers: Peers,
    private readonly settings: DDPSettings,
    replicas?: Replicas,
  ) {
    super(module, peers, replicas);
  }

  override async setup(device: Device | null): Promise<void> {
    await super.setup(device);
    this.adoptBuffers(this.module);
  }

  override equalize(): void {
    checkSameModule(this.module, this.peers.meet);
    broadcastMembers(tensorMembers(this.module), this.peers.group);
  }

  override setupOptimizers(optimizers: readonly Optimizer[]): void {
    // Each optimizer's step reaches only its own parameters.
    this.#allowsUnused = this.settings.findUnusedParameters ?? optimizers.length > 1;
    this.#parameters = this.module.parameters();
    this.#covered = [];
  }

  override close(failed: boolean): void {
    // The reducer keeps the group's connections open, and other ranks may be waiting on them.
    this.#reducer?.close();
    super.close(failed);
  }

  override serveOthers(): void {
    if (this.relay) this.rounds.settle('a step');
  }

  override isReachedBy(loss: Tensor): boolean {
    return this.#currentReducer()?.isReachedBy(loss) ?? false;
  }

  override backward(loss: Tensor, sync: boolean, pass: () => void): void {
    const reducer = this.#currentReducer();
    if (!sync || !reducer) {
      pass();
      this.serveOthers();
    } else if (this.relay) this.#reduceAtEnd(reducer, loss, pass);
    else this.#refuseUnused(reducer.reduce(loss, pass));
    this.#endPass(sync);
  }

  override skipBackward(sync: boolean): void {
    const reducer = this.#currentReducer();
    this.serveOthers();
    if (sync) reducer?.reduceAccumulated();
    this.#endPass(sync);
  }

  /** An optimizer that evaluates the loss again decides by it how often, so all ranks must show it the same one. */
  override optimizerStep(optimizer: Optimizer, update: Update): void {
    const { closure } = update;
    if (!closure || !optimizer.reevaluatesLoss) return super.optimizerStep(optimizer, update);
    const meanLoss = (): Tensor | null => {
      const loss = closure();
      return loss && this.peers.mean(loss);
    };
    super.optimizerStep(optimizer, { ...update, closure: meanLoss });
  }

  override loadPendingGradients(optimizer: Optimizer, gradients: readonly (Tensor | null)[]): void {
    super.loadPendingGradients(optimizer, gradients);
    this.#currentReducer()?.noteAccumulated();
    this.#isAccumulating = true;
  }

  /**
   * Buckets that left during the pass would fall between its batch-norm sums, at places that differ from rank to rank,
   * and NCCL deadlocks on that. So they leave as autograd ends, which is still before the module's `backward` goes on.
   */
  #reduceAtEnd(reducer: Reducer, loss: Tensor, pass: () => void): void {
    let isReduced = false;
    const reduce = (): void => {
      if (isReduced) return;
      isReduced = true;
      if (!this.#allowsUnused)
        this.#refuseUnused(scope(() => reducer.parameters.filter((parameter) => !gradientOf(parameter))));
      this.serveOthers();
      reducer.reduceAccumulated();
    };
    const hook = loss.registerHook(() => autograd.queueCallback(reduce));
    try {
      pass();
    } finally {
      hook.remove();
    }
    reduce();
  }

  #endPass(sync: boolean): void {
    this.#isAccumulating = !sync;
    if (sync && this.#reducer && this.settings.broadcastBuffers !== false) this.broadcastBuffers();
  }

  /** Follows freezing and unfreezing. Where unused parameters are allowed, a frozen one stays in the reducer. */
  #currentReducer(): Reducer | undefined {
    const belongs = (parameter: Tensor, i: number): boolean =>
      (this.#allowsUnused && this.#covered[i]) || parameter.requiresGrad;
    if (this.#parameters.every((parameter, i) => belongs(parameter, i) === this.#covered[i]))
      return this.#reducer;

    // After a change inside an accumulation window, a frozen parameter may have a gradient and a trainable one none.
    this.#allowsUnused ||= this.#isAccumulating;
    this.#covered = this.#parameters.map(belongs);
    const covered = this.#parameters.filter((_, i) => this.#covered[i]);
    const frozen = covered.filter(({ requiresGrad }) => !requiresGrad);
    const options = {
      ...this.settings,
      findUnusedParameters: this.#allowsUnused,
      sparse: sparseWeights(this.module),
    };
    this.#reducer?.close();
    for (const parameter of frozen) parameter.requiresGrad = true;
    this.#reducer = covered.length > 0 ? new Reducer(this.peers.group, covered, options) : undefined;
    if (this.#isAccumulating) this.#reducer?.noteAccumulated();
    for (const parameter of frozen) parameter.requiresGrad = false;
    return this.#reducer;
  }

  #refuseUnused(unused: readonly Tensor[]): void {
    if (unused.length === 0) return;
    const names = this.module
      .namedParameters()
      .flatMap(([name, value]) => (unused.includes(value) ? name : []));
    throw new MisconfigurationError(
      `${this.module.constructor.name}: on rank ${this.peers.group.rank()} the loss does not depend on ${describe(names)}. Freeze what is never ` +
        `used, or allow it with strategy: 'ddp_find_unused_parameters_true' or the option findUnusedParameters.`,
    );
  }
}
