// One metric object that several loaders, or training and validation, update. Where the metric itself is logged,
// each gets its own value: what one has added is set aside while the next has the metric. Elsewhere it warns.
import { warn } from '../../common/warn';
import type { Metric, MetricState } from '../../metrics';
import type { MetricWatcher } from '../../metrics/metric';
import { findMetrics, type MetricHolders } from './find-metrics';
import type { Series } from './series';

/** Where a batch comes from. `loader` is null unless there are several. */
export interface Source {
  stage: string;
  loader: number | null;
}

/** The source of a metric's latest update, and what else is in its state. */
interface Contents extends Source {
  otherStage?: string;
  hasOtherLoader?: boolean;
}

/** Watches the metrics of one run. */
export class SharedMetrics implements MetricWatcher {
  /** Where the batch under way comes from. */
  source: Source | undefined;
  readonly #contents = new Map<Metric<unknown>, Contents | undefined>();
  readonly #searchedStages = new Set<string>();
  readonly #warned = new Set<Metric<unknown>>();

  constructor(
    private readonly holders: MetricHolders,
    private readonly training: ReadonlyMap<string, Series>,
    private readonly evaluation: ReadonlyMap<string, Series>,
  ) {}

  /** A batch starts. A stage's first looks for metrics, since the hooks before it may have made some. */
  startBatch(source: Source): void {
    this.source = source;
    if (this.#searchedStages.has(source.stage)) return;
    this.#searchedStages.add(source.stage);
    for (const metric of findMetrics(this.holders).values()) {
      if (this.#contents.has(metric)) continue;
      // Training's own state may be that of an epoch which it resumes.
      const isLeftOver =
        metric.updateCount > 0 && source.stage !== 'train' && this.#searchedStages.size === 1;
      this.#watch(metric, isLeftOver ? { stage: 'an earlier run', loader: null } : undefined);
    }
  }

  /** `metric` is being logged. */
  noteLogged(metric: Metric<unknown>): void {
    if (this.#contents.has(metric)) this.beforeUpdate(metric);
    else this.#watch(metric, this.source);
  }

  beforeUpdate(metric: Metric<unknown>): void {
    const { source } = this;
    if (!source) return;
    const held = this.#contents.get(metric);
    const isEmpty = metric.updateCount === 0;
    if (!isEmpty && held?.stage === source.stage && held.loader === source.loader) return;
    const earlier = [
      ...(source.stage === 'train' ? [] : this.#holding(this.training, metric)),
      ...this.#holding(this.evaluation, metric).filter(
        ({ loader }) => loader !== null && loader !== source.loader,
      ),
    ];
    const isAlone = this.#setAside(metric, earlier) || isEmpty || !held;
    const other = held?.stage === source.stage ? { hasOtherLoader: true } : { otherStage: held?.stage };
    this.#contents.set(metric, isAlone ? source : { ...held, ...other, ...source });
  }

  /** Warns if the value would pool stages, or would pool loaders and stand for one `loader`. */
  beforeCompute(metric: Metric<unknown>, loader = this.source?.loader ?? null): void {
    const { stage, otherStage, hasOtherLoader } = this.#contents.get(metric) ?? {};
    const pools = otherStage
      ? `${otherStage} and ${stage}`
      : hasOtherLoader && loader !== null && 'several loaders';
    if (!pools || metric.updateCount === 0 || this.#warned.has(metric)) return;
    this.#warned.add(metric);
    const [name] = [...findMetrics(this.holders)].find(([, each]) => each === metric) ?? [
      metric.constructor.name,
    ];
    warn(
      `The metric ${name} has updates from ${pools}, and its value pools them. ` +
        'Use one metric object for each, or reset it in between.',
    );
  }

  /** The last loader is done. Each loader's series keeps its own state, and the metric gets all of them back. */
  endLoaders(): void {
    const series = [...this.evaluation.values()];
    for (const metric of new Set(series.flatMap((each) => (each.setAside ? each.metric! : [])))) {
      const byLoader = this.#holding(this.evaluation, metric).filter(({ loader }) => loader !== null);
      const last = metric.exportState();
      for (const each of byLoader) each.setAside = last;
      const own = series.filter((each) => each.metric === metric).toSorted((a, b) => a.loader! - b.loader!);
      refill(metric, new Set([...own.flatMap(({ setAside }) => setAside ?? []), last]));
    }
  }

  /** An evaluation has ended, so training gets back what it had added. */
  endEvaluation(): void {
    for (const series of this.training.values()) {
      if (!series.setAside) continue;
      refill(series.metric!, [series.setAside]);
      this.#contents.set(series.metric!, { stage: 'train', loader: null });
      series.setAside = undefined;
    }
  }

  /** The run ends. */
  close(): void {
    for (const metric of this.#contents.keys()) metric.setWatcher(undefined);
    this.#contents.clear();
  }

  #watch(metric: Metric<unknown>, contents: Contents | undefined): void {
    this.#contents.set(metric, contents);
    metric.setWatcher(this);
  }

  /** Those of `series` whose value is still to come from the present state of `metric`. */
  #holding(series: ReadonlyMap<string, Series>, metric: Metric<unknown>): Series[] {
    return [...series.values()].filter((each) => each.metric === metric && !each.setAside);
  }

  /** Moves the state of `metric` to `series`, and says whether it did. */
  #setAside(metric: Metric<unknown>, series: readonly Series[]): boolean {
    if (series.length === 0 || !metric.isSeparable) return false;
    this.beforeCompute(metric, series[0].loader);
    const state = metric.exportState();
    for (const each of series) each.setAside = state;
    metric.reset();
    return true;
  }
}

function refill(metric: Metric<unknown>, states: Iterable<MetricState>): void {
  metric.reset();
  for (const state of states) if (state.updates > 0) metric.mergeState(state);
}
