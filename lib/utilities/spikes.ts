// Tells when a loss leaps away from its recent values, for a Trainer's callback and a Fabric's.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { describe } from '../common/values';
import type { Collectives, State } from '../core';
import { writeAtomically } from '../serialization';
import { registerBuiltIns } from '../serialization/built-ins';
import { joinLocation } from '../storage/locations';

/** Options of `SpikeDetection`. A spike is worse than the loss before, and meets both `atol` and `rtol`. */
export interface SpikeDetectionOptions {
  /** Whether lower or higher values are better. Default: `'min'`. */
  mode?: 'min' | 'max';
  /** The number of recent losses whose mean a new one is compared with. Default: 10. */
  window?: number;
  /** The number of batches at the start of each epoch that are not judged. Default: 1. */
  warmup?: number;
  /** The least distance from that mean. Default: none. */
  atol?: number | null;
  /** The least distance, as a multiple of the mean. Default: 2. */
  rtol?: number | null;
  /** The JSON file that lists the batches at fault, or the folder of `skip_batches.json`. */
  excludeBatchesPath?: string | null;
  /** Whether NaN and infinity are spikes. With `false` they are judged as any loss, and never enter the mean. Default: true. */
  finiteOnly?: boolean;
}

/** The arguments of `SpikeDetection`. */
export type SpikeDetectionArguments = Arguments<
  SpikeDetectionOptions,
  ['mode', 'window', 'warmup', 'atol', 'rtol', 'excludeBatchesPath', 'finiteOnly']
>;

/** The loss has leapt on some rank. Every rank throws it. */
export class TrainingSpikeException extends Error {
  override name = 'TrainingSpikeException';

  constructor(
    /** The batch's place in its epoch. */
    readonly batchIdx: number,
  ) {
    super(`Training spike detected in batch ${batchIdx}`);
  }
}

/** The recent losses of one rank. */
export class SpikeDetector {
  /** The batch of each spike, and the one before it, whose update may be the cause. */
  badBatches: number[] = [];
  private readonly options: Required<SpikeDetectionOptions>;
  private recent: number[] = [];

  constructor(
    private readonly owner: string,
    args: SpikeDetectionArguments,
  ) {
    const call = `new ${owner}`;
    const defaults = {
      mode: 'min',
      window: 10,
      warmup: 1,
      atol: null,
      rtol: 2,
      excludeBatchesPath: null,
      finiteOnly: true,
    } as const;
    const options = (this.options = bindArguments<SpikeDetectionOptions>(call, args, defaults));
    checkChoice(call, 'mode', options.mode, ['min', 'max']);
    checkWhole(call, 'window', options.window, 1);
    checkWhole(call, 'warmup', options.warmup);
    for (const name of ['atol', 'rtol'] as const) checkRange(call, name, options[name] ?? 0);
    if (typeof (options.excludeBatchesPath ?? '') !== 'string')
      throw new TypeError(
        `${call}: excludeBatchesPath must be a path, received ${describe(options.excludeBatchesPath)}.`,
      );
  }

  /** Takes a batch's losses, of which a skipped batch has none. If any rank has a spike, it gives a promise that rejects. */
  check(
    ranks: Collectives,
    losses: readonly number[],
    batchIdx: number,
    defaultFolder: string,
  ): Promise<never> | undefined {
    const loss = losses.reduce((sum, each) => sum + each, 0);
    const isSpike = losses.length > 0 && batchIdx >= this.options.warmup && this.isSpike(loss);
    if (ranks.reduceBooleanDecision(isSpike, false)) return this.report(ranks, batchIdx, defaultFolder);
    if (losses.length > 0 && Number.isFinite(loss))
      this.recent = [...this.recent, loss].slice(-this.options.window);
  }

  stateDict(): State {
    return { recent: [...this.recent], bad_batches: [...this.badBatches] };
  }

  /** Lightning's state has no list of losses, so its window starts anew. */
  loadStateDict(state: State): void {
    this.recent = [...((state.recent ?? []) as number[])];
    this.badBatches = [...((state.bad_batches ?? []) as number[])];
  }

  private isSpike(loss: number): boolean {
    const {
      options: { mode, atol, rtol, finiteOnly },
      recent,
    } = this;
    if (finiteOnly && !Number.isFinite(loss)) return true;
    const last = recent.at(-1);
    if (last === undefined || (mode === 'min' ? loss <= last : loss >= last)) return false;
    const mean = recent.reduce((sum, each) => sum + each) / recent.length;
    const distance = Math.abs(loss - mean);
    return (atol === null || distance >= atol) && (rtol === null || distance >= Math.abs(rtol * mean));
  }

  private async report(ranks: Collectives, batchIdx: number, defaultFolder: string): Promise<never> {
    this.badBatches.push(batchIdx - 1, batchIdx);
    const place = this.options.excludeBatchesPath ?? defaultFolder;
    const file = place.endsWith('.json') ? place : joinLocation(place, 'skip_batches.json');
    try {
      if (ranks.globalRank === 0)
        await writeAtomically(this.owner, file, JSON.stringify(this.badBatches, null, 4));
    } finally {
      // A rank that threw sooner would end the job while the file is being written.
      await ranks.barrier('a spike');
    }
    throw new TrainingSpikeException(batchIdx);
  }
}

registerBuiltIns('utilities', { SpikeDetector });
