// Hears of the parameters that some code makes, and of no others.
import { AsyncLocalStorage } from 'node:async_hooks';
import { wait, type Task } from '../../common/task';
import type { Awaitable } from '../../core';
import type { Parameter } from '../../tensor';
import { parameterWatchers } from '../../tensor/tensor';
import { noGradScope } from './slot';

/** Runs `create`, and gives `take` each parameter with elements that it makes, also after its awaits. */
export function* withNewParameters<T>(
  create: () => Awaitable<T>,
  take: (parameter: Parameter) => void,
): Task<T> {
  // Other code may make parameters while `create` awaits.
  const creating = new AsyncLocalStorage<true>();
  const watcher = (parameter: Parameter): void => {
    if (creating.getStore() && parameter.device !== 'meta') noGradScope(() => take(parameter));
  };
  parameterWatchers.add(watcher);
  try {
    return yield* wait(creating.run(true, create));
  } finally {
    parameterWatchers.delete(watcher);
    creating.disable();
  }
}
