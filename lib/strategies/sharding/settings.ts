// What tells the sharded strategies apart. Each of them is one value of these settings.
import { types } from 'node:util';
import { describe, isArray } from '../../common/values';
import { Module } from '../../nn';

/** A class of modules. */
export type ModuleClass = abstract new (...args: never) => Module;

/** Chooses submodules: those of some classes, or those for which a function gives true. */
export type ModulePolicy =
  readonly ModuleClass[] | ReadonlySet<ModuleClass> | ((module: Module, name: string) => boolean);

/** What the sharding engine does. */
export interface ShardingSettings {
  /** 1 divides optimizer state among the ranks, 2 also gradients, and 3 also parameters. */
  stage: 1 | 2 | 3;
  /** Whether the shards, their gradients and the optimizer live in host memory and not on the device. */
  offload: boolean;
  /** Whether the shards of the parameters live in files. */
  parametersInFiles: boolean;
  /** Whether the optimizer state lives in files. */
  stateInFiles: boolean;
  /** Where files go. Default: the system's temporary folder. */
  folder?: string;
  /** The most elements in one message, and in a unit that no policy chose. */
  bucketSize: number;
  /** @internal Whether gradients travel by reduce-scatter, and not by all-to-all. */
  reduceScatter?: boolean;
  /** The modules whose parameters are gathered together. */
  wrapPolicy?: ModulePolicy;
  /** The modules that are run again in the backward pass. */
  checkpointingPolicy?: ModulePolicy;
}

/** The settings that a strategy chooses. The rest are those of `DEFAULTS`. */
export type ChosenSettings = Partial<ShardingSettings> & Pick<ShardingSettings, 'stage'>;

const ON_DEVICE = { offload: false, parametersInFiles: false, stateInFiles: false };

/**
 * The default settings for each library of collectives. Under NCCL, small messages would spend their time in the
 * rounds between them. Gloo's reduce-scatter is an all-reduce of a copy, which sends twice what all-to-all does.
 */
export const DEFAULTS = {
  gloo: { ...ON_DEVICE, bucketSize: 2 ** 21, reduceScatter: false },
  nccl: { ...ON_DEVICE, bucketSize: 2 ** 24, reduceScatter: true },
};

/** The modules below `root` that `policy` chooses, parents first. */
export function chosenModules(root: Module, policy: ModulePolicy = []): Module[] {
  const isChosen = (module: Module, name: string): boolean =>
    typeof policy === 'function' ? policy(module, name) : [...policy].some((type) => module instanceof type);
  return root
    .namedModules()
    .flatMap(([name, module]) => (module !== root && isChosen(module, name) ? module : []));
}

/** Throws unless the option `name` is absent or a {@link ModulePolicy}. */
export function checkPolicy(call: string, name: string, policy: unknown): void {
  const isClass = (value: unknown): boolean =>
    typeof value === 'function' && value.prototype instanceof Module;
  const isList = (isArray(policy) || types.isSet(policy)) && [...policy].every(isClass);
  if (policy === undefined || isList || (typeof policy === 'function' && !isClass(policy))) return;
  throw new TypeError(
    `${call}: ${name} must be an array of module classes or a function of a module, received ${describe(policy)}.`,
  );
}
