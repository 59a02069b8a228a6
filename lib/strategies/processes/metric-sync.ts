// Makes a metric's own `compute()` cover all the ranks that call it. Some ranks may make calls that the others
// leave out, so in each round the ranks describe their calls, and only the one that comes first is answered.
import { deserialize, serialize } from 'node:v8';
import { stackFrames } from '../../common/errors';
import { warn } from '../../common/warn';
import type { OptionalGather } from '../../distributed';
import type { Metric, MetricState } from '../../metrics';
import { decodeState, encodeState, type Ranks } from '../../metrics/ranks';
import type { Strategy } from '../strategy';

/** How many milliseconds a call waits for a rank that may be blocked in `recv` or the like. */
const PATIENCE = { atFirst: 5000, onceFoundAlone: 20 };
const MAX_FRAMES = 20;

/** One rank's call of `compute`. */
interface Call {
  hook: string | undefined;
  /** The metric's name. */
  name: string;
  /** The lines and columns of the calls that lead to it, the innermost first. */
  site: string;
  /** How often this metric and each other has changed on the rank since the latest collective, by name. */
  changes: Record<string, number>;
  /** Whether this rank has computed the same state already. */
  isRepeat: boolean;
  state: Uint8Array;
}

/** What has happened to a metric since the collective at `position`. */
interface History {
  position: number;
  changes: number;
  /** Each rank's state, as it was gathered after the latest change. */
  gathered?: (Uint8Array | undefined)[];
}

/** What helps to tell one call of `compute` from another. */
export interface MetricContext {
  /** The hook that is running, if one is. */
  currentHook(): string | undefined;
  /** The metrics that have names. */
  findMetrics(): Map<string, object>;
}

/** The ranks of one run, as its metrics see them. */
export class MetricSync implements Ranks {
  readonly #names = new WeakMap<object, string>();
  #byName = new Map<string, object>();
  readonly #histories = new WeakMap<object, History>();
  /** The sites of the calls that some rank left out the last time. */
  readonly #loneSites = new Set<string>();
  readonly #warned = new Set<string>();

  constructor(
    private readonly context: MetricContext,
    private readonly strategy: Strategy,
  ) {}

  noteChange(metric: Metric<unknown>): void {
    const { position, changes } = this.#historyOf(metric);
    this.#histories.set(metric, { position, changes: changes + 1 });
  }

  gather(metric: Metric<unknown>): MetricState[] | undefined {
    const { optionalGather, worldSize } = this.strategy;
    if (!optionalGather) return undefined;
    const [name, history] = [this.#nameOf(metric), this.#historyOf(metric)];
    const changes = [...this.#byName].map(([key, each]) => [key, this.#historyOf(each).changes] as const);
    const partners = this.#meet(optionalGather, {
      hook: this.context.currentHook(),
      name,
      site: callSite(),
      changes: { ...Object.fromEntries(changes), [name]: history.changes },
      isRepeat: history.gathered !== undefined,
      state: encodeState(metric.exportState()),
    });
    const gathered = partners.map((call, rank) => call?.state ?? history.gathered?.[rank]);
    this.#histories.set(metric, { ...history, gathered });
    const states = gathered.filter((state) => state !== undefined);
    if (states.length < worldSize && !this.#warned.has(name)) {
      this.#warned.add(name);
      warn(
        `${name}.compute() was called on ${states.length} of ${worldSize} ranks, so it covers only their updates. ` +
          'Call it on every rank, or give the metric syncOnCompute: false.',
      );
    }
    return states.length > 1 ? states.map(decodeState) : undefined;
  }

  /** Joins rounds until it is the turn of `own`, and gives the same call of each rank that makes it. */
  #meet(optionalGather: OptionalGather, own: Call): (Call | undefined)[] {
    const patience = this.#loneSites.has(own.site) ? PATIENCE.onceFoundAlone : PATIENCE.atFirst;
    for (;;) {
      const calls = optionalGather
        .gather(serialize(own), patience)
        .map((bytes) => bytes && (deserialize(bytes) as Call));
      const first = firstOf(calls.filter((call) => call !== undefined));
      if (!isSameCall(own, first)) continue;
      const partners = calls.map((call) => (call && isSameCall(call, first) ? call : undefined));
      if (partners.includes(undefined)) this.#loneSites.add(own.site);
      else this.#loneSites.delete(own.site);
      return partners;
    }
  }

  #historyOf(metric: object): History {
    const position = this.strategy.optionalGather?.position ?? 0;
    const history = this.#histories.get(metric);
    return history?.position === position ? history : { position, changes: 0 };
  }

  /** A metric that is in no field goes by its class. */
  #nameOf(metric: object): string {
    if (!this.#names.has(metric)) {
      this.#names.set(metric, metric.constructor.name);
      this.#byName = this.context.findMetrics();
      for (const [name, found] of this.#byName) this.#names.set(found, name);
    }
    return this.#names.get(metric)!;
  }
}

/**
 * Whether two ranks make the same call: in one hook, of one metric, and either from one site or after equally many
 * updates. Unequal shares of the data differ only in the count, and the branches of an `if` on the rank only in the
 * site. An `await` cuts a stack short, so a prefix of a site counts as that site.
 */
function isSameCall(a: Call, b: Call): boolean {
  const isSameSite = a.site.startsWith(b.site) || b.site.startsWith(a.site);
  return a.hook === b.hook && a.name === b.name && (isSameSite || a.changes[a.name] === b.changes[a.name]);
}

/**
 * Which of the ranks' different calls to answer now, while the others wait for its ranks to catch up. In order of
 * preference: a repeat, which needs no other rank; the call that the fewest ranks make; a call of a metric that
 * another rank has updated further; the call of the lowest rank.
 */
function firstOf(calls: Call[]): Call {
  const ranksIn = (call: Call): number => calls.filter((other) => isSameCall(call, other)).length;
  const isOvertaken = ({ name, changes }: Call, by: Call): boolean => by.changes[name] > changes[name];
  const compare = (a: Call, b: Call): number =>
    Number(b.isRepeat) - Number(a.isRepeat) ||
    ranksIn(a) - ranksIn(b) ||
    Number(isOvertaken(b, a)) - Number(isOvertaken(a, b));
  return calls.reduce((first, call) => (compare(call, first) < 0 ? call : first));
}

/** The stack as far as the hook or the latest `await`. It has no file names, which may differ between machines. */
function callSite(): string {
  const [frames] = stackFrames(MAX_FRAMES)
    .join('\n')
    .split(/\bHooks\.|at async |node:/);
  return Array.from(frames.matchAll(/:\d+:\d+/g), ([place]) => `${place};`).join('');
}
