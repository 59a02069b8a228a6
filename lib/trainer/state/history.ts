// What one run of a Trainer leaves to the next.
import type { Callback, LightningDataModule, LightningModule, TrainerFn } from '../../core';
import type { Rewind } from '../checkpoints/rewind';
import type { OptimizerSet } from '../optimization/configure';
import { Progress } from './progress';
import type { RankState, ResumePoint } from './resume-point';

/** What rank 0 tells the other ranks, whose Trainers may be new. */
export type SharedHistory = Pick<FitHistory, 'hasFitted' | 'hasFittedModule'> & { point: ResumePoint };

/** The latest model, and how far it has been trained. */
export class FitHistory {
  module: LightningModule | undefined;
  datamodule: LightningDataModule | undefined;
  progress = new Progress();
  /** `undefined` until `configureOptimizers` has run. */
  optimizers: OptimizerSet | undefined;
  /** Each rank's state where the last `fit` stopped. It is empty while one trains. */
  ranks: (RankState | null)[] = [];
  /** The state from before hooks that must leave no trace on a resumed run. */
  rewind: Rewind | undefined;
  /** Whether this Trainer has run a `fit`. */
  hasFitted = false;
  /** Whether it has run one of `module`, so that the counters are that model's. */
  hasFittedModule = false;

  /** `callbacks` are those in use, among which the module's own are mixed. */
  constructor(public callbacks: readonly Callback[]) {}

  /** Takes up a call. A second `fit` of the same model keeps the counters, and one of another starts from 0. */
  begin(fn: TrainerFn, module: LightningModule, datamodule: LightningDataModule | undefined): void {
    const isSameModel = module === this.module;
    this.module = module;
    this.datamodule = datamodule ?? (isSameModel && fn !== 'fit' ? this.datamodule : undefined);
    this.hasFittedModule &&= isSameModel;
    if (!this.hasFittedModule) this.ranks = [];
    if (fn === 'fit' || !isSameModel) this.optimizers = this.rewind = undefined;
    if (fn === 'fit') this.progress = new Progress(this.hasFittedModule ? this.progress.stateDict() : {});
  }

  /**
   * Where a second `fit` goes on. It takes over the unfinished epoch's hooks and logged values, but not the data's
   * position or the random state.
   */
  continuation(): ResumePoint {
    const ranks = this.progress.next === 'epochStart' ? [] : this.ranks;
    // Hooks may communicate, so one is taken up only where every rank knows its place in it.
    const isWhole = !ranks.includes(null);
    return {
      progress: this.progress.stateDict(),
      ranks: ranks.map(
        (rank) =>
          rank && { logbook: rank.logbook, round: isWhole ? rank.round : undefined, outputs: rank.outputs },
      ),
    };
  }

  /** Makes `point` the place from which `fit` goes on. */
  moveTo({ progress, ranks }: ResumePoint): void {
    Object.assign(this.progress, progress);
    this.ranks = ranks;
    this.rewind = undefined;
  }

  /** What {@link follow} takes. */
  share(): SharedHistory {
    return { hasFitted: this.hasFitted, hasFittedModule: this.hasFittedModule, point: this.continuation() };
  }

  /** Takes over rank 0's history. A rank that has kept its own state goes on with that. */
  follow({ point, ...flags }: SharedHistory): void {
    Object.assign(this, flags);
    Object.assign(this.progress, point.progress);
    point.ranks.forEach((rank, index) => (this.ranks[index] ??= rank));
  }
}
