// The base class of learning-rate schedulers: counting steps, writing rates into the groups, state dicts.
import { camelCase } from '../../common/names';
import { checkRange, checkWhole } from '../../common/ranges';
import { describe, isArray, isPlainObject } from '../../common/values';
import { mapTensors, type Tensor } from '../../tensor';
import { beforeNextRead, Optimizer } from '../optimizer';

/** A scheduler's fields under PyTorch's keys. */
export type SchedulerStateDict = Record<string, unknown>;

/** The option that nearly every scheduler takes last. */
export interface SchedulerOptions {
  /** The last step already taken, when continuing with an optimizer that has `initialLr`. */
  lastEpoch?: number;
}

/** One value for every parameter group, or an array with a value for each. */
export type PerGroup<T> = T | readonly T[];

/** Throws unless `optimizer` is one. */
function checkOptimizer(call: string, optimizer: unknown): void {
  if (!(optimizer instanceof Optimizer)) {
    throw new TypeError(`${call}: expected an optimizer, received ${describe(optimizer)}.`);
  }
}

/** `value` as an array with one item for each of the optimizer's groups. */
export function perGroup<T>(call: string, name: string, optimizer: Optimizer, value: PerGroup<T>): T[] {
  checkOptimizer(call, optimizer);
  const { length } = optimizer.paramGroups;
  if (!isArray(value)) return new Array<T>(length).fill(value);
  if (value.length === length) return [...value] as T[];
  throw new RangeError(
    `${call}: ${name} has ${value.length} values for ${length} parameter groups. Give one each.`,
  );
}

/** {@link perGroup} for rates and momenta, which cannot be negative. */
export function ratePerGroup(
  call: string,
  name: string,
  optimizer: Optimizer,
  value: PerGroup<number>,
): number[] {
  return perGroup(call, name, optimizer, value).map((rate) => checkRange(call, name, rate));
}

/** Fields that refer to live objects. */
const UNSAVED = ['optimizer', 'schedulers', 'lrLambdas'];

/** The schedulers whose initial step is still to be taken. */
const unstarted = new WeakSet<LRScheduler>();

const copyOf = <T>(value: T): T => mapTensors(value, (tensor: Tensor) => tensor.clone().keep());

/**
 * Sets an optimizer's learning rates from a count of steps. A subclass implements {@link getLr}; its own
 * fields, functions aside, go into the state dict under their names.
 */
export abstract class LRScheduler {
  /** PyTorch's keys for the fields that a built-in schedule adds. Each field has the key's camelCase name. */
  protected static readonly stateKeys: readonly string[] = [];

  readonly optimizer: Optimizer;
  /** Each group's rate before any scheduler changed it. */
  baseLrs: number[] = [];
  /** The number of steps taken. */
  lastEpoch: number;
  protected _stepCount = 0;
  protected _lastLr: number[] = [];
  /** Whether {@link getLr} is being asked for the rates to start with. */
  protected _isInitial = false;

  /** With `lastEpoch: null` the scheduler has no schedule of its own, and leaves the groups as they are. */
  constructor(optimizer: Optimizer, lastEpoch: number | null | SchedulerOptions = -1) {
    const call = new.target.name;
    checkOptimizer(call, optimizer);
    this.optimizer = optimizer;
    this._lastLr = this.rates();
    this.lastEpoch = 0;
    if (lastEpoch === null) return;

    const last = isPlainObject(lastEpoch) ? (lastEpoch.lastEpoch ?? -1) : lastEpoch;
    this.lastEpoch = checkWhole(call, 'lastEpoch', last, -1);
    this.baseLrs = optimizer.paramGroups.map((group) => {
      if (group.initialLr === undefined && last !== -1) {
        throw new RangeError(
          `${call}: lastEpoch is ${this.lastEpoch}, but the optimizer has never had a scheduler. ` +
            "Load the optimizer's state first, or leave lastEpoch out.",
        );
      }
      return (group.initialLr ??= group.lr);
    });
    // Python takes the initial step here. A subclass's fields do not exist yet, so it waits until needed.
    unstarted.add(this);
    optimizer[beforeNextRead](() => this.startOnce());
  }

