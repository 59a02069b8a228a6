// Strategies by name: what lets `strategy: 'deepspeed_stage_3'` stand for a class and its options.
import { checkChoice, checkOptions } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { describe } from '../common/values';
import type { Strategy } from './strategy';

/** A class that is constructed from one object of options. */
export type StrategyClass<Params = never> = (new (initParams: Params) => object) & {
  distributedBackend?: string;
};

/** Options of `StrategyRegistry.register`. */
export interface RegisterOptions<Params> {
  description?: string;
  /** Replace an entry of the same name. */
  override?: boolean;
  /** The constructor's argument. */
  initParams?: Params;
}

/** What a name stands for. */
export interface RegistryEntry {
  plugin: StrategyClass;
  description: string;
  initParams: Readonly<Record<string, unknown>>;
  /** The class's static field of this name. */
  distributedBackend: string | undefined;
}

class Registry {
  readonly #entries = new Map<string, RegistryEntry>();

  /** Makes `name` stand for `new plugin(initParams)`. */
  register<Params>(
    name: string,
    plugin: StrategyClass<Params>,
    options: RegisterOptions<NoInfer<Params>> = {},
  ): void {
    const call = 'StrategyRegistry.register';
    checkOptions(call, options, ['description', 'override', 'initParams']);
    if (typeof name !== 'string' || typeof plugin !== 'function') {
      throw new TypeError(
        `${call}: expected a name and a class, received ${describe(name)} and ${describe(plugin)}.`,
      );
    }
    if (this.has(name) && !options.override) {
      throw new MisconfigurationError(`${call}: '${name}' is taken. Pass override: true to replace it.`);
    }
    this.#entries.set(name, {
      plugin,
      description: options.description ?? '',
      initParams: { ...options.initParams },
      distributedBackend: plugin.distributedBackend,
    });
  }

  /** Whether `name` is registered. */
  has(name: string): boolean {
    return this.#entries.has(name);
  }

  /** What `name` stands for. */
  entry(name: string): RegistryEntry {
    checkChoice('StrategyRegistry', 'strategy', name, this.availableStrategies());
    return this.#entries.get(name) as RegistryEntry;
  }

  /** A new instance of the strategy `name`. */
  get<T extends object = Strategy>(name: string): T {
    const { plugin, initParams } = this.entry(name);
    return new plugin({ ...initParams } as never) as T;
  }

  /** Forgets `name`. */
  remove(name: string): void {
    this.entry(name);
    this.#entries.delete(name);
  }

  /** All registered names. */
  availableStrategies(): string[] {
    return [...this.#entries.keys()];
  }
}

/** The names that the Trainer's `strategy` option takes. Register your own beside the built-in ones. */
export const StrategyRegistry = new Registry();
