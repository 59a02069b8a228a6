// A training epoch's running values as a checkpoint holds them, so that they come out the same after a resume.
import type { Metric, MetricState } from '../../metrics';
import type { Module } from '../../nn/module';
import { mapTensors } from '../../tensor';
import { metricsOf } from './metric-objects';
import { Series, type SeriesState } from './series';

/** Metric objects are named by the module's field that holds them. */
export interface SavedEpoch {
  series: { state: SeriesState; metric: string | null }[];
  metrics: Record<string, MetricState>;
}

/** Copies the `training` series and the module's metrics, less those that an `evaluation` is about to reset. */
export function saveEpoch(
  module: Module,
  training: Iterable<Series>,
  evaluation: Iterable<Series>,
): SavedEpoch {
  const passing = new Set(Array.from(evaluation, ({ metric }) => metric));
  const metrics = [...metricsOf(module)].filter(([, metric]) => !passing.has(metric));
  const nameOf = (wanted?: Metric<unknown>): string | null =>
    metrics.find(([, metric]) => metric === wanted)?.[0] ?? null;
  const running = [...training].filter(({ settings, metric }) =>
    metric ? nameOf(metric) : settings.onEpoch,
  );
  return {
    series: running.map((series) => ({ state: { ...series.read() }, metric: nameOf(series.metric) })),
    metrics: Object.fromEntries(
      metrics.map(([name, metric]) => [name, mapTensors(metric.exportState(), (tensor) => tensor.keep())]),
    ),
  };
}

/** Restores the module's metrics, and gives the series. */
export function loadEpoch(module: Module, saved: SavedEpoch): Series[] {
  const metrics = metricsOf(module);
  for (const [name, state] of Object.entries(saved.metrics)) {
    metrics.get(name)?.reset();
    if (state.updates > 0) metrics.get(name)?.mergeState(state);
  }
  return saved.series.map(({ state, metric }) =>
    Object.assign(new Series(state), {
      unsettled: true,
      metric: metric === null ? undefined : metrics.get(metric),
    }),
  );
}