  /** Advances the schedule by one. Call it after `optimizer.step()`. */
  step(...args: unknown[]): void {
    if (args[0] !== undefined) {
      throw new TypeError(`${this.constructor.name}.step: takes no argument, received ${describe(args[0])}.`);
    }
    this.startOnce();
    this._stepCount++;
    this.advanceTo(this.lastEpoch + 1);
  }

  /** The rates that the last step set, one for each group. */
  getLastLr(): number[] {
    this.startOnce();
    return [...this._lastLr];
  }

  /** The rate of each group at step {@link lastEpoch}. The groups still hold the rates of the step before. */
  getLr(): number[] {
    throw new TypeError(`${this.constructor.name}: a scheduler must implement getLr().`);
  }

  /** The scheduler's fields, without its optimizer, which is saved apart. */
  stateDict(): SchedulerStateDict {
    this.startOnce();
    return Object.fromEntries(
      this.savedFields().map(([field, key]) => [key, copyOf(Reflect.get(this, field))]),
    );
  }

  /** Takes the fields from `stateDict`. The rates themselves come back with the optimizer's state. */
  loadStateDict(stateDict: SchedulerStateDict): void {
    this.checkStateDict(stateDict);
    this.startOnce();
    for (const [field, key] of this.savedFields()) {
      if (Object.hasOwn(stateDict, key)) Reflect.set(this, field, copyOf(stateDict[key]));
    }
  }

  /** @internal Takes the initial step, again if a sequence of schedulers has wound this one back. */
  initialStep(): void {
    this._stepCount = 1;
    this._isInitial = true;
    this.advanceTo(this.lastEpoch + 1);
    this._isInitial = false;
  }

  /** @internal Goes to step 0 from the base rates, as when a sequence hands over to this scheduler. */
  takeOver(): void {
    this.setRates(this.baseLrs);
    this.advanceTo(0);
  }

  /** @internal Forgets the initial step. */
  windBack(): void {
    this.startOnce();
    this.lastEpoch--;
  }

  /** Ends a built-in constructor: takes the initial step now, unless a subclass has yet to set its fields. */
  protected constructed(builtIn: object): void {
    if (this.constructor === builtIn) this.startOnce();
  }

  /** Moves to step `epoch` and writes its rates. */
  protected advanceTo(epoch: number): void {
    this.lastEpoch = epoch;
    this.setRates(this.getLr());
  }

  /** Each group's present rate, times `factor`. */
  protected rates(factor = 1): number[] {
    return this.optimizer.paramGroups.map(({ lr }) => lr * factor);
  }

  /** Writes one rate into each group. */
  protected setRates(rates: readonly number[]): void {
    const groups = this.optimizer.paramGroups;
    if (!isArray(rates) || rates.length !== groups.length || !rates.every(Number.isFinite)) {
      throw new RangeError(
        `${this.constructor.name}: step ${this.lastEpoch} gave the rates ${describe(rates)}, where the optimizer ` +
          `needs ${groups.length} finite numbers. Add parameter groups before making the scheduler.`,
      );
    }
    groups.forEach((group, i) => (group.lr = rates[i]));
    this._lastLr = [...rates];
  }

  /** Throws unless `stateDict` came from a scheduler of this kind. */
  protected checkStateDict(stateDict: unknown, keys = this.builtInKeys().slice(0, 1)): void {
    const missing = keys.find((key) => !isPlainObject(stateDict) || !(key in stateDict));
    if (missing === undefined && isPlainObject(stateDict)) return;
    throw new TypeError(
      `${this.constructor.name}.loadStateDict: expected the state of the same kind of scheduler` +
        `${missing ? `, with '${missing}'` : ''}, received ${describe(stateDict, 1)}.`,
    );
  }

  private startOnce(): void {
    if (unstarted.delete(this)) this.initialStep();
  }

  private builtInKeys(): readonly string[] {
    return (this.constructor as typeof LRScheduler).stateKeys;
  }

  /** Pairs of a field that is saved and its key. */
  private savedFields(): [string, string][] {
    const keys = ['base_lrs', 'last_epoch', '_step_count', '_last_lr', '_is_initial', ...this.builtInKeys()];
    return Object.entries(this)
      .filter(([field, value]) => !UNSAVED.includes(field) && typeof value !== 'function')
      .map(([field]) => [field, keys.find((key) => camelCase(key) === field) ?? field]);
  }
}
