// The base class of metrics. It owns their state: keeps it through scopes, moves it to the device of the
// inputs, and merges it over ranks, so that a subclass only says what to add up and what to make of the totals.
import { bindArguments, checkChoice, required, type Arguments } from '../common/arguments';
import { describe, isArray, isPlainObject } from '../common/values';
import { forEachTensor, inferenceMode, mapTensors, noGrad, scope, Tensor } from '../tensor';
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

/** A list with more items than this is looked at only where it grew, unless its items have moved. */
const SHORT_LIST = 256;

/** The handles that metrics have taken for their state. */
const owned = new WeakSet<Tensor>();

function own(tensor: Tensor): Tensor {
  const handle = tensor.detach().keep();
  owned.add(handle);
  return handle;
}

/**
 * A number that is built up batch by batch. A subclass declares its state with {@link addState}, changes it in
 * {@link update} and reads it in {@link compute}. Neither needs `keep()`, and neither is differentiable.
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

  /** Whether `compute` covers all ranks. */
  syncOnCompute: boolean;
  /** Set by a distributed run, in which every rank must then call `compute` together. */
  distSyncFn: GatherStates | null = null;
  protected readonly declared = new Map<string, Required<StateOptions>>();
  protected updates = 0;
  #device: Tensor['device'] = 'cpu';
  #forwardCache: Result | null = null;
  /** Whether `update` or `compute` is running, so that calls it makes, as to `super`, are plain ones. */
  #busy = false;

  constructor(options: MetricOptions = {}) {
    this.syncOnCompute = options.syncOnCompute ?? true;
    const { update, compute } = new.target.prototype as {
      update: (...inputs: unknown[]) => void;
      compute: () => Result;
    };
    const hidden = (value: unknown): PropertyDescriptor => ({ value, writable: true, configurable: true });
    Object.defineProperties(this, {
      update: hidden((...inputs: unknown[]) => this.#update(inputs, () => update.apply(this, inputs))),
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

  /** The value of the last `forward`. It belongs to the metric, and lasts until the next one or a reset. */
  get forwardCache(): Result | null {
    return this.#forwardCache;
  }

  /** Adds a batch to the state, and returns the metric of that batch alone. */
  forward(...inputs: Parameters<this['update']>): Result {
    return scope(() => {
      let batch!: MetricState;
      const value = this.#with(this.#initial(), () => {
        this.update(...inputs);
        batch = { updates: 1, values: mapTensors(this.#values(), (tensor) => tensor.detach()) };
        return this.compute();
      });
      if ((this.constructor as typeof Metric).fullStateUpdate) this.update(...inputs);
      else this.mergeState(batch);
      this.#cache(mapTensors(value, (tensor) => tensor.detach().keep()));
      return value;
    });
  }

  /** Forgets all updates. */
  reset(): void {
    this.#change(() => this.#assign(this.#initial()));
    this.#cache(null);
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
    this.#checkState('mergeState', theirs);
    this.#change(() => {
      this.#followDevice();
      for (const [name, { distReduceFx }] of this.declared) {
        const [held, added] = [this.#get(name), theirs.values[name]];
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
    for (const state of states) this.#checkState('computeMerged', state);
    return scope(() => {
      const merged: MetricState = {
        updates: states.reduce((sum, { updates }) => sum + updates, 0),
        values: {},
      };
      for (const [name, { distReduceFx }] of this.declared) {
        merged.values[name] = reduce(
          states.map(({ values }) => values[name]),
          distReduceFx,
          this.#device,
        );
      }
      return this.#with(merged, () => this.compute());
    });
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
    const copy = (): StateValue => mapTensors(initial, (tensor) => noGrad(() => tensor.clone().keep()));
    this.declared.set(name, { default: copy(), distReduceFx });
    Reflect.set(this, name, copy());
    return this.#get(name);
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

  #update(inputs: unknown[], update: () => void): void {
    if (this.#busy) return update();
    this.#device = inputs.find((input) => input instanceof Tensor)?.device ?? this.#device;
    this.#change(() => {
      this.#followDevice();
      this.#busily(update);
      this.updates++;
    });
  }

  #compute(compute: () => Result): Result {
    if (this.#busy) return compute();
    const gather = this.syncOnCompute && this.distSyncFn;
    if (gather) return scope(() => this.computeMerged(gather(this.exportState())));
    // The result is copied because it may be the state itself, which later updates change.
    return noGrad(() => scope(() => mapTensors(this.#busily(compute), (tensor) => tensor.clone())));
  }

  #busily<T>(fn: () => T): T {
    this.#busy = true;
    try {
      return fn();
    } finally {
      this.#busy = false;
    }
  }

  /**
   * Runs `change`, then takes a handle of its own to each tensor that entered the state and frees each that left.
   * Inference mode lets state that was made in it be changed in place later.
   */
  #change(change: () => void): void {
    const before = [...this.declared.keys()].map((name) => {
      const value = this.#get(name);
      const list = isArray(value) ? value : [];
      return { name, value, count: list.length, last: list.at(-1) };
    });
    inferenceMode(() =>
      scope(() => {
        try {
          change();
        } finally {
          for (const { name, value, count, last } of before) {
            const now = this.#get(name);
            if (now !== value) Reflect.set(this, name, mapTensors(now, own));
            else if (isArray(now)) {
              const start = count > SHORT_LIST && now[count - 1] === last ? count : 0;
              for (let i = start; i < now.length; i++) if (!owned.has(now[i])) now[i] = own(now[i]);
            }
          }
          for (const { name, value } of before)
            if (this.#get(name) !== value) forEachTensor(value, (t) => t.dispose());
        }
      }),
    );
  }

  /** Runs `fn` on `state`, which it uses up, in place of the metric's own, and on this rank alone. */
  #with<T>(state: MetricState, fn: () => T): T {
    const saved = { updates: this.updates, values: this.#values() };
    const { distSyncFn } = this;
    this.distSyncFn = null;
    this.#assign(state);
    try {
      return fn();
    } finally {
      forEachTensor(this.#values(), (tensor) => tensor.dispose());
      this.#assign(saved);
      this.distSyncFn = distSyncFn;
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

  #cache(value: Result | null): void {
    forEachTensor(this.#forwardCache, (tensor) => tensor.dispose());
    this.#forwardCache = value;
  }

  #checkState(method: string, state: MetricState): void {
    const names = [...this.declared.keys()];
    if (isPlainObject(state?.values) && names.every((name) => name in state.values)) return;
    throw new TypeError(
      `${this.constructor.name}.${method}: expected a state with ${names.join(', ')}, received ${describe(state)}.`,
    );
  }
}
