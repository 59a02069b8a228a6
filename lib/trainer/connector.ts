// Chooses the accelerator, devices, strategy and plugins. It is a pure function of the options, the
// environment and the number of GPUs: choosing touches no hardware and starts nothing.
import { Accelerator, CPUAccelerator, CUDAAccelerator, TPUAccelerator } from '../accelerators';
import { checkChoice } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { describe, isArray } from '../common/values';
import * as plugins from '../plugins';
import { precisionNames } from '../plugins/precision/precision-plugin';
import { Strategy, StrategyRegistry, type StrategySetup } from '../strategies';
import type { Device } from '../tensor';
import type { HardwareOptions } from './options/options';

const MAX_DEVICES = 4096;

/** What the connector knows of the machine. */
export interface Machine {
  env: plugins.Variables;
  /** Asked only when GPUs may be chosen. */
  gpuCount(): number;
  /** Why there are none, as a sentence. */
  whyNoGpu?(): string | undefined;
}

/** A strategy, and what it is to be configured with. */
export interface Choice {
  strategy: Strategy;
  setup: StrategySetup;
  /** Whether the CPU was taken only because there is no GPU. */
  settledForCpu: boolean;
}

function refuse(problem: string): never {
  throw new MisconfigurationError(`new Trainer: ${problem}`);
}

/** Resolves the hardware options. */
export function choose(options: HardwareOptions & { syncBatchnorm?: boolean }, machine: Machine): Choice {
  const given = [options.plugins ?? []].flat();
  const kinds = [plugins.PrecisionPlugin, plugins.ClusterEnvironment, plugins.CheckpointIO, Strategy];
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
  const named = namedAccelerator(options.accelerator, own.accelerator ?? kindOf(own.parallelDevices));
  const accelerator = named ?? (machine.gpuCount() > 0 ? new CUDAAccelerator() : new CPUAccelerator());
  const parallelDevices =
    own.parallelDevices ??
    accelerator.getParallelDevices(deviceIndices(options.devices, accelerator, machine));
  const numNodes = options.numNodes ?? 1;
  if (!Number.isSafeInteger(numNodes) || numNodes < 1) {
    refuse(`numNodes must be a whole number from 1 up, received ${describe(numNodes)}.`);
  }
  const setup: StrategySetup = {
    accelerator,
    parallelDevices,
    numNodes,
    syncBatchnorm: options.syncBatchnorm ?? false,
    clusterEnvironment:
      only(plugins.ClusterEnvironment, own.clusterEnvironment) ?? detectEnvironment(machine.env),
    checkpointIo: only(plugins.CheckpointIO, own.checkpointIo) ?? new plugins.TorchCheckpointIO(),
    precisionPlugin: choosePrecision(options.precision, only(plugins.PrecisionPlugin, own.precisionPlugin)),
  };
  const settledForCpu = !named && accelerator instanceof CPUAccelerator;
  return { strategy: strategy ?? StrategyRegistry.get(defaultStrategy(setup)), setup, settledForCpu };
}

function namedStrategy(choice: HardwareOptions['strategy']): Strategy | undefined {
  if (choice == null || choice === 'auto') return undefined;
  if (choice instanceof Strategy) return choice;
  const name = checkChoice('new Trainer', 'strategy', choice, StrategyRegistry.availableStrategies());
  const strategy: object = StrategyRegistry.get(name);
  if (strategy instanceof Strategy) return strategy as Strategy;
  return refuse(`the strategy '${name}' is ${describe(strategy)}, whose class must extend Strategy.`);
}

function defaultStrategy({
  accelerator,
  parallelDevices,
  numNodes,
  clusterEnvironment,
}: StrategySetup): string {
  if (accelerator instanceof TPUAccelerator) return 'tpu_spawn';
  // A batch script sees SLURM's count of tasks even when nothing has started them.
  const launched =
    clusterEnvironment instanceof plugins.SLURMEnvironment ? 1 : clusterEnvironment.worldSize();
  return Math.max(parallelDevices.length * numNodes, launched ?? 1) > 1 ? 'ddp' : 'single_device';
}

function kindOf(devices: readonly Device[] | undefined): 'cpu' | 'cuda' | undefined {
  return devices && (devices[0]?.startsWith('cuda') ? 'cuda' : 'cpu');
}

