// The momentum of an optimizer, for the schedules that move it against the rate.
import type { Optimizer } from '../optimizer';
import type { ParamGroup } from '../param-groups';

/** Whether the momentum is the first of `betas`. Throws if it `isNeeded` and the optimizer has none. */
export function keepsMomentumInBetas(call: string, optimizer: Optimizer, isNeeded: boolean): boolean {
  const inBetas = 'betas' in optimizer.defaults;
  if (isNeeded && !inBetas && !('momentum' in optimizer.defaults)) {
    throw new TypeError(`${call}: ${optimizer.constructor.name} has no momentum. Pass cycleMomentum: false.`);
  }
  return inBetas;
}

/** Sets the momentum of `group`. */
export function setMomentum(group: ParamGroup, inBetas: boolean, momentum: number): void {
  if (inBetas) group.betas = [momentum, ...(group.betas as number[]).slice(1)];
  else group.momentum = momentum;
}
