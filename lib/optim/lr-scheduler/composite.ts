// Schedulers made of others: one after another, or all at once.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { checkWhole } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import type { Optimizer } from '../optimizer';
import { ReduceLROnPlateau } from './plateau';
import { LRScheduler, type SchedulerStateDict } from './scheduler';

abstract class CompositeLR extends LRScheduler {
  /** The parts, in order. */
  readonly schedulers: readonly LRScheduler[];

  constructor(optimizer: Optimizer | null, schedulers: readonly LRScheduler[]) {
    const call = new.target.name;
    if (
      !isArray(schedulers) ||
      schedulers.length === 0 ||
      !schedulers.every((s) => s instanceof LRScheduler)
    ) {
      throw new TypeError(`${call}: expected an array of schedulers, received ${describe(schedulers)}.`);
    }
    super(optimizer ?? schedulers[0].optimizer, null);
    for (const [i, scheduler] of schedulers.entries()) {
      if (scheduler instanceof ReduceLROnPlateau) {
        throw new TypeError(`${call}: ReduceLROnPlateau needs a metric at each step. Step it by itself.`);
      }
      if (scheduler.optimizer !== this.optimizer) {
        throw new TypeError(
          `${call}: scheduler ${i} belongs to another optimizer. Give them all the same one.`,
        );
      }
    }
    this.schedulers = [...schedulers];
  }

  override stateDict(): SchedulerStateDict {
    return { ...super.stateDict(), _schedulers: this.schedulers.map((scheduler) => scheduler.stateDict()) };
  }

  override loadStateDict(stateDict: SchedulerStateDict): void {
    this.checkStateDict(stateDict, ['_schedulers']);
    const parts = stateDict._schedulers;
    if (!isArray(parts) || parts.length !== this.schedulers.length) {
      throw new RangeError(
        `${this.constructor.name}.loadStateDict: expected the states of ${this.schedulers.length} schedulers, ` +
          `received ${describe(parts, 1)}.`,
      );
    }
    super.loadStateDict(stateDict);
    this.schedulers.forEach((scheduler, i) => scheduler.loadStateDict(parts[i] as SchedulerStateDict));
  }

  /** @internal */
  override windBack(): void {
    for (const scheduler of this.schedulers) scheduler.windBack();
  }
}

/** The options of {@link SequentialLR}. */
export interface SequentialLROptions {
  schedulers: readonly LRScheduler[];
  /** The step at which each scheduler after the first takes over. */
  milestones: readonly number[];
  lastEpoch?: number;
}

/** Follows each of `schedulers` in turn, as in a warm-up and then a decay. Each starts from the initial rate. */
export class SequentialLR extends CompositeLR {
  protected static override readonly stateKeys = ['_milestones'];
  protected _milestones: number[];

  constructor(
    optimizer: Optimizer,
    ...args: Arguments<SequentialLROptions, ['schedulers', 'milestones', 'lastEpoch']>
  ) {
    const call = 'SequentialLR';
    const defaults = { schedulers: required, milestones: required, lastEpoch: -1 };
    const { schedulers, milestones, lastEpoch } = bindArguments<SequentialLROptions>(call, args, defaults);
    super(optimizer, schedulers);
    if (!isArray(milestones) || milestones.length !== schedulers.length - 1) {
      throw new RangeError(
        `${call}: ${schedulers.length} schedulers need ${schedulers.length - 1} milestones, received ${describe(milestones)}.`,
      );
    }
    this._milestones = milestones.map((step, i) =>
      checkWhole(call, 'a milestone', step, milestones[i - 1] ?? 0),
    );
    this.lastEpoch = checkWhole(call, 'lastEpoch', lastEpoch, -1) + 1;

    // Every part has already set its own first rate: undo that, and let only the first one act.
    this.baseLrs = optimizer.paramGroups.map((group) => group.initialLr ?? group.lr);
    this.setRates(this.baseLrs);
    this.windBack();
    this.initialStep();
  }

  /** @internal */
  override initialStep(): void {
    this.activeAt(0).initialStep();
    this._lastLr = this.rates();
  }

  protected override advanceTo(epoch: number): void {
    this.lastEpoch = epoch;
    if (epoch === 0 || this._milestones.includes(epoch)) this.activeAt(epoch).takeOver();
    else this.activeAt(epoch).step();
    this._lastLr = this.rates();
  }

  private activeAt(epoch: number): LRScheduler {
    return this.schedulers[this._milestones.findLastIndex((step) => step <= epoch) + 1];
  }
}

/** Steps all of `schedulers` at every step, so that their factors multiply. */
export class ChainedScheduler extends CompositeLR {
  constructor(
    schedulers: readonly LRScheduler[],
    ...args: Arguments<{ optimizer?: Optimizer }, ['optimizer']>
  ) {
    super(
      bindArguments<{ optimizer: Optimizer | null }>('ChainedScheduler', args, { optimizer: null }).optimizer,
      schedulers,
    );
    this.baseLrs = [...schedulers[0].baseLrs];
  }

  /** @internal */
  override initialStep(): void {
    for (const scheduler of this.schedulers) scheduler.initialStep();
    this._lastLr = this.rates();
  }

  /** @internal */
  override takeOver(): void {
    this.setRates(this.baseLrs);
    this.initialStep();
  }

  protected override advanceTo(epoch: number): void {
    this.lastEpoch = epoch;
    for (const scheduler of this.schedulers) scheduler.step();
    this._lastLr = this.rates();
  }
}
