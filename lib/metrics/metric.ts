// The base class of metrics. It moves their state to the device of the inputs, keeps it clear of scopes and
// autograd, and merges it over ranks, so that a subclass only says what to add up and what to make of the totals.
import { bindArguments, checkChoice, required, type Arguments } from '../common/arguments';
import { describe, isArray, isPlainObject } from '../common/values';
import { blankCopy, copyOf } from '../nn/deep-copy';
import { defineTravel } from '../serialization';
import { empty, inferenceMode, isGradEnabled, mapTensors, noGrad, scope, Tensor, unscoped } from '../tensor';
import type { Device } from '../tensor';
import { currentRanks } from './ranks';
import { dimZeroCat, onDevice, reduce, type MetricState, type Reduction, type StateValue } from './state';

/** The options that every metric takes. */
export interface MetricOptions {
  /** With `false`, `compute` covers only this rank's updates. */
  syncOnCompute?: boolean;
}

/** The arguments of {@link Metric.addState} after the name. */
export interface StateOptions<Value extends StateValue = StateValue> {
  /** The value after a reset: a tensor, or an empty array for a list. */
  default: Value;
  distReduceFx?: Reduction;
}

/** Gives every rank's state, in rank order, for this rank's. */
export type GatherStates = (own: MetricState) => MetricState[];

const REDUCTIONS = ['sum', 'mean', 'min', 'max', 'cat'] as const;

/** Hears how a metric is used. */
export interface MetricWatcher {
  beforeUpdate(metric: Metric<unknown>): void;
  beforeCompute(metric: Metric<unknown>): void;
}

/**
 * A number that is built up batch by batch. A subclass declares its state with {@link addState}, changes it in
 * {@link update} and reads it in {@link compute}. The state never holds a graph.
 *
 * @example
 * class Hits extends Metric {
 *   hits = this.addState('hits', torch.tensor(0n), 'sum');
 *   update(preds: Tensor, target: Tensor) { this.hits = this.hits.add(preds.eq(target).sum()); }
 *   compute() { return this.hits; }
 * }
 */
export abstract class Metric<Result = Tensor> {
  /** Whether `update` reads the state, beyond adding to it. If not, `forward` updates once instead of twice. */
  static readonly fullStateUpdate: boolean = true;

  /** Whether the value of `forward` has a gradient, so that it can serve as a loss. */
  static readonly isDifferentiable: boolean = false;

  /** Whether `compute` covers all the ranks that call it. */
  syncOnCompute: boolean;
  /** Gathers the ranks' states for `compute`, in place of a Trainer's own way. Every rank must then call it. */
  distSyncFn: GatherStates | null = null;
  protected readonly declared = new Map<string, Required<StateOptions>>();
  protected updates = 0;
  #device: Tensor['device'] = 'cpu';
  #forwardCache: Result | null = null;
  /** Whether `update` or `compute` is running, so that calls it makes, as to `super`, are plain ones. */
  #busy = false;
  /** Whether the state is another than the metric's own, as in `forward` and `computeMerged`. */
  #isOnOtherState = false;
  #watcher: MetricWatcher | undefined;

  static {
    defineTravel(this, {
      staysBehind: ['distSyncFn'],
      blank: (cls) => Reflect.construct(Metric, [], cls) as Metric<unknown>,
    });
  }

