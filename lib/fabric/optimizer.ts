// The optimizer that `setup` returns: the user's own, but for its step and its state dict.
import { MisconfigurationError } from '../common/errors';
import type { Closure, State } from '../core';
import { proxyOptimizer } from '../core/optimizer-proxy';
import type { Optimizer } from '../optim';
import { hasGradients } from '../optim/gradients';
import { NativeAMPPlugin } from '../plugins';
import { DistributedPlacement } from '../strategies/placement/distributed-placement';
import type { ModelPlacement } from '../strategies/placement/model-placement';
import { enableGrad, endStep, type Tensor } from '../tensor';
import type { Placements } from './placements';
import { markWrapped } from './wrappers';

/** An optimizer that a Fabric has set up. `optimizer` is the one that was given. */
export type FabricOptimizer<O extends Optimizer = Optimizer> = O & { readonly optimizer: O };

/** A stand-in for `optimizer`, which calls `afterStep` after each of its steps. */
export function wrapOptimizer<O extends Optimizer>(
  optimizer: O,
  placements: Placements,
  afterStep: () => void,
): FabricOptimizer<O> {
  const call = `${optimizer.constructor.name}.step`;
  let passesAtLastStep = placements.backwardPasses;

  /** Gradients that went around the Fabric are neither averaged nor scaled, and nothing else would show it. */
  const checkGradients = (): void => {
    const { precisionPlugin: precision, worldSize } = placements.strategy;
    const isScaled = precision instanceof NativeAMPPlugin && precision.scaler !== null;
    const isShared = worldSize > 1 && placements.of(optimizer) instanceof DistributedPlacement;
    if (!(isScaled || isShared) || !hasGradients(optimizer)) return;
    throw new MisconfigurationError(
      `${call}: there are gradients, but fabric.backward has not run since the last step. Call fabric.backward(loss) in place of loss.backward().`,
    );
  };

  const step = (closure?: Closure): Tensor | null => {
    if (placements.isClosed)
      throw new MisconfigurationError(
        `${call}: the ranks that it was set up for have ended. Set it up again.`,
      );
    const loss = closure && enableGrad(closure);
    placements.compilation.endStep();
    if (placements.backwardPasses === passesAtLastStep) checkGradients();
    // An optimizer that calls the closure gets the loss that is known already, and only then new ones.
    let calls = 0;
    const replay = closure && ((): Tensor | null => (calls++ === 0 ? loss! : closure()));
    const update = { precision: placements.strategy.precisionPlugin, beforeUpdate() {}, closure: replay };
    placements.of(optimizer).optimizerStep(optimizer, update);
    passesAtLastStep = placements.backwardPasses;
    afterStep();
    endStep();
    return loss as Tensor | null;
  };

  /** Sharded state crosses the ranks. They meet first, so that one that comes alone gets an error and does not hang. */
  const placementFor = (method: string): ModelPlacement => {
    const placement = placements.of(optimizer);
    if (placement === placements.sharded) {
      placements.serveOthers();
      placements.strategy.meetRanks(`the ${method} of a sharded optimizer`);
    }
    return placement;
  };

  const members = {
    optimizer,
    stateDict: (): State => placementFor('stateDict').optimizerState(optimizer),
    // A copy, because a sharded placement empties what it is given.
    loadStateDict: (state: State): void =>
      placementFor('loadStateDict').loadOptimizerState(optimizer, { ...state }),
  };
  return markWrapped(proxyOptimizer(optimizer, step, members) as FabricOptimizer<O>, optimizer);
}
