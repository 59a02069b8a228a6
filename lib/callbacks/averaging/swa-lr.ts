// PyTorch's SWALR: the schedule that takes each group from its present rate to a constant one.
import type { Optimizer } from '../../optim';
import { LRScheduler } from '../../optim/lr-scheduler/scheduler';

/** The shape of the way to the constant rate. */
export type AnnealingStrategy = 'cos' | 'linear';

/** Reaches `swaLrs`, one for each group, in `annealEpochs` steps, and stays there. */
export class SWALR extends LRScheduler {
  protected static override readonly stateKeys = ['anneal_epochs', '_anneal_strategy'];

  constructor(
    optimizer: Optimizer,
    private readonly swaLrs: readonly number[],
    private readonly annealEpochs: number,
    private readonly _annealStrategy: AnnealingStrategy,
  ) {
    super(optimizer);
    this.constructed(SWALR);
  }

  /** Works back from the present rate to the one at the start, as PyTorch does. */
  override getLr(): number[] {
    const step = this._stepCount - 1;
    const [before, now] = [this.shareAt(step - 1), this.shareAt(step)];
    return this.rates().map((lr, i) => {
      const target = this.swaLrs[i] ?? lr;
      if (now === 1) return target;
      return target * now + ((lr - before * target) / (1 - before)) * (1 - now);
    });
  }

  private shareAt(step: number): number {
    const t = this.annealEpochs === 0 ? 1 : Math.max(0, Math.min(1, step / this.annealEpochs));
    return this._annealStrategy === 'cos' ? (1 - Math.cos(Math.PI * t)) / 2 : t;
  }
}