  constructor(options: MetricOptions = {}) {
    this.syncOnCompute = options.syncOnCompute ?? true;
    const { update, compute } = new.target.prototype as {
      update: (...inputs: unknown[]) => void;
      compute: () => Result;
    };
    const hidden = (value: unknown): PropertyDescriptor => ({ value, writable: true, configurable: true });
    Object.defineProperties(this, {
      update: hidden((...inputs: unknown[]) => this.#update(inputs, update)),
      compute: hidden(() => this.#compute(() => compute.call(this))),
    });
  }

  /** Adds a batch to the state. */
  abstract update(...inputs: unknown[]): void;

  /** The metric over all updates since the last reset. */
  abstract compute(): Result;

  /** Where the state is, which is where the last inputs were. */
  get device(): Tensor['device'] {
    return this.#device;
  }

  /** The number of updates since the last reset. */
  get updateCount(): number {
    return this.updates;
  }

  /** The value of the last `forward` since a reset. */
  get forwardCache(): Result | null {
    return this.#forwardCache;
  }

  /** @internal Whether {@link exportState} holds all that it knows, in a form that {@link mergeState} can add up. */
  get isSeparable(): boolean {
    const addsUp = [...this.declared.values()].every(
      (state) => isArray(state.default) || typeof state.distReduceFx === 'string',
    );
    return addsUp && this.declared.size > 0 && this.reset === Metric.prototype.reset;
  }

  /** @internal */
  setWatcher(watcher: MetricWatcher | undefined): void {
    this.#watcher = watcher;
  }

  /** Adds a batch to the state, and returns the metric of that batch alone. */
  forward(...inputs: Parameters<this['update']>): Result {
    this.#watcher?.beforeUpdate(this);
    const { fullStateUpdate, isDifferentiable } = this.constructor as typeof Metric;
    const keepsGraph =
      isDifferentiable &&
      isGradEnabled() &&
      inputs.some((input) => input instanceof Tensor && input.requiresGrad);
    const measure = (): [MetricState, Result] => {
      if (keepsGraph) this.#moveTo(inputs);
      this.update(...inputs);
      return [{ updates: 1, values: this.#values() }, this.compute()];
    };
    // While the metric is busy, `update` and `compute` are the subclass's own, which detach nothing.
    const [batch, value] = this.#onState(
      unscoped(() => this.#initial()),
      keepsGraph ? () => this.#whileBusy(measure) : measure,
    );
    if (fullStateUpdate) this.update(...inputs);
    else this.mergeState(batch);
    this.#forwardCache = unscoped(() => detach(value));
    return value;
  }

  /** Forgets all updates. */
  reset(): void {
    this.#change(() => this.#assign(this.#initial()));
    this.#forwardCache = null;
  }

  /** Moves the state to `device`. Nothing needs that, since each update moves it to its inputs' device. */
  to(device: Device): this {
    this.#device = scope(() => empty([0], { device }).device);
    unscoped(() => this.#followDevice());
    return this;
  }

  /** An independent metric with the same options and a copy of the state. */
  clone(): this {
    return copyOf(this);
  }

  /** @internal */
  [blankCopy](): Metric<unknown> {
    const copy = Reflect.construct(Metric, [], this.constructor) as Metric<unknown>;
    copy.#device = this.#device;
    return copy;
  }

  /** A copy of what has been accumulated on this rank. */
  exportState(): MetricState {
    const copy = (value: StateValue): StateValue => {
      if (value instanceof Tensor) return value.clone();
      const rowShapes = new Set(value.map(({ shape }) => shape.slice(1).join()));
      return rowShapes.size === 1 && this.#isCat(value)
        ? [dimZeroCat(value)]
        : value.map((item) => item.clone());
    };
    const entries = Object.entries(this.#values());
    return scope(() => ({
      updates: this.updates,
      values: Object.fromEntries(entries.map(([name, value]) => [name, copy(value)])),
    }));
  }

  /** Adds what `other` has accumulated: another metric of this kind, or its {@link exportState}. */
  mergeState(other: Metric<Result> | MetricState): void {
    const theirs = other instanceof Metric ? { updates: other.updates, values: other.#values() } : other;
    const values = this.#valuesOf('mergeState', theirs);
    this.#change(() => {
      this.#followDevice();
      for (const [name, { distReduceFx }] of this.declared) {
        const [held, added] = [this.#get(name), values[name]];
        const copy = (tensor: Tensor): Tensor => onDevice(tensor, this.#device).clone();
        if (isArray(held)) for (const item of added as Tensor[]) held.push(copy(item));
        else if (this.updates === 0) Reflect.set(this, name, copy(added as Tensor));
        else {
          const updates = [this.updates, theirs.updates];
          Reflect.set(this, name, reduce([held, added], distReduceFx, this.#device, updates));
        }
      }
      this.updates += theirs.updates;
    });
  }

  /** The metric over `states`, one from each rank, whatever this metric itself holds. */
  computeMerged(states: readonly MetricState[]): Result {
    const parts = states.map((state) => this.#valuesOf('computeMerged', state));
    const merged: MetricState = {
      updates: states.reduce((sum, { updates }) => sum + updates, 0),
      values: {},
    };
    for (const [name, { distReduceFx }] of this.declared) {
      const values = parts.map((part) => part[name]);
      merged.values[name] = unscoped(() => reduce(values, distReduceFx, this.#device));
    }
    return this.#onState(merged, () => this.compute());
  }

  /** Declares the field `name` as state, sets it to its default and returns it. */
  protected addState<Value extends StateValue>(
    name: string,
    ...args: Arguments<StateOptions<Value>, ['default', 'distReduceFx']>
  ): Value extends Tensor ? Tensor : Tensor[];
  protected addState(name: string, ...args: unknown[]): StateValue {
    const call = `${this.constructor.name}.addState`;
    const state = bindArguments<StateOptions>(call, args, { default: required, distReduceFx: null });
    const { default: initial, distReduceFx } = state;
    if (!(initial instanceof Tensor) && !(isArray(initial) && initial.length === 0)) {
      throw new TypeError(
        `${call}: the default must be a tensor or an empty array, received ${describe(initial)}.`,
      );
    }
    if (distReduceFx !== null && typeof distReduceFx !== 'function')
      checkChoice(call, 'distReduceFx', distReduceFx, REDUCTIONS);
    const copy = (): StateValue => unscoped(() => mapTensors(initial, (tensor) => tensor.detach().clone()));
    this.declared.set(name, { default: copy(), distReduceFx });
    Reflect.set(this, name, copy());
    return this.#get(name);
  }

  /** @internal Whether a saved state may lack `name`, which then has its default. */
  protected isOptionalState(_name: string): boolean {
    return false;
  }

  #moveTo(inputs: unknown[]): void {
    this.#device = inputs.find((input) => input instanceof Tensor)?.device ?? this.#device;
    this.#followDevice();
  }

  /** Moves the state to where the last input was. */
  #followDevice(): void {
    const move = (tensor: Tensor): Tensor => tensor.to(this.#device);
    for (const name of this.declared.keys()) {
      const value = this.#get(name);
      const held = isArray(value) ? value.at(0) : value;
      if (held && held.device !== this.#device) Reflect.set(this, name, mapTensors(value, move));
    }
  }

  #update(inputs: unknown[], update: (...inputs: unknown[]) => void): void {
    if (this.#busy) return update.apply(this, inputs);
    if (!this.#isOnOtherState) this.#watcher?.beforeUpdate(this);
    this.#change(() => {
      this.#moveTo(inputs);
      const detached = inputs.map((input) => (input instanceof Tensor ? input.detach() : input));
      this.#whileBusy(() => update.apply(this, detached));
      this.updates++;
    });
  }

  #compute(compute: () => Result): Result {
    if (this.#busy) return compute();
    if (!this.#isOnOtherState) {
      this.#watcher?.beforeCompute(this);
      const states = this.syncOnCompute ? this.#gather() : undefined;
      if (states) return this.computeMerged(states);
    }
    // The result is copied because it may be the state itself, which later updates change.
    return noGrad(() =>
      mapTensors(
        unscoped(() => this.#whileBusy(compute)),
        (tensor) => tensor.clone(),
      ),
    );
  }

  #gather(): MetricState[] | undefined {
    if (this.distSyncFn) return this.distSyncFn(this.exportState());
    return this.declared.size > 0 ? currentRanks.value.gather(this) : undefined;
  }

  #whileBusy<T>(fn: () => T): T {
    this.#busy = true;
    try {
      return fn();
    } finally {
      this.#busy = false;
    }
  }

  /**
   * Runs `change` outside every scope, and in inference mode, which lets state be changed in place wherever it was
   * made. A tensor that enters the state may be the caller's, with a graph and a scope, so it is detached.
   */
  #change(change: () => void): void {
    currentRanks.value.noteChange(this);
    const before = Object.entries(this.#values()).map(
      ([name, value]) => [name, isArray(value) ? value.at(-1) : value] as const,
    );
    unscoped(() =>
      inferenceMode(() => {
        change();
        for (const [name, last] of before) {
          const now = this.#get(name);
          if (isArray(now))
            for (let i = now.length - 1; i >= 0 && now[i] !== last; i--) now[i] = detach(now[i]);
          else if (now !== last) Reflect.set(this, name, detach(now));
        }
      }),
    );
  }

  /** Runs `fn` on `state` in place of the metric's own, and on this rank alone. */
  #onState<T>(state: MetricState, fn: () => T): T {
    const own = { updates: this.updates, values: this.#values() };
    const wasOnOtherState = this.#isOnOtherState;
    this.#isOnOtherState = true;
    this.#assign(state);
    try {
      return fn();
    } finally {
      this.#assign(own);
      this.#isOnOtherState = wasOnOtherState;
    }
  }

  #initial(): MetricState {
    const values: Record<string, StateValue> = {};
    for (const [name, { default: initial }] of this.declared)
      values[name] = isArray(initial) ? [] : initial.clone();
    return { updates: 0, values };
  }

  #assign({ updates, values }: MetricState): void {
    Object.assign(this, values);
    this.updates = updates;
  }

  #get(name: string): StateValue {
    return Reflect.get(this, name) as StateValue;
  }

  #values(): Record<string, StateValue> {
    const values: Record<string, StateValue> = {};
    for (const name of this.declared.keys()) values[name] = this.#get(name);
    return values;
  }

  #isCat(list: Tensor[]): boolean {
    return [...this.declared].some(
      ([name, { distReduceFx }]) => distReduceFx === 'cat' && this.#get(name) === list,
    );
  }

  /** The values of a `state` that was given to `method`, checked. */
  #valuesOf(method: string, state: MetricState): MetricState['values'] {
    const values = isPlainObject(state?.values) ? { ...state.values } : {};
    for (const [name, { default: initial }] of this.declared) {
      if (this.isOptionalState(name)) values[name] ??= initial;
      if (name in values) continue;
      const names = [...this.declared.keys()].filter((each) => !this.isOptionalState(each)).join(', ');
      throw new TypeError(
        `${this.constructor.name}.${method}: expected a state with ${names}, received ${describe(state)}.`,
      );
    }
    return values;
  }
}

function detach<T>(value: T): T {
  return mapTensors(value, (tensor) => tensor.detach());
}
