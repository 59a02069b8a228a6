// Logs how fast each loop goes through its data.
import { bindArguments, checkFunction, required, type Arguments } from '../common/arguments';
import { Callback, type Awaitable, type LightningModule, type RunningStage } from '../core';
import type { TrainerFn, TrainerView } from '../core';
import { computeDtypeOf } from '../plugins/precision/dtypes';
import { registerBuiltIns } from '../serialization/built-ins';
import { backendOf } from '../tensor';
import { availableFlopsOn } from '../utilities/peak-flops';
import { Throughput, type ThroughputOptions } from '../utilities/throughput';
import { isLoggingStep, requireLogger, sendMetrics } from './logging';

/** Options of {@link ThroughputMonitor}. `availableFlops` is known for common GPUs. */
export interface ThroughputMonitorOptions<Batch> extends Omit<ThroughputOptions, 'worldSize'> {
  /** The number of samples in a batch. */
  batchSizeFn: (batch: Batch) => number;
  /** The number of items in a batch, such as tokens. */
  lengthFn?: ((batch: Batch) => number) | null;
}

/** One loop's totals. */
interface Meter {
  throughput: Throughput;
  /** When its clock stood at 0, in seconds. */
  origin: number;
  batches: number;
  samples: number;
  lengths: number;
}

const now = (): number => performance.now() / 1000;

/**
 * Logs a {@link Throughput} of each loop every `logEveryNSteps`, under names such as `train/device/samples_per_sec`.
 * A module's field `flopsPerBatch`, as from {@link measureFlops}, adds operations a second.
 */
export class ThroughputMonitor<Batch = unknown> extends Callback {
  override rankZeroOnly = true;
  private readonly options: Required<ThroughputMonitorOptions<Batch>>;
  private meters: Partial<Record<RunningStage, Meter>> = {};
  /** The number of evaluation batches in this run, under which their values are logged. */
  private evaluated = 0;

  constructor(...args: Arguments<ThroughputMonitorOptions<Batch>, ['batchSizeFn', 'lengthFn']>) {
    super();
    const call = `new ${new.target.name}`;
    if (typeof Reflect.get(Object(args[0]) as object, 'launch') === 'function')
      throw new TypeError(
        `${call}: this is the Trainer's callback. For a Fabric, use FabricThroughputMonitor.`,
      );
    const defaults = {
      batchSizeFn: required,
      lengthFn: null,
      availableFlops: null,
      windowSize: 100,
      separator: '/',
    };
    this.options = bindArguments<ThroughputMonitorOptions<Batch>>(call, args, defaults);
    const { batchSizeFn, lengthFn, ...window } = this.options;
    checkFunction(call, 'batchSizeFn', batchSizeFn);
    if (lengthFn !== null) checkFunction(call, 'lengthFn', lengthFn);
    // Its constructor checks the other options.
    new Throughput(window);
  }

  override setup(trainer: TrainerView, _module: LightningModule, _stage: TrainerFn): void {
    requireLogger(this, trainer);
    this.meters = {};
    this.evaluated = 0;
  }

  override onTrainStart(trainer: TrainerView): void {
    this.start(trainer, 'train');
  }

  override onTrainBatchEnd(
    trainer: TrainerView,
    module: LightningModule,
    _outputs: unknown,
    batch: unknown,
  ): Awaitable<void> {
    this.count(trainer, module, 'train', batch);
    if (isLoggingStep(trainer)) return this.record(trainer, 'train', trainer.loggerStep);
  }

  override onValidationStart(trainer: TrainerView): void {
    if (!trainer.sanityChecking) this.start(trainer, 'validate');
  }

  override onValidationBatchEnd(
    trainer: TrainerView,
    module: LightningModule,
    _outputs: unknown,
    batch: unknown,
  ): Awaitable<void> {
    if (!trainer.sanityChecking) return this.evaluate(trainer, module, 'validate', batch);
  }

  /** The clock of training stands still during validation. */
  override onValidationEnd(): void {
    const { train, validate } = this.meters;
    if (train && validate) train.origin += now() - validate.origin;
  }

  override onTestStart(trainer: TrainerView): void {
    this.start(trainer, 'test');
  }

  override onTestBatchEnd(
    trainer: TrainerView,
    module: LightningModule,
    _outputs: unknown,
    batch: unknown,
  ): Awaitable<void> {
    return this.evaluate(trainer, module, 'test', batch);
  }

  override onPredictStart(trainer: TrainerView): void {
    this.start(trainer, 'predict');
  }

  override onPredictBatchEnd(
    trainer: TrainerView,
    module: LightningModule,
    _outputs: unknown,
    batch: unknown,
  ): Awaitable<void> {
    return this.evaluate(trainer, module, 'predict', batch);
  }

  private start(trainer: TrainerView, stage: RunningStage): Meter {
    const { windowSize, separator } = this.options;
    const availableFlops =
      this.options.availableFlops ?? availableFlopsOn(trainer.strategy.rootDevice, computeDtypeOf(trainer));
    const throughput = new Throughput({
      availableFlops,
      worldSize: trainer.worldSize,
      windowSize,
      separator,
    });
    return (this.meters[stage] = { throughput, origin: now(), batches: 0, samples: 0, lengths: 0 });
  }

  private count(trainer: TrainerView, module: LightningModule, stage: RunningStage, batch: unknown): void {
    const { batchSizeFn, lengthFn } = this.options;
    const { rootDevice } = trainer.strategy;
    // A resumed run may go on from a hook that comes after the loop's start.
    const meter = this.meters[stage] ?? this.start(trainer, stage);
    backendOf(rootDevice).synchronize(rootDevice);
    meter.throughput.update({
      time: now() - meter.origin,
      batches: ++meter.batches,
      samples: (meter.samples += batchSizeFn(batch as Batch)),
      lengths: lengthFn && (meter.lengths += lengthFn(batch as Batch)),
      flops: Reflect.get(module, 'flopsPerBatch') as number | undefined,
    });
  }

  private evaluate(
    trainer: TrainerView,
    module: LightningModule,
    stage: RunningStage,
    batch: unknown,
  ): Awaitable<void> {
    this.count(trainer, module, stage, batch);
    if (++this.evaluated % trainer.logEveryNSteps === 0) return this.record(trainer, stage, this.evaluated);
  }

  private record(trainer: TrainerView, stage: RunningStage, step: number): Promise<void> {
    const { throughput } = this.meters[stage]!;
    const entries = Object.entries(throughput.compute()).map(
      ([name, value]) => [stage + throughput.separator + name, value] as const,
    );
    return sendMetrics(trainer, Object.fromEntries(entries), step);
  }
}

registerBuiltIns('callbacks', { ThroughputMonitor });
