// Where one module's weights, gradients and optimizer state live, and how its passes run there. A placement knows
// no Trainer and calls no hook: it is handed each pass as a function. This base class is for one process.
import type { Awaitable, Closure, GradientClipAlgorithm, State } from '../../core';
import type { Module } from '../../nn';
import type { StateDict } from '../../nn/state-dict';
import { clipGradNorm_, clipGradValue_, type NormOptions } from '../../nn/utils';
import type { Optimizer } from '../../optim';
import type { PrecisionPlugin } from '../../plugins';
import { gradientOf, scope, type Device, type Tensor } from '../../tensor';
import type { Replicas } from './replicas';

/**
 * A backward pass follows a `'training'` step. A `'manual'` one runs its own, and steps the optimizers itself.
 * A `'call'` comes from a loop of the user's, in which anything may follow.
 */
export type StepKind = 'training' | 'manual' | 'evaluation' | 'call';

/** Runs a forward pass on a batch and its further arguments. */
export type Forward = (args: readonly unknown[]) => unknown;

/** One update of an optimizer: see {@link PrecisionPlugin.optimizerStep}. */
export interface Update {
  precision: PrecisionPlugin;
  beforeUpdate: () => void;
  closure: Closure | undefined;
}

/** The parameters that an optimizer updates. */
export function parametersOf(optimizer: Optimizer): Tensor[] {
  return optimizer.paramGroups.flatMap(({ params }) => params);
}

/** A whole module in one process: on one device, or with `replicas` on several that divide each batch. */
export class ModelPlacement {
  constructor(
    readonly module: Module,
    readonly replicas?: Replicas,
  ) {}

  /** Runs code that creates the module's layers. */
  build<T>(create: () => Awaitable<T>): Awaitable<T> {
    return create();
  }

  /** Puts the finished module on this process's device, or with `null` leaves it where it is. */
  setup(device: Device | null): Awaitable<void> {
    if (device) this.module.to(device);
  }

  /** Checks that the ranks have like modules, and gives each the weights and buffers of rank 0. */
  equalize(): void {}

  /** Prepares to train the module with these optimizers. */
  setupOptimizers(_optimizers: readonly Optimizer[]): void {}

  /** Leaves an ordinary module. If the run has `failed`, the other ranks cannot be reached. */
  close(_failed: boolean): void {}

  /** Runs a forward pass. `args` start with the batch. */
  forward(kind: StepKind, args: readonly unknown[], pass: Forward): unknown {
    return this.replicas ? this.replicas.run(this.module, kind, args, pass) : pass(args);
  }

  /** Takes part in the collectives that other ranks still need, once this one has finished computing. */
  serveOthers(): void {}

  /** Whether the backward pass from `loss` needs the placement, as far as this rank can tell. */
  isReachedBy(_loss: Tensor): boolean {
    return true;
  }

  /** Runs `pass`, the backward pass from `loss`. With `sync`, the gradients are complete afterwards. */
  backward(_loss: Tensor, _sync: boolean, pass: () => void): void {
    pass();
  }

  /** Takes part in the other ranks' backward pass, without one of its own. */
  skipBackward(_sync: boolean): void {}

  /** Multiplies the complete gradients of an optimizer's parameters. */
  scaleGradients(optimizer: Optimizer, factor: number): void {
    scope(() => parametersOf(optimizer).forEach((parameter) => gradientOf(parameter)?.mul_(factor)));
  }

  /** Divides the complete gradients of an optimizer's parameters by the precision's loss scale, ahead of the step. */
  unscaleGradients(optimizer: Optimizer, precision: PrecisionPlugin): void {
    precision.unscaleGradients(optimizer);
  }

  /** Clips the complete gradients of an optimizer's parameters. */
  clipGradients(optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm): void {
    if (algorithm === 'norm') this.clipGradientNorm(optimizer, value).dispose();
    else clipGradValue_(parametersOf(optimizer), value);
  }

  /** Clips them by their joint norm, and gives the norm that they had. */
  clipGradientNorm(optimizer: Optimizer, maxNorm: number, options: NormOptions = {}): Tensor {
    return clipGradNorm_(parametersOf(optimizer), maxNorm, options);
  }

  /** Updates the weights from their complete gradients. */
  optimizerStep(optimizer: Optimizer, { precision, beforeUpdate, closure }: Update): void {
    precision.optimizerStep(optimizer, beforeUpdate, closure);
  }

  /** The whole weights of the module, or of a part of it, at least on rank 0. */
  modelState(module = this.module): StateDict {
    return module.stateDict();
  }

  loadModelState(state: StateDict, strict: boolean, module = this.module): void {
    module.loadStateDict(state, { strict });
  }

  /** An optimizer's whole state, at least on rank 0. */
  optimizerState(optimizer: Optimizer): State {
    return { ...optimizer.stateDict() };
  }

  loadOptimizerState(optimizer: Optimizer, state: State): void {
    optimizer.loadStateDict(state as never);
  }

  /** Whole tensors, whose mean over the ranks is the gradient that has accumulated so far. */
  pendingGradients(optimizer: Optimizer): (Tensor | null)[] {
    return parametersOf(optimizer).map(({ grad }) => grad);
  }

  loadPendingGradients(optimizer: Optimizer, gradients: readonly (Tensor | null)[]): void {
    parametersOf(optimizer).forEach((parameter, i) => {
      parameter.grad = gradients[i]?.to(parameter).clone() ?? null;
    });
  }
}