function namedAccelerator(
  option: HardwareOptions['accelerator'],
  ofStrategy: HardwareOptions['accelerator'],
): Accelerator | undefined {
  const classes = { cpu: CPUAccelerator, gpu: CUDAAccelerator, cuda: CUDAAccelerator, tpu: TPUAccelerator };
  const [asked, needed] = [option, ofStrategy].map((choice) => {
    if (choice instanceof Accelerator) return choice;
    const name = checkChoice('new Trainer', 'accelerator', choice ?? 'auto', [
      'auto',
      'cpu',
      'gpu',
      'cuda',
      'tpu',
    ]);
    return name === 'auto' ? undefined : new classes[name]();
  });
  if (asked && needed && asked.name !== needed.name) {
    refuse(
      `the strategy runs on '${needed.name}', which contradicts accelerator: ${describe(option)}. Remove it.`,
    );
  }
  return asked ?? needed;
}

function deviceIndices(
  option: HardwareOptions['devices'],
  accelerator: Accelerator,
  machine: Machine,
): number[] {
  const gpus = accelerator instanceof CUDAAccelerator ? machine.gpuCount() : undefined;
  let devices: unknown = option ?? 'auto';
  if (typeof devices === 'string' && devices !== 'auto') {
    const numbers = devices.split(',').flatMap((item) => (item.trim() ? [Number(item)] : []));
    devices = devices.includes(',') ? numbers : numbers[0];
  }
  if (devices === 'auto' || (devices === -1 && gpus !== undefined)) devices = gpus || 1;

  const isIndex = (value: unknown): value is number =>
    Number.isInteger(value) && (value as number) >= 0 && (value as number) <= MAX_DEVICES;
  const listed = isArray(devices) && !(accelerator instanceof CPUAccelerator) ? [...devices] : [];
  const indices = isIndex(devices) ? Array.from({ length: devices }, (_, index) => index) : listed;
  if (indices.length === 0 || !indices.every(isIndex) || new Set(indices).size < indices.length) {
    const expected = gpus === undefined ? '' : ', a list of different indices, or -1';
    refuse(`devices must be a count from 1 to ${MAX_DEVICES}${expected}, received ${describe(option)}.`);
  }
  if (gpus !== undefined && Math.max(...indices) >= gpus) {
    const advice =
      gpus === 0
        ? `${machine.whyNoGpu?.() ?? ''} To do without, use accelerator: 'cpu' or 'auto'`.trimStart()
        : `Ask for at most devices: ${gpus}`;
    refuse(
      `the GPUs ${describe(indices)} were asked for, but this machine has ${gpus || 'none'}. ${advice}.`,
    );
  }
  return indices;
}

/** torchrun comes first, because it may itself run inside a SLURM job. */
function detectEnvironment(env: plugins.Variables): plugins.ClusterEnvironment {
  const { TorchElasticEnvironment, SLURMEnvironment, MPIEnvironment, KubeflowEnvironment } = plugins;
  const launchers = [TorchElasticEnvironment, SLURMEnvironment, MPIEnvironment, KubeflowEnvironment];
  return new (launchers.find((launcher) => launcher.detect(env)) ?? plugins.LightningEnvironment)({ env });
}

/** The plugin for the option `precision` of `call`, unless the user gave one. */
export function choosePrecision(
  option: HardwareOptions['precision'],
  plugin: plugins.PrecisionPlugin | undefined,
  call = 'new Trainer',
): plugins.PrecisionPlugin {
  if (option == null) return plugin ?? new plugins.PrecisionPlugin();
  const short: Record<string, string> = { 16: '16-mixed', bf16: 'bf16-mixed', 32: '32-true', 64: '64-true' };
  const name = checkChoice(call, 'precision', short[option] ?? option, precisionNames);
  if (plugin) return plugin;
  switch (name) {
    case '32-true':
      return new plugins.PrecisionPlugin();
    case '64-true':
      return new plugins.DoublePrecisionPlugin();
    case '16-true':
    case 'bf16-true':
      return new plugins.HalfPrecisionPlugin(name);
    default:
      return new plugins.NativeAMPPlugin(name);
  }
}
