// Calls the hooks of the callbacks and the module. A hook is looked up at each call, so one that is replaced or
// switched off on the instance counts as such, and one that nobody defines costs a property read.
import { MisconfigurationError } from '../common/errors';
import { markHandled } from '../common/promises';
import { wait, type Step, type Task } from '../common/task';
import { isThenable } from '../common/values';
import {
  Callback,
  LightningModule,
  type LightningDataModule,
  type Profiler,
  type TrainerView,
} from '../core';
import type { HookName, SyncHookName } from '../core/hook-table';
import { randomContext } from '../tensor/random-stream';

/** Something that has hooks. */
export type Owner = Callback | LightningModule | LightningDataModule;

type Hook = (...args: unknown[]) => unknown;
type HookTable = Partial<Record<HookName, Hook>>;

/** A hook that has a default, such as `optimizerZeroGrad`, goes back to it when it is switched off. */
const DEFAULTS = LightningModule.prototype as unknown as HookTable;

/** Whether `owner` defines the hook. */
export function defines(owner: Owner | undefined, name: HookName): boolean {
  return typeof (owner as Partial<Record<HookName, unknown>> | undefined)?.[name] === 'function';
}

/** Whether `owner` is a callback that judges by logged metrics, as early stopping and checkpoints do. */
export function watchesMetrics(owner: Owner): boolean {
  return owner instanceof Callback && (owner.role === 'monitor' || owner.role === 'checkpoint');
}

/** Returns `result`, unless it is a promise, which the synchronous hook `name` must not return. */
export function synchronous<T>(owner: Owner, name: SyncHookName, result: T): T {
  if (!isThenable(result)) return result;
  void markHandled(result);
  throw new MisconfigurationError(
    `${owner.constructor.name}.${name} returned a promise, but it must be synchronous. Remove 'async', and do ` +
      'the waiting in the dataset or in a batch-start or batch-end hook.',
  );
}

/** One run's dispatcher. It knows the module, the data module and the callbacks. */
export class Hooks {
  /** The hook that is running or being waited for. It decides the defaults of `log`. */
  current: HookName | undefined;
  /** The callbacks that run on this rank. */
  callbacks: readonly Callback[] = [];
  /** Those, and then the module. */
  owners: readonly Owner[] = [];
  readonly #module: LightningModule | undefined;

  constructor(
    private readonly trainer: TrainerView,
    private readonly profiler: Profiler | undefined,
    module: LightningModule | undefined,
    readonly datamodule: LightningDataModule | undefined,
  ) {
    this.#module = module;
  }

  /** The run's module. A Trainer that has not run has none. */
  get module(): LightningModule {
    if (this.#module) return this.#module;
    throw new MisconfigurationError(
      'Trainer: there is no model yet. Pass one to fit, validate, test or predict first.',
    );
  }

  /** Makes `callbacks` the ones whose hooks are called, as far as they run on this rank. */
  attach(callbacks: readonly Callback[]): void {
    this.callbacks = callbacks.filter(({ rankZeroOnly }) => !rankZeroOnly || this.trainer.isGlobalZero);
    this.owners = [...this.callbacks, this.#module ?? []].flat();
  }

  /** Whether the module has replaced the default of a hook that has one. */
  overrides(name: keyof LightningModule): boolean {
    const inherited: unknown = Reflect.get(LightningModule.prototype, name);
    return (this.module[name] ?? inherited) !== inherited;
  }

  /** The data module if it defines the hook, or else the module. */
  dataOwner(name: HookName): Owner {
    return this.datamodule && defines(this.datamodule, name) ? this.datamodule : this.module;
  }

  /** Calls a hook on every callback and then on the module, whose result it gives. */
  call(name: HookName, ...args: unknown[]): Step<unknown> {
    return this.callOn(this.owners, name, args);
  }

  /** Calls a hook that only the module has. */
  callModule(name: HookName, ...args: unknown[]): Step<unknown> {
    return this.callOn([this.module], name, args);
  }

  /** Calls a hook on each of `owners` from `first` on, waiting for each, and gives the last one's result. */
  callOn(owners: readonly Owner[], name: HookName, args: readonly unknown[] = [], first = 0): Step<unknown> {
    let result: unknown;
    for (let i = first; i < owners.length; i++) {
      result = this.#invoke(owners[i], name, args);
      if (isThenable(result)) return this.#finish(result, owners, name, args, i + 1);
    }
    return wait(result);
  }

  /** Calls a synchronous hook on every callback and then on the module. */
  callSync(name: SyncHookName, ...args: unknown[]): void {
    for (const owner of this.owners) synchronous(owner, name, this.#invoke(owner, name, args));
  }

  /** Calls a synchronous hook that only the module has. */
  callModuleSync(name: SyncHookName, ...args: unknown[]): unknown {
    const { module } = this;
    return synchronous(module, name, this.#invoke(module, name, args));
  }

  /** Runs `fn`, which calls the hook `name` of `owner`. */
  as<T>(owner: Owner, name: HookName, fn: () => T): T {
    const { profiler } = this;
    const outer = this.current;
    this.current = name;
    try {
      // What a hook starts and does not wait for, such as a timer, stops drawing from the run's stream when it ends.
      const call = profiler ? () => profiler.profile(actionName(owner, name), fn) : fn;
      return randomContext.run(randomContext.value, call);
    } finally {
      this.current = outer;
    }
  }

  #invoke(owner: Owner, name: HookName, args: readonly unknown[]): unknown {
    const hook = (owner as HookTable)[name] ?? (owner === this.#module && DEFAULTS[name]);
    if (typeof hook !== 'function') return undefined;
    const { trainer, module } = this;
    const withTrainer = owner instanceof Callback && name !== 'stateDict' && name !== 'loadStateDict';
    return this.as(owner, name, () =>
      withTrainer ? hook.call(owner, trainer, module, ...args) : hook.call(owner, ...args),
    );
  }

  *#finish(
    promise: PromiseLike<unknown>,
    owners: readonly Owner[],
    name: HookName,
    args: readonly unknown[],
    next: number,
  ): Task<unknown> {
    const outer = this.current;
    let result: unknown;
    this.current = name;
    try {
      result = yield promise;
    } finally {
      this.current = outer;
    }
    return next < owners.length ? yield* this.callOn(owners, name, args, next) : result;
  }
}

function actionName(owner: Owner, name: HookName): string {
  const kind =
    owner instanceof Callback
      ? 'Callback'
      : owner instanceof LightningModule
        ? 'LightningModule'
        : 'LightningDataModule';
  return `[${kind}]${owner.constructor.name}.${name}`;
}
