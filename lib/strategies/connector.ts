// Chooses the accelerator, devices, strategy and plugins from the options, the environment and the number of GPUs.
// Choosing touches no hardware and starts nothing.
import { Accelerator, AcceleratorRegistry, type DevicesOption } from '../accelerators';
import { autoAccelerator } from '../accelerators/registry';
import { checkChoice } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { describe } from '../common/values';
import type { Nullable } from '../core';
import * as plugins from '../plugins';
import { CheckpointIO, ClusterEnvironment, PrecisionPlugin } from '../plugins';
import { precisionPluginFor, type PrecisionOption } from '../plugins/precision/names';
import { deviceTypeOf, type Device } from '../tensor';
import { StrategyRegistry } from './registry';
import { Strategy, type StrategySetup } from './strategy';

/** What the `plugins` option takes. */
export type Plugin = PrecisionPlugin | ClusterEnvironment | CheckpointIO | Strategy;

/** The options that decide what a run computes on. */
export interface HardwareOptions {
  /** A name in `AcceleratorRegistry`, or an instance. Default: `'auto'`, which takes GPUs if there are any. */
  accelerator?: 'auto' | 'cpu' | 'gpu' | 'cuda' | 'tpu' | (string & {}) | Accelerator;
  /** A count, a list of indices, or `-1` for all. On the CPU, the number of processes. Default: `'auto'`. */
  devices?: DevicesOption;
  /** The number of machines. Default: 1. */
  numNodes?: number;
  /** A name in `StrategyRegistry`, or an instance. Default: `'auto'`, which is `'ddp'` for several devices. */
  strategy?: string | Strategy;
  /** 16 and `'bf16'` mean the mixed kinds. Default: 32. */
  precision?: PrecisionOption;
  /** At most one of each kind. Each replaces the default. */
  plugins?: Plugin | readonly Plugin[];
}

/** A strategy, and what it is to be configured with. */
export interface Choice {
  strategy: Strategy;
  setup: StrategySetup;
}

function refuse(problem: string): never {
  throw new MisconfigurationError(`new Trainer: ${problem}`);
}

/** Resolves the hardware options. */
export function choose(
  options: Nullable<HardwareOptions> & { syncBatchnorm?: boolean },
  env: plugins.Variables,
): Choice {
  const given = [options.plugins ?? []].flat();
  const kinds = [PrecisionPlugin, ClusterEnvironment, CheckpointIO, Strategy];
  for (const plugin of given) {
    if (!kinds.some((kind) => plugin instanceof kind)) {
      refuse(
        `${describe(plugin)} is not a plugin. Pass an instance of ${kinds.map(({ name }) => name).join(', ')}.`,
      );
    }
  }
  const only = <T>(kind: abstract new (...args: never[]) => T, other: T | undefined): T | undefined => {
    const found = [...new Set([other, ...given])].filter((plugin) => plugin instanceof kind) as T[];
    if (found.length > 1) refuse(`there are two of the kind ${kind.name}: ${describe(found)}. Keep one.`);
    return found[0];
  };

  const strategy = only<Strategy>(Strategy, namedStrategy(options.strategy));
  const own = strategy?.options ?? {};
  const accelerator = chooseAccelerator(options.accelerator, own.accelerator ?? kindOf(own.parallelDevices));
  const namedPrecision = precisionPluginFor('new Trainer', options.precision);
  const parallelDevices =
    own.parallelDevices ??
    accelerator.getParallelDevices(accelerator.parseDevices(options.devices ?? 'auto'));
  const numNodes = options.numNodes ?? 1;
  if (!Number.isSafeInteger(numNodes) || numNodes < 1) {
    refuse(`numNodes must be a whole number from 1 up, received ${describe(numNodes)}.`);
  }
  const setup: StrategySetup = {
    accelerator,
    parallelDevices,
    numNodes,
    syncBatchnorm: options.syncBatchnorm ?? false,
    clusterEnvironment: only(ClusterEnvironment, own.clusterEnvironment) ?? detectEnvironment(env),
    checkpointIo: only(CheckpointIO, own.checkpointIo) ?? new plugins.TorchCheckpointIO(),
    precisionPlugin: only(PrecisionPlugin, own.precisionPlugin) ?? namedPrecision,
  };
  return { strategy: strategy ?? StrategyRegistry.get(defaultStrategy(setup)), setup };
}

function namedStrategy(choice: HardwareOptions['strategy'] | null): Strategy | undefined {
  if (choice == null || choice === 'auto') return undefined;
  if (choice instanceof Strategy) return choice;
  const name = checkChoice('new Trainer', 'strategy', choice, StrategyRegistry.availableStrategies());
  return instanceOf<Strategy>(Strategy, name, StrategyRegistry.get(name));
}

/** A registry takes any class, so what it makes for `name` is checked here. */
function instanceOf<T>(base: abstract new (...args: never[]) => T, name: string, made: object): T {
  if (made instanceof base) return made;
  return refuse(
    `the ${base.name.toLowerCase()} '${name}' is ${describe(made)}, whose class must extend ${base.name}.`,
  );
}

function defaultStrategy({
  accelerator,
  parallelDevices,
  numNodes,
  clusterEnvironment,
}: StrategySetup): string {
  // SLURM's tasks may be separate runs, and a batch script sees their count even when nothing has started them.
  const launched =
    clusterEnvironment instanceof plugins.SLURMEnvironment ? 1 : clusterEnvironment.worldSize();
  const ranks = Math.max(parallelDevices.length * numNodes, launched ?? 1);
  return accelerator.defaultStrategy() ?? (ranks > 1 ? 'ddp' : 'single_device');
}

/** The accelerator that a strategy's own devices imply. The CPU's serves a kind that has none. */
function kindOf(devices: readonly Device[] | undefined): string | undefined {
  const kind = devices && deviceTypeOf(devices[0] ?? 'cpu');
  return kind && (AcceleratorRegistry.has(kind) ? kind : 'cpu');
}

function chooseAccelerator(
  option: HardwareOptions['accelerator'] | null,
  ofStrategy: HardwareOptions['accelerator'],
): Accelerator {
  const [asked, needed] = [option, ofStrategy].map((choice) => {
    if (choice instanceof Accelerator) return choice;
    const name = checkChoice('new Trainer', 'accelerator', choice ?? 'auto', [
      'auto',
      ...AcceleratorRegistry.names(),
    ]);
    return name === 'auto' ? undefined : instanceOf(Accelerator, name, AcceleratorRegistry.get(name));
  });
  if (asked && needed && asked.name !== needed.name) {
    refuse(
      `the strategy runs on '${needed.name}', which contradicts accelerator: ${describe(option)}. Remove it.`,
    );
  }
  return asked ?? needed ?? autoAccelerator();
}

/** torchrun and mpirun come first, because they may run inside a SLURM job, as may a script that sets `RANK` itself. */
function detectEnvironment(env: plugins.Variables): ClusterEnvironment {
  const { TorchElasticEnvironment, SLURMEnvironment, MPIEnvironment, KubeflowEnvironment } = plugins;
  const isRankedByScript = KubeflowEnvironment.detect(env) && new SLURMEnvironment({ env }).isBatchScript;
  const launchers = [
    TorchElasticEnvironment,
    MPIEnvironment,
    ...(isRankedByScript ? [] : [SLURMEnvironment]),
    KubeflowEnvironment,
  ];
  return new (launchers.find((launcher) => launcher.detect(env)) ?? plugins.LightningEnvironment)({ env });
}
