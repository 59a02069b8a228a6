// A callback made of plain functions.
import { checkOptions } from '../common/arguments';
import { describe } from '../common/values';
import { Callback } from '../core';
import { hooksOf } from '../core/hook-table';

/** Any of a callback's hooks, by name. */
export type LambdaCallbackHooks = Pick<
  Callback,
  Extract<keyof Callback, `on${string}` | 'setup' | 'teardown'>
>;

/** State is left to subclasses: a function of this kind would have nowhere to keep it. */
const HOOKS = hooksOf('callback').filter((name) => name !== 'stateDict' && name !== 'loadStateDict');

/**
 * Calls the functions that it is given. For other processes, give each a `source`, or set `rankZeroOnly`.
 *
 * @example
 * new LambdaCallback({ onTrainEpochEnd: (trainer) => console.log(trainer.callbackMetrics) });
 */
export class LambdaCallback extends Callback {
  constructor(options: LambdaCallbackHooks & Pick<Callback, 'rankZeroOnly'> = {}) {
    super();
    const call = `new ${new.target.name}`;
    checkOptions(call, options, [...HOOKS, 'rankZeroOnly']);
    for (const name of HOOKS) {
      const hook: unknown = Reflect.get(options, name);
      if (hook == null || typeof hook === 'function') continue;
      throw new TypeError(`${call}: ${name} must be a function, received ${describe(hook)}.`);
    }
    Object.assign(this, options);
  }
}
