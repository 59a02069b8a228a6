// Makes a metric's own `compute()` cover all the ranks that call it.
import { warn } from '../../common/warn';
import type { Metric } from '../../metrics';
import { decodeState, encodeState, type GatherOverRanks } from '../../metrics/ranks';
import type { Strategy } from '../../strategies';
import type { Hooks } from '../hooks';
import { findMetrics } from './find-metrics';

/** The gathering for one run. Calls on different ranks belong together if they name one metric in one hook. */
export function metricGatherer(hooks: Hooks, strategy: Strategy): GatherOverRanks {
  const names = new WeakMap<object, string>();
  const warned = new Set<string>();
  /** A metric that is in no field goes by its class. */
  const nameOf = (metric: object): string => {
    if (!names.has(metric)) {
      names.set(metric, metric.constructor.name);
      for (const [name, found] of findMetrics(hooks)) names.set(found, name);
    }
    return names.get(metric)!;
  };

  return (metric) => {
    if (!strategy.optionalGather) return undefined;
    const [name, own] = [nameOf(metric), (metric as Metric<unknown>).exportState()];
    const label = `${hooks.current} ${name}`;
    const sent = strategy.optionalGather.gather(label, (wanted) => {
      const state =
        wanted === label ? own : findMetrics(hooks).get(wanted.replace(/^\S+ /, ''))?.exportState();
      return state && encodeState(state);
    });
    const states = sent.flatMap((bytes, rank) =>
      rank === strategy.globalRank ? own : bytes ? decodeState(bytes) : [],
    );
    if (states.length < sent.length && !warned.has(name)) {
      warned.add(name);
      warn(
        `${name}.compute() was called on ${states.length} of ${sent.length} ranks, so it covers only their updates. ` +
          'Call it on every rank, or give the metric syncOnCompute: false.',
      );
    }
    return states.length > 1 ? states : undefined;
  };
}
