// Finds the metric objects that a module and its callbacks keep, and names each by its path through their fields.
import type { Callback } from '../../core';
import { MetricCollection } from '../../metrics/collection';
import { Metric } from '../../metrics/metric';
import { findInFields, isModule } from '../../nn/members';
import type { Module } from '../../nn/module';
import { Tensor } from '../../tensor';

/** What holds a run's metrics. */
export interface MetricHolders {
  module: Module;
  callbacks: readonly Callback[];
}

/** The metrics in the fields of a module, its submodules and the callbacks, however nested, by their dotted names. */
export function findMetrics({ module, callbacks }: MetricHolders): Map<string, Metric<unknown>> {
  const found = new Map<string, Metric<unknown>>();
  const seen = new Set<object>(callbacks);
  const mayHoldMetrics = (value: object): boolean =>
    !(value instanceof Tensor || isModule(value) || ArrayBuffer.isView(value) || seen.has(value));
  const add = (name: string, metric: Metric<unknown> | MetricCollection): void => {
    if (seen.has(metric)) return;
    seen.add(metric);
    if (metric instanceof MetricCollection) {
      for (const [key, item] of metric.entries()) add(`${name}.${key}`, item);
    } else {
      found.set(name, metric);
      searchIn(metric, `${name}.`);
    }
  };
  const searchIn = (holder: object, prefix: string): void => {
    for (const { key, value } of findInFields(holder, isMetric, mayHoldMetrics)) add(prefix + key, value);
  };
  for (const [name, child] of module.namedModules()) searchIn(child, name && `${name}.`);
  for (const callback of callbacks) searchIn(callback, `callbacks:${callback.stateKey}.`);
  return found;
}

function isMetric(value: object): value is Metric<unknown> | MetricCollection {
  return value instanceof Metric || value instanceof MetricCollection;
}
