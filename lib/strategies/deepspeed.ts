// ZeRO under DeepSpeed's names and configuration. The implementation is Fulmen's own sharding engine.
import { GradScaler } from '../amp';
import { checkChoice, checkFlag } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { checkWhole } from '../common/ranges';
import { describe } from '../common/values';
import type { Closure, LightningModule, TrainerView } from '../core';
import type { Optimizer } from '../optim';
import { NativeAMPPlugin } from '../plugins';
import { builtInName } from '../serialization/built-ins';
import { checkLocal } from '../storage';
import { readDeepSpeedConfig, type DeepSpeedConfig, type OffloadDevice } from './sharding/deepspeed-config';
import { type ChosenSettings } from './sharding/settings';
import { ShardedStrategy, type ShardedOptions } from './sharding/sharded-strategy';
import type { LaunchRequest, StrategySetup } from './strategy';

/** Options of {@link DeepSpeedStrategy}. */
export interface DeepSpeedOptions extends ShardedOptions {
  /** 1 shards optimizer state, 2 also gradients, 3 also parameters. Default: 2. */
  stage?: 1 | 2 | 3;
  /** Keep optimizer state off the device. */
  offloadOptimizer?: boolean;
  /** Keep parameters off the device, at stage 3. */
  offloadParameters?: boolean;
  /** Where the shards go as `configureModel` makes them, at stage 3. They stay there. */
  remoteDevice?: OffloadDevice;
  /** Where offloaded parameters go. Default: `'cpu'`. */
  offloadParamsDevice?: OffloadDevice;
  /** Where offloaded optimizer state goes. Default: `'cpu'`. */
  offloadOptimizerDevice?: OffloadDevice;
  /** The folder for what goes to `'nvme'`. Default: the system's temporary folder. */
  nvmePath?: string;
  /** A DeepSpeed configuration, or the path of one in JSON. What it sets overrides these options. */
  config?: string | Readonly<Record<string, unknown>>;
}

const CALL = 'new DeepSpeedStrategy';
const DEVICE_OPTIONS = ['remoteDevice', 'offloadParamsDevice', 'offloadOptimizerDevice'] as const;

function checkOwnOptions(options: DeepSpeedOptions): void {
  checkWhole(CALL, 'stage', options.stage ?? 2, 1, 3);
  for (const name of ['offloadOptimizer', 'offloadParameters'] as const) {
    if (options[name] !== undefined) checkFlag(CALL, name, options[name]);
  }
  for (const name of DEVICE_OPTIONS) checkChoice(CALL, name, options[name] ?? 'cpu', ['cpu', 'nvme']);
  if (typeof (options.nvmePath ?? '') !== 'string') {
    throw new TypeError(
      `${CALL}: nvmePath must be the path of a folder, received ${describe(options.nvmePath)}.`,
    );
  }
  if (options.nvmePath) checkLocal(CALL, 'nvmePath', options.nvmePath);
}

function contradiction(key: string, value: unknown, option: string, given: unknown): Error {
  return new MisconfigurationError(
    `Trainer: the DeepSpeed config's ${key} is ${describe(value)}, but ${option} is ${describe(given)}. Keep one.`,
  );
}

/** The `deepspeed*` strategies. */
export class DeepSpeedStrategy extends ShardedStrategy<DeepSpeedOptions> {
  static override distributedBackend = 'deepspeed';
  protected static override optionNames = [
    ...ShardedStrategy.optionNames,
    'stage',
    'offloadOptimizer',
    'offloadParameters',
    ...DEVICE_OPTIONS,
    'nvmePath',
    'config',
  ];

  private readonly config: DeepSpeedConfig;

  constructor(options?: DeepSpeedOptions) {
    super(options);
    checkOwnOptions(this.options);
    this.config = readDeepSpeedConfig(this.options.config ?? {});
    const { stage } = this.sharding;
    if (stage < 3 && this.parameterDevice !== 'none') {
      throw new MisconfigurationError(
        `${CALL}: parameters stay whole at stage ${stage}. To offload them, use stage 3.`,
      );
    }
  }

  protected get sharding(): ChosenSettings {
    const { config, options, optimizerDevice, parameterDevice } = this;
    return {
      stage: config.stage ?? options.stage ?? 2,
      offload: optimizerDevice !== 'none' || parameterDevice !== 'none',
      parametersInFiles: parameterDevice === 'nvme',
      stateInFiles: optimizerDevice === 'nvme',
      folder: config.nvmePath ?? options.nvmePath,
      ...(config.bucketSize !== undefined && { bucketSize: config.bucketSize }),
    };
  }

  private get optimizerDevice(): OffloadDevice | 'none' {
    const { offloadOptimizer, offloadOptimizerDevice = 'cpu' } = this.options;
    return this.config.optimizerDevice ?? (offloadOptimizer ? offloadOptimizerDevice : 'none');
  }

  private get parameterDevice(): OffloadDevice | 'none' {
    const { offloadParameters, remoteDevice, offloadParamsDevice = remoteDevice ?? 'cpu' } = this.options;
    return (
      this.config.parameterDevice ?? (offloadParameters ? offloadParamsDevice : (remoteDevice ?? 'none'))
    );
  }

  override configure(setup: StrategySetup): void {
    const { precision, scaler } = this.config;
    const given = setup.precisionPlugin;
    if (!precision) return super.configure(setup);
    const isOwn = builtInName(given.constructor) === undefined;
    if ((isOwn || given.precision !== '32-true') && given.precision !== precision) {
      throw contradiction('precision', precision, "the Trainer's", given.precision);
    }
    // A plugin of the user's own stays. Any other only names the precision.
    const precisionPlugin = isOwn
      ? given
      : new NativeAMPPlugin({ precision, scaler: scaler && new GradScaler(scaler) });
    super.configure({ ...setup, precisionPlugin });
  }

  /** @internal A Fabric's loop accumulates and clips by itself. */
  override launchRanks(request: LaunchRequest): Promise<void> {
    const { accumulation = 1, gradientClipping } = this.config;
    if (accumulation === 1 && !gradientClipping) return super.launchRanks(request);
    throw new MisconfigurationError(
      `${request.call}: the DeepSpeed config's gradient_clipping and gradient_accumulation_steps need a Trainer. ` +
        'Remove them, and use fabric.clipGradients and fabric.noBackwardSync in your loop.',
    );
  }

  override connect(module: LightningModule, trainer: TrainerView): void {
    super.connect(module, trainer);
    const { accumulation, gradientClipping } = this.config;
    const { accumulateGradBatches, gradientClipVal } = trainer;
    if (gradientClipping && gradientClipVal && gradientClipping !== gradientClipVal) {
      throw contradiction('gradient_clipping', gradientClipping, 'gradientClipVal', gradientClipVal);
    }
    if (accumulation === undefined || accumulation === accumulateGradBatches) return;
    if (accumulateGradBatches !== 1) {
      throw contradiction(
        'gradient_accumulation_steps',
        accumulation,
        'accumulateGradBatches',
        accumulateGradBatches,
      );
    }
    trainer.accumulateGradBatches = accumulation;
  }

  override optimizerStep(optimizer: Optimizer, beforeUpdate: () => void, closure: Closure | undefined): void {
    const limit = this.trainer.gradientClipVal ? undefined : this.config.gradientClipping;
    const clipped = (): void => {
      beforeUpdate();
      if (limit) this.clipGradients(optimizer, limit, 'norm');
    };
    super.optimizerStep(optimizer, clipped, closure);
  }
}
