// What the `setup` methods do with a user's modules, optimizers and loaders.
import { bindArguments, checkOptions } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { describe, isPlainObject } from '../common/values';
import { warnOnce } from '../common/warn';
import { LightningModule, type FabricView, type GradientClipAlgorithm, type TrainerView } from '../core';
import { attachModule } from '../core/lightning-module';
import { LOG_ORDER } from '../core/log-arguments';
import { DataLoader } from '../data';
import type { Module } from '../nn';
import { checkModule } from '../nn/members';
import { Optimizer } from '../optim';
import { runSynchronously, type Tensor } from '../tensor';
import { clipGradients } from './clipping';
import { wrapLoader } from './loader';
import { wrapModule, type FabricModule } from './module';
import { wrapOptimizer, type FabricOptimizer } from './optimizer';
import type { Placements } from './placements';
import { isWrapped, unwrap } from './wrappers';

/** Options of `setupModule`. */
export interface SetupModuleOptions {
  /** With `false` the module stays where it is, as for one that you spread over devices yourself. Default: true. */
  moveToDevice?: boolean;
}

/** The leading arguments, which must all be of the class `kind`, and the options after them. */
export function splitOptions<T>(
  call: string,
  kind: abstract new (...args: never) => T,
  args: unknown[],
): [T[], unknown[]] {
  const count = isPlainObject(args.at(-1)) ? args.length - 1 : args.length;
  const items = args.slice(0, count);
  const wrong = items.findIndex((item) => !(item instanceof kind));
  if (wrong < 0) return [items as T[], args.slice(count)];
  throw new TypeError(`${call}: expected an instance of ${kind.name}, received ${describe(items[wrong])}.`);
}

/** One call of a `setup` method. A LightningModule that it sets up joins the Fabric's `callbacks`. */
export class Setup {
  constructor(
    private readonly call: string,
    private readonly fabric: FabricView,
    private readonly placements: Placements,
    private readonly callbacks: object[],
  ) {}

  /** Places a module, and gives the stand-ins for it and for its optimizers. */
  async module<M extends Module>(
    given: M,
    optimizers: readonly Optimizer[],
    moveToDevice: boolean,
  ): Promise<[FabricModule<M>, FabricOptimizer[]]> {
    const { call, placements, callbacks } = this;
    const module = unwrap(given);
    checkModule(call, module);
    if (placements.has(module)) {
      throw new MisconfigurationError(
        `${call}: this ${module.constructor.name} has been set up already. Pass further optimizers to setupOptimizers.`,
      );
    }
    const originals = this.#checkNew(optimizers);
    await placements.add(call, module, moveToDevice);
    const wrapped = originals.map((optimizer) => this.#wrap(optimizer));
    if (module instanceof LightningModule) {
      attachToFabric(module, this.fabric, placements, wrapped);
      if (!callbacks.includes(module)) callbacks.push(module);
    }
    return [wrapModule(module, placements), wrapped];
  }

  /** Takes the arguments of `setupOptimizers`, and gives its result. */
  optimizers(args: unknown[]): unknown {
    const [optimizers, named] = splitOptions(this.call, Optimizer, args);
    bindArguments(this.call, named, {});
    return this.#oneOrAll(this.#checkNew(optimizers).map((optimizer) => this.#wrap(optimizer)));
  }

  /** Takes the arguments of `setupDataloaders`, and gives its result. */
  loaders(args: unknown[]): unknown {
    const { call, placements } = this;
    const [loaders, named] = splitOptions<DataLoader>(call, DataLoader, args);
    const options = bindArguments(call, named, { useDistributedSampler: true, moveToDevice: true });
    if (loaders.some(isWrapped))
      throw new MisconfigurationError(`${call}: this loader has been set up already.`);
    return this.#oneOrAll(loaders.map((loader) => wrapLoader(loader, placements, options)));
  }

  /** The originals of `optimizers`. It throws if one has been set up for this launch, or is given twice. */
  #checkNew(optimizers: readonly Optimizer[]): Optimizer[] {
    const originals = optimizers.map(unwrap);
    const again = originals.find((one, i) => this.placements.hasOptimizer(one) || originals.indexOf(one) < i);
    if (!again) return originals;
    throw new MisconfigurationError(`${this.call}: this ${again.constructor.name} has been set up already.`);
  }

  #wrap(optimizer: Optimizer): FabricOptimizer {
    const { fabric, placements } = this;
    const context = { strategy: placements.strategy, optimizer };
    const callHook = (): unknown => fabric.call('onAfterOptimizerStep', context);
    placements.addOptimizer(optimizer);
    return wrapOptimizer(
      optimizer,
      placements,
      () => void runSynchronously('onAfterOptimizerStep', callHook),
    );
  }

  #oneOrAll<T>(items: T[]): T | T[] {
    if (items.length === 0)
      throw new TypeError(`${this.call}: there is nothing to set up. Pass at least one.`);
    return items.length === 1 ? items[0] : items;
  }
}

/** Puts `fabric` behind the module's `log`, `optimizers` and so on. Its `trainer` has the ranks and loggers, and no counters. */
function attachToFabric(
  module: LightningModule,
  fabric: FabricView,
  placements: Placements,
  optimizers: readonly Optimizer[],
): void {
  const { strategy, logger, loggers, globalRank, localRank, nodeRank, worldSize, isGlobalZero } = fabric;
  const trainer: Partial<TrainerView> = {
    ...{ strategy, logger, loggers, globalRank, localRank, nodeRank, worldSize, isGlobalZero },
    state: { status: 'initializing', fn: undefined, stage: undefined },
    optimizers: optimizers.map(unwrap),
    lrSchedulerConfigs: [],
    print: (...values) => fabric.print(...values),
  };
  attachModule(module, {
    trainer: trainer as TrainerView,
    log(name, value, options = {}) {
      checkOptions(`log('${name}')`, options, LOG_ORDER);
      if (options.onEpoch || options.syncDist) {
        warnOnce(
          `log('${name}'): onEpoch and syncDist need a Trainer. A Fabric logs the value of rank 0 at once: reduce it with a metric or fabric.allReduce.`,
        );
      }
      if (options.logger === false) return;
      fabric.log(name, typeof value === 'boolean' ? Number(value) : (value as number | Tensor));
    },
    steppingOptimizers: () => optimizers,
    manualBackward: (loss, options) => fabric.backward(loss, options),
    clipGradients: (optimizer: Optimizer, value: number, algorithm: GradientClipAlgorithm) =>
      void clipGradients(placements, unwrap(optimizer), [
        { [algorithm === 'value' ? 'clipVal' : 'maxNorm']: value },
      ]),
  });
  // Not enumerable, so that it is no part of what is searched for parameters, copied or sent to another process.
  if (!Object.keys(module).includes('fabric'))
    Object.defineProperty(module, 'fabric', { value: fabric, writable: true, configurable: true });
}
