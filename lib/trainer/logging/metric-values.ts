// The value of a logged metric object: for a step, and for an epoch over all ranks.
import { MisconfigurationError } from '../../common/errors';
import { wait, type Task } from '../../common/task';
import { describe } from '../../common/values';
import type { Metric, MetricState } from '../../metrics';
import type { Strategy } from '../../strategies';
import { Tensor } from '../../tensor';
import type { Series, SeriesState } from './series';

function scalar(name: string, value: unknown): number | Tensor {
  if (typeof value === 'number' || (value instanceof Tensor && value.numel() === 1)) return value;
  throw new MisconfigurationError(
    `log('${name}'): the metric gives ${describe(value)}, not one number. Compute it in an epoch-end hook, and log its parts.`,
  );
}

/** The value of the batch that `metric` saw last. */
export function stepValueOf(name: string, metric: Metric<unknown>): number | Tensor {
  if (metric.forwardCache !== null) return scalar(name, metric.forwardCache);
  throw new MisconfigurationError(
    `log('${name}'): a metric has a value for the step only after metric.forward(…). ` +
      'Call that in place of update, or log it with { onStep: false, onEpoch: true }.',
  );
}

/** The epoch's value of each series that holds a metric, on any rank. Every rank must be here. */
export function* computeMetrics(
  logged: readonly Series[],
  strategy: Strategy,
): Task<[SeriesState, number][]> {
  const isShared = (metric?: Metric<unknown>): boolean =>
    strategy.worldSize > 1 && Boolean(metric?.syncOnCompute);
  const compute = (series: Series, states = series.setAside && [series.setAside]): [SeriesState, number] => {
    const [state, metric] = [series.snapshot(), series.metric!];
    const value = scalar(state.name, states ? metric.computeMerged(states) : metric.compute());
    return [state, typeof value === 'number' ? value : value.item()];
  };
  const local = logged.filter(({ metric }) => !isShared(metric)).map((series) => compute(series));
  if (strategy.worldSize === 1) return local;

  const shared = logged.filter(({ metric }) => isShared(metric));
  const own = shared.map((series) => ({
    key: series.key,
    state: series.setAside ?? series.metric!.exportState(),
  }));
  const all = (yield* wait(strategy.allGatherObject(own))).flat();
  const statesOf = (series: Series): MetricState[] =>
    all.filter(({ key }) => key === series.key).map(({ state }) => state);
  // A rank that had no batch has no metric to compute with, so the computed values are gathered as well.
  const values = yield* wait(
    strategy.allGatherObject(shared.map((series) => compute(series, statesOf(series)))),
  );
  return [...local, ...values.flat()];
}
