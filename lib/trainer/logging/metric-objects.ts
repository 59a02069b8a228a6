// Logged metric objects: their value for a step and for an epoch, over all ranks, and where a module keeps them.
import { MisconfigurationError } from '../../common/errors';
import { wait, type Task } from '../../common/task';
import { describe, isArray, isPlainObject } from '../../common/values';
import { Metric, MetricCollection, type MetricState } from '../../metrics';
import type { Module } from '../../nn/module';
import type { Strategy } from '../../strategies';
import { scope, Tensor } from '../../tensor';
import type { Series, SeriesState } from './series';

/** Containers are searched this deep and this far for metrics. */
const MAX_DEPTH = 2;
const MAX_ITEMS = 256;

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
  const compute = (series: Series, states?: MetricState[]): [SeriesState, number] => {
    const [state, metric] = [series.read(), series.metric as Metric<unknown>];
    return scope(() => {
      const value = scalar(state.name, states ? metric.computeMerged(states) : metric.compute());
      return [state, typeof value === 'number' ? value : value.item()];
    });
  };
  const local = logged.filter(({ metric }) => !isShared(metric)).map((series) => compute(series));
  if (strategy.worldSize === 1) return local;

  const shared = logged.filter(({ metric }) => isShared(metric));
  const own = shared.map((series) => ({
    key: series.read().key,
    state: series.metric?.exportState() as MetricState,
  }));
  const all = (yield* wait(strategy.allGatherObject(own))).flat();
  const statesOf = (series: Series): MetricState[] =>
    all.filter(({ key }) => key === series.read().key).map(({ state }) => state);
  // A rank that had no batch has no metric to compute with, so the values go round once more.
  const values = yield* wait(
    strategy.allGatherObject(shared.map((series) => compute(series, statesOf(series)))),
  );
  return [...local, ...values.flat()];
}

/** The metrics in the fields of `root` and its submodules, by their dotted names. */
export function metricsOf(root: Module): Map<string, Metric<unknown>> {
  const found = new Map<string, Metric<unknown>>();
  const search = (name: string, value: unknown, depth: number): void => {
    if (value instanceof Metric) found.set(name, value as Metric<unknown>);
    else if (depth > 0) for (const [key, item] of itemsOf(value)) search(`${name}.${key}`, item, depth - 1);
  };
  for (const [prefix, module] of root.namedModules()) {
    for (const [field, value] of Object.entries(module))
      search(prefix ? `${prefix}.${field}` : field, value, MAX_DEPTH);
  }
  return found;
}

function itemsOf(value: unknown): Iterable<[string | number, unknown]> {
  if (value instanceof MetricCollection) return value.entries();
  if (isArray(value)) return value.slice(0, MAX_ITEMS).entries();
  return isPlainObject(value) ? Object.entries(value).slice(0, MAX_ITEMS) : [];
}
