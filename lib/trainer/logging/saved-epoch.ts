// A training epoch's running values as a checkpoint holds them, so that they come out the same after a resume.
import { warn } from '../../common/warn';
import type { Metric, MetricState } from '../../metrics';
import { findMetrics, type MetricHolders } from './find-metrics';
import { Series, type SeriesState } from './series';

/** Metric objects are named by the field that holds them. */
export interface SavedEpoch {
  /** `unsent` says that the loggers have yet to get the latest step's value. */
  series: { state: SeriesState; metric: string | null; unsent?: boolean }[];
  metrics: Record<string, MetricState>;
  /** The names under which a metric that is in no field was logged for the epoch. */
  unsaved?: string[];
}

/** Copies the `training` series and the metrics, less what an `evaluation` has added and is about to reset. */
export function saveEpoch(
  holders: MetricHolders,
  training: readonly Series[],
  evaluation: readonly Series[],
): SavedEpoch {
  const saved: Required<SavedEpoch> = { series: [], metrics: {}, unsaved: [] };
  const names = new Map<Metric<unknown> | undefined, string>();
  for (const [name, metric] of findMetrics(holders)) {
    const setAside = training.find((series) => series.metric === metric)?.setAside;
    if (!setAside && evaluation.some((series) => series.metric === metric)) continue;
    saved.metrics[name] = setAside ?? metric.exportState();
    names.set(metric, name);
  }
  for (const series of training) {
    const metric = names.get(series.metric) ?? null;
    if (series.metric ? metric : series.settings.onEpoch || series.unsent)
      saved.series.push({ state: series.snapshot(), metric, unsent: series.unsent });
    else if (series.settings.onEpoch) saved.unsaved.push(series.snapshot().name);
  }
  return saved;
}

/** Restores the metrics, and gives the series. */
export function loadEpoch(holders: MetricHolders, saved: SavedEpoch, epochGoesOn: boolean): Series[] {
  const metrics = findMetrics(holders);
  for (const [name, state] of Object.entries(saved.metrics)) {
    metrics.get(name)?.reset();
    if (state.updates > 0) metrics.get(name)?.mergeState(state);
  }
  for (const name of epochGoesOn ? (saved.unsaved ?? []) : []) {
    warn(
      `'${name}' covers only the rest of this epoch, because its metric was not saved. ` +
        'Keep the metric in a field of the module that is not #private.',
    );
  }
  return saved.series.map(({ state, metric, unsent = false }) =>
    Object.assign(new Series(state), {
      unsettled: true,
      unsent,
      metric: metric === null ? undefined : metrics.get(metric),
    }),
  );
}
