// Strategies by name.
import { Registry, type RegisterOptions, type Registration } from '../common/registry';
import type { Strategy } from './strategy';

export type { RegisterOptions } from '../common/registry';

/** A class that is constructed from one object of options. */
export type StrategyClass<Params = never> = (new (initParams: Params) => object) & {
  distributedBackend?: string | undefined;
};

/** What a strategy's name stands for. */
export interface RegistryEntry extends Registration<StrategyClass> {
  /** The class's static field of this name. */
  distributedBackend: string | undefined;
}

class Strategies extends Registry<Strategy> {
  override register<Params>(
    name: string,
    plugin: StrategyClass<Params>,
    options?: RegisterOptions<NoInfer<Params>>,
  ): void {
    super.register(name, plugin, options);
  }

  override entry(name: string): RegistryEntry {
    const entry: Registration<StrategyClass> = super.entry(name);
    return { ...entry, distributedBackend: entry.plugin.distributedBackend };
  }

  /** All registered names. */
  availableStrategies(): string[] {
    return this.names();
  }
}

/** The names that the Trainer's `strategy` option takes. Register your own beside the built-in ones. */
export const StrategyRegistry = new Strategies('StrategyRegistry', 'strategy');
