// Logs how busy and how full the machine and its GPU are.
import { readFileSync } from 'node:fs';
import { cpus, freemem, totalmem } from 'node:os';
import { bindArguments, type Arguments } from '../common/arguments';
import { Callback, type Awaitable, type LightningModule, type Metrics } from '../core';
import type { TrainerFn, TrainerView } from '../core';
import { backendOf, countHandles } from '../tensor';
import { isLoggingStep, requireLogger, sendMetrics } from './logging';

/** Options of {@link DeviceStatsMonitor}. */
export interface DeviceStatsMonitorOptions {
  /** Log the machine's processor load and memory. Default: when training on the CPU. */
  cpuStats?: boolean | null;
}

/** Logs statistics around batches, every `logEveryNSteps`, as `DeviceStatsMonitor.<hook>/<name>`. */
export class DeviceStatsMonitor extends Callback {
  private readonly cpuStats: boolean | null;
  private ticks = { busy: 0, total: 0 };
  private cpuPercent = 0;

  constructor(...args: Arguments<DeviceStatsMonitorOptions, ['cpuStats']>) {
    super();
    const options = bindArguments<DeviceStatsMonitorOptions>(`new ${new.target.name}`, args, {
      cpuStats: null,
    });
    this.cpuStats = options.cpuStats;
  }

  /** The values to log. Override it to add your own. */
  getStats({ strategy: { rootDevice } }: TrainerView): Metrics {
    const backend = backendOf(rootDevice);
    const own = { ...backend.memoryStats(rootDevice), live_tensors: countHandles() };
    if (!(this.cpuStats ?? backend.isHost)) return own;
    return {
      cpu_percent: this.measureLoad(),
      cpu_vm_percent: 100 * (1 - freemem() / totalmem()),
      cpu_swap_percent: swapPercent(),
      process_rss_bytes: process.memoryUsage.rss(),
      ...own,
    };
  }

  override setup(trainer: TrainerView, _module: LightningModule, stage: TrainerFn): void {
    if (stage === 'fit') requireLogger(this, trainer);
    this.ticks = readTicks();
  }

  override onTrainBatchStart(trainer: TrainerView): Awaitable<void> {
    if (isLoggingStep(trainer)) return this.record(trainer, 'on_train_batch_start');
  }

  override onTrainBatchEnd(trainer: TrainerView): Awaitable<void> {
    if (isLoggingStep(trainer)) return this.record(trainer, 'on_train_batch_end');
  }

  override onValidationBatchStart(
    trainer: TrainerView,
    _m: LightningModule,
    _b: unknown,
    index: number,
  ): Awaitable<void> {
    return this.recordEvaluation(trainer, 'on_validation_batch_start', index);
  }

  override onValidationBatchEnd(
    trainer: TrainerView,
    _m: LightningModule,
    _o: unknown,
    _b: unknown,
    index: number,
  ): Awaitable<void> {
    return this.recordEvaluation(trainer, 'on_validation_batch_end', index);
  }

  override onTestBatchStart(
    trainer: TrainerView,
    _m: LightningModule,
    _b: unknown,
    index: number,
  ): Awaitable<void> {
    return this.recordEvaluation(trainer, 'on_test_batch_start', index);
  }

  override onTestBatchEnd(
    trainer: TrainerView,
    _m: LightningModule,
    _o: unknown,
    _b: unknown,
    index: number,
  ): Awaitable<void> {
    return this.recordEvaluation(trainer, 'on_test_batch_end', index);
  }

  private recordEvaluation(trainer: TrainerView, hook: string, batchIdx: number): Awaitable<void> {
    if (!trainer.sanityChecking && (batchIdx + 1) % trainer.logEveryNSteps === 0)
      return this.record(trainer, hook);
  }

  private record(trainer: TrainerView, hook: string): Awaitable<void> {
    if (!trainer.isGlobalZero) return;
    const stats = Object.entries(this.getStats(trainer));
    const prefix = `${this.constructor.name}.${hook}/`;
    return sendMetrics(trainer, Object.fromEntries(stats.map(([name, value]) => [prefix + name, value])));
  }

  /** The load since the last measurement. The system counts in coarse ticks, so none may have passed. */
  private measureLoad(): number {
    const [before, now] = [this.ticks, readTicks()];
    if (now.total > before.total)
      this.cpuPercent = (100 * (now.busy - before.busy)) / (now.total - before.total);
    this.ticks = now;
    return this.cpuPercent;
  }
}

function readTicks(): { busy: number; total: number } {
  const ticks = { busy: 0, total: 0 };
  for (const { times } of cpus()) {
    const busy = times.user + times.nice + times.sys + times.irq;
    ticks.busy += busy;
    ticks.total += busy + times.idle;
  }
  return ticks;
}

/** Only Linux tells. */
function swapPercent(): number {
  try {
    const text = readFileSync('/proc/meminfo', 'utf8');
    const [total, free] = [/SwapTotal:\s*(\d+)/, /SwapFree:\s*(\d+)/].map((line) =>
      Number(line.exec(text)?.[1]),
    );
    return total > 0 ? 100 * (1 - free / total) : 0;
  } catch {
    return 0;
  }
}
