// A Throughput that knows a Fabric's devices and loggers.
import { checkOptions } from '../common/arguments';
import type { Metrics } from '../core';
import { computeDtypeOf } from '../plugins/precision/dtypes';
import { availableFlopsOn } from '../utilities/peak-flops';
import { Throughput, type ThroughputOptions, type ThroughputUpdate } from '../utilities/throughput';
import type { Fabric } from './fabric';

/** Lightning Fabric's `ThroughputMonitor`. It measures on rank 0, and does nothing on the others. */
export class FabricThroughputMonitor extends Throughput {
  /** The step under which it last logged. */
  step = -1;

  constructor(
    private readonly fabric: Fabric,
    options: Omit<ThroughputOptions, 'worldSize'> = {},
  ) {
    checkOptions('new FabricThroughputMonitor', options, ['availableFlops', 'windowSize', 'separator']);
    const { device, worldSize, strategy } = fabric;
    const availableFlops =
      options.availableFlops ?? availableFlopsOn(device, computeDtypeOf(strategy.precisionPlugin));
    super({ ...options, availableFlops, worldSize });
  }

  override update(totals: ThroughputUpdate): void {
    if (this.fabric.isGlobalZero) super.update(totals);
  }

  /** Logs what `compute` gives, by default under the step after the last, and gives it. */
  computeAndLog(step?: number | null | { step?: number | null }): Metrics {
    this.step = (typeof step === 'object' ? step?.step : step) ?? this.step + 1;
    const metrics = this.compute();
    if (Object.keys(metrics).length > 0) this.fabric.logDict(metrics, this.step);
    return metrics;
  }
}
