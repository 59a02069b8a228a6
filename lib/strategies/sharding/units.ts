// Divides a model into units: the parameters that are gathered together, and whose gradients leave together.
import type { Module } from '../../nn';
import type { Parameter } from '../../tensor';
import { chosenModules, type ShardingSettings } from './settings';

const sizeOf = (parameters: readonly Parameter[]): number =>
  parameters.reduce((sum, p) => sum + p.numel(), 0);

/**
 * Each module that the wrap policy chooses is a unit. The rest is cut into the largest submodules that fit a
 * bucket, and neighbours are joined while they still do. A tied parameter goes with its first owner.
 */
export function unitsOf(root: Module, { wrapPolicy, bucketSize }: ShardingSettings): Parameter[][] {
  const free = new Set(root.parameters());
  const take = (parameters: Parameter[]): Parameter[] => parameters.filter((p) => free.delete(p));
  const chosen = chosenModules(root, wrapPolicy)
    .reverse()
    .map((module) => take(module.parameters()));

  const packed: Parameter[][] = [[]];
  // Parents come first, so the children of a module that was taken whole have nothing left.
  for (const module of root.modules()) {
    const all = module.parameters().filter((p) => free.has(p));
    const taken = take(sizeOf(all) <= bucketSize ? all : module.parameters(false));
    const last = packed[packed.length - 1];
    if (sizeOf(last) + sizeOf(taken) <= bucketSize) last.push(...taken);
    else if (taken.length > 0) packed.push(taken);
  }
  return [...chosen, ...packed].filter((unit) => unit.length > 0);
}
