// The optimizer of a config, in place of a model's own. It is data and an exported function rather than a closure,
// so that it travels with the model to spawned ranks.
import type { LightningModule, OptimizerConfiguration } from '../../core';
import type { lrScheduler, Optimizer } from '../../optim';
import { build, type ConstructorCall } from './constructor-call';

/** What the config says. */
export interface OptimizerRecipe {
  optimizer: ConstructorCall;
  scheduler: ConstructorCall | undefined;
  monitor: string | undefined;
}

type Configured = LightningModule & { _optimizerRecipe: OptimizerRecipe };

/** Replaces the `configureOptimizers` of `model`. */
export function withOptimizer(model: LightningModule, recipe: OptimizerRecipe): Configured {
  return Object.assign(model, { _optimizerRecipe: recipe, configureOptimizers });
}

/** The hook that {@link withOptimizer} gives a model. */
export function configureOptimizers(this: Configured): OptimizerConfiguration {
  const { _optimizerRecipe: recipe } = this;
  const optimizer = build(recipe.optimizer, this.parameters()) as Optimizer;
  if (!recipe.scheduler) return optimizer;
  const scheduler = build(recipe.scheduler, optimizer) as lrScheduler.LRScheduler;
  return { optimizer, lrScheduler: { scheduler, monitor: recipe.monitor } };
}
configureOptimizers.source = __filename;
