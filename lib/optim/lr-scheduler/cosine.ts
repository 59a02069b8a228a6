// Cosine annealing, with and without warm restarts (Loshchilov and Hutter, 2016).
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { checkRange, checkWhole } from '../../common/ranges';
import type { Optimizer } from '../optimizer';
import { LRScheduler, type SchedulerOptions } from './scheduler';

/** The options of {@link CosineAnnealingLR}. */
export interface CosineAnnealingLROptions extends SchedulerOptions {
  /** The steps from the initial rate to `etaMin`. */
  TMax: number;
  /** The lowest rate. */
  etaMin?: number;
}

/** Takes the rate down half a cosine to `etaMin` in `TMax` steps, and up again if it is stepped further. */
export class CosineAnnealingLR extends LRScheduler {
  protected static override readonly stateKeys = ['T_max', 'eta_min'];
  TMax: number;
  etaMin: number;

  constructor(
    optimizer: Optimizer,
    ...args: Arguments<CosineAnnealingLROptions, ['TMax', 'etaMin', 'lastEpoch']>
  ) {
    const call = 'CosineAnnealingLR';
    const options = bindArguments<CosineAnnealingLROptions>(call, args, {
      TMax: required,
      etaMin: 0,
      lastEpoch: -1,
    });
    checkRange(call, 'TMax', options.TMax, 1);
    checkRange(call, 'etaMin', options.etaMin);
    super(optimizer, options);
    this.TMax = options.TMax;
    this.etaMin = options.etaMin;
    this.constructed(CosineAnnealingLR);
  }

  override getLr(): number[] {
    const { lastEpoch, TMax, etaMin } = this;
    if (lastEpoch === 0 || this._isInitial) return this.rates();
    // Each rate follows from the last, so that other schedulers' changes carry on. At the bottom that is 0 / 0.
    if ((lastEpoch - 1 - TMax) % (2 * TMax) === 0) {
      return this.rates().map(
        (lr, i) => lr + ((this.baseLrs[i] - etaMin) * (1 - Math.cos(Math.PI / TMax))) / 2,
      );
    }
    const height = (epoch: number): number => 1 + Math.cos((Math.PI * epoch) / TMax);
    return this.rates().map((lr) => (height(lastEpoch) / height(lastEpoch - 1)) * (lr - etaMin) + etaMin);
  }
}

/** The options of {@link CosineAnnealingWarmRestarts}. */
export interface CosineAnnealingWarmRestartsOptions extends SchedulerOptions {
  /** The steps before the first restart. */
  T0: number;
  /** How many times longer each period is than the one before. */
  TMult?: number;
  /** The lowest rate. */
  etaMin?: number;
}

/** Takes the rate down half a cosine towards `etaMin`, then starts again from the top. */
export class CosineAnnealingWarmRestarts extends LRScheduler {
  protected static override readonly stateKeys = ['T_0', 'T_i', 'T_mult', 'T_cur', 'eta_min'];
  T0: number;
  TMult: number;
  etaMin: number;
  /** The length of the present period. */
  TI: number;
  /** The steps since the last restart. */
  TCur: number;

  constructor(
    optimizer: Optimizer,
    ...args: Arguments<CosineAnnealingWarmRestartsOptions, ['T0', 'TMult', 'etaMin', 'lastEpoch']>
  ) {
    const call = 'CosineAnnealingWarmRestarts';
    const defaults = { T0: required, TMult: 1, etaMin: 0, lastEpoch: -1 };
    const options = bindArguments<CosineAnnealingWarmRestartsOptions>(call, args, defaults);
    checkWhole(call, 'T0', options.T0, 1);
    checkWhole(call, 'TMult', options.TMult, 1);
    checkRange(call, 'etaMin', options.etaMin);
    super(optimizer, options);
    this.T0 = this.TI = options.T0;
    this.TMult = options.TMult;
    this.etaMin = options.etaMin;
    this.TCur = options.lastEpoch;
    this.constructed(CosineAnnealingWarmRestarts);
  }

  /** Advances by one, or goes to `epoch`, which may be a fraction such as `epoch + batch / batches`. */
  override step(epoch?: number): void {
    if (epoch === undefined) return super.step();
    checkRange('CosineAnnealingWarmRestarts.step', 'epoch', epoch, 0, Number.MAX_SAFE_INTEGER);
    this.getLastLr();
    this.TI = this.T0;
    this.TCur = this.TMult === 1 ? epoch % this.T0 : epoch;
    for (; this.TCur >= this.TI; this.TI *= this.TMult) this.TCur -= this.TI;
    super.advanceTo(Math.floor(epoch));
  }

  override getLr(): number[] {
    const height = 1 + Math.cos((Math.PI * this.TCur) / this.TI);
    return this.baseLrs.map((lr) => this.etaMin + ((lr - this.etaMin) * height) / 2);
  }

  protected override advanceTo(epoch: number): void {
    this.TCur = epoch === 0 ? 0 : this.TCur + 1;
    if (this.TCur >= this.TI) {
      this.TCur %= this.TI;
      this.TI *= this.TMult;
    }
    super.advanceTo(epoch);
  }
}
