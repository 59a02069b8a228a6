// Cyclical learning rates (Smith, 2015).
import { bindArguments, checkChoice, checkFunction, required, type Arguments } from '../../common/arguments';
import { checkRange } from '../../common/ranges';
import type { Optimizer } from '../optimizer';
import { keepsMomentumInBetas, setMomentum } from './momentum';
import { LRScheduler, ratePerGroup, type PerGroup, type SchedulerOptions } from './scheduler';

/** The options of {@link CyclicLR}. */
export interface CyclicLROptions extends SchedulerOptions {
  /** The rate at the bottom of each cycle. */
  baseLr: PerGroup<number>;
  /** The rate at the top of a cycle of full height. */
  maxLr: PerGroup<number>;
  /** The steps spent climbing. Default 2000. */
  stepSizeUp?: number;
  /** The steps spent descending, by default as many. */
  stepSizeDown?: number | null;
  /** The height stays, halves with each cycle, or falls by `gamma` with each step. Default `'triangular'`. */
  mode?: 'triangular' | 'triangular2' | 'exp_range';
  /** The factor of `'exp_range'`. Default 1. */
  gamma?: number;
  /** In place of `mode`, the height from 0 to 1 for the number that `scaleMode` names. */
  scaleFn?: ((count: number) => number) | null;
  /** Whether `scaleFn` gets the cycle, from 1, or the step, from 0. Default `'cycle'`. */
  scaleMode?: 'cycle' | 'iterations';
  /** Moves the momentum, or Adam's first beta, against the rate. Default `true`. */
  cycleMomentum?: boolean;
  /** The momentum at the top of a cycle. Default 0.8. */
  baseMomentum?: PerGroup<number>;
  /** The momentum at the bottom of a cycle. Default 0.9. */
  maxMomentum?: PerGroup<number>;
}

type Order = [
  'baseLr',
  'maxLr',
  'stepSizeUp',
  'stepSizeDown',
  'mode',
  'gamma',
  'scaleFn',
  'scaleMode',
  'cycleMomentum',
];

const DEFAULTS: Required<CyclicLROptions> = {
  baseLr: required,
  maxLr: required,
  stepSizeUp: 2000,
  stepSizeDown: null,
  mode: 'triangular',
  gamma: 1,
  scaleFn: null,
  scaleMode: 'cycle',
  cycleMomentum: true,
  baseMomentum: 0.8,
  maxMomentum: 0.9,
  lastEpoch: -1,
};

/** Climbs from `baseLr` to `maxLr` and back, again and again. Step it after every batch. */
export class CyclicLR extends LRScheduler {
  protected static override readonly stateKeys = [
    'total_size',
    'step_ratio',
    'max_lrs',
    'scale_mode',
    'cycle_momentum',
    'use_beta1',
    'base_momentums',
    'max_momentums',
    '_scale_fn_custom',
  ];
  maxLrs: number[];
  /** The steps in a cycle. */
  totalSize: number;
  /** The share of a cycle spent climbing. */
  stepRatio: number;
  mode: Required<CyclicLROptions>['mode'];
  gamma: number;
  scaleMode: 'cycle' | 'iterations';
  cycleMomentum: boolean;
  baseMomentums: number[];
  maxMomentums: number[];
  protected useBeta1: boolean;
  /** PyTorch needs this key in a state dict, for the fields of a callable object. */
  protected _scaleFnCustom = null;
  /** Absent without a `scaleFn`, so that it is never in a state dict. */
  declare private readonly scaleFn?: (count: number) => number;

  constructor(optimizer: Optimizer, ...args: Arguments<CyclicLROptions, Order>) {
    const call = 'CyclicLR';
    const options = bindArguments<CyclicLROptions>(call, args, DEFAULTS);
    const { mode, scaleFn, cycleMomentum } = options;
    const [baseLrs, maxLrs, baseMomentums, maxMomentums] = (
      ['baseLr', 'maxLr', 'baseMomentum', 'maxMomentum'] as const
    ).map((name) => ratePerGroup(call, name, optimizer, options[name]));
    const up = checkRange(call, 'stepSizeUp', options.stepSizeUp, Number.MIN_VALUE);
    const down = checkRange(call, 'stepSizeDown', options.stepSizeDown ?? up);
    checkRange(call, 'gamma', options.gamma);
    checkChoice(call, 'mode', mode, ['triangular', 'triangular2', 'exp_range']);
    checkChoice(call, 'scaleMode', options.scaleMode, ['cycle', 'iterations']);
    if (scaleFn !== null) checkFunction(call, 'scaleFn', scaleFn);
    const useBeta1 = keepsMomentumInBetas(call, optimizer, cycleMomentum);
    if (options.lastEpoch === -1) {
      optimizer.paramGroups.forEach((group, i) => {
        group.lr = baseLrs[i];
        if (cycleMomentum)
          Object.assign(group, { maxMomentum: maxMomentums[i], baseMomentum: baseMomentums[i] });
      });
    }
    super(optimizer, options);
    this.baseLrs = baseLrs;
    this.maxLrs = maxLrs;
    this.totalSize = up + down;
    this.stepRatio = up / this.totalSize;
    this.mode = mode;
    this.gamma = options.gamma;
    this.scaleMode = scaleFn ? options.scaleMode : mode === 'exp_range' ? 'iterations' : 'cycle';
    this.cycleMomentum = cycleMomentum;
    this.useBeta1 = useBeta1;
    this.baseMomentums = baseMomentums;
    this.maxMomentums = maxMomentums;
    if (scaleFn) this.scaleFn = scaleFn;
    this.constructed(CyclicLR);
  }

  override getLr(): number[] {
    const { lastEpoch, stepRatio } = this;
    const cycle = Math.floor(1 + lastEpoch / this.totalSize);
    const done = 1 + lastEpoch / this.totalSize - cycle;
    const slope = done <= stepRatio ? done / stepRatio : (done - 1) / (stepRatio - 1);
    const height = slope * this.peakAt(this.scaleMode === 'cycle' ? cycle : lastEpoch);
    return this.optimizer.paramGroups.map((group, i) => {
      const [most, least] = [this.maxMomentums[i], this.baseMomentums[i]];
      if (this.cycleMomentum) setMomentum(group, this.useBeta1, most - (most - least) * height);
      return this.baseLrs[i] + (this.maxLrs[i] - this.baseLrs[i]) * height;
    });
  }

  private peakAt(count: number): number {
    if (this.scaleFn) return this.scaleFn(count);
    return { triangular: 1, triangular2: 0.5 ** (count - 1), exp_range: this.gamma ** count }[this.mode];
  }
}
