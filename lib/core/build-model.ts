// Calls `configureModel`, which every run does again, and notices when that throws trained weights away.
import { isThenable } from '../common/values';
import { warn } from '../common/warn';
import type { ModuleHooks } from './module-hooks';
import type { Awaitable } from './types';

const built = new WeakSet<ModuleHooks>();

/** Whether `configureModel` has run on `module`. */
export function isBuilt(module: object): boolean {
  return built.has(module as ModuleHooks);
}

/** Runs the module's `configureModel`, and warns if a second call replaces what the first one built. */
export function buildModel(module: ModuleHooks): Awaitable<void> {
  if (!module.configureModel) return;
  const before = new Map(built.has(module) ? module.namedParameters() : []);
  const compare = (): void => {
    built.add(module);
    const replaced = module.namedParameters().find(([name, now]) => (before.get(name) ?? now) !== now);
    if (!replaced) return;
    warn(
      `${module.constructor.name}.configureModel ran again and replaced '${replaced[0]}', so what was trained or ` +
        'loaded into it is gone. Every run calls it: build only once, as in this.net ??= new nn.Linear(…).',
    );
  };
  const result = module.configureModel();
  return isThenable(result) ? result.then(compare) : compare();
}
