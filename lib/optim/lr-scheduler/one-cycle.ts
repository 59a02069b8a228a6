// The 1cycle policy (Smith and Topin, 2017). Its bounds live in the parameter groups, as in PyTorch.
import { bindArguments, checkChoice, required, type Arguments } from '../../common/arguments';
import { camelCase } from '../../common/names';
import { checkRange, checkWhole } from '../../common/ranges';
import type { Optimizer } from '../optimizer';
import { keepsMomentumInBetas, setMomentum } from './momentum';
import { LRScheduler, ratePerGroup, type PerGroup, type SchedulerOptions } from './scheduler';

/** The options of {@link OneCycleLR}. Give `totalSteps`, or `epochs` and `stepsPerEpoch`. */
export interface OneCycleLROptions extends SchedulerOptions {
  /** The rate at the peak. */
  maxLr: PerGroup<number>;
  totalSteps?: number | null;
  epochs?: number | null;
  stepsPerEpoch?: number | null;
  /** The share of the steps spent climbing. */
  pctStart?: number;
  annealStrategy?: 'cos' | 'linear';
  /** Moves the momentum, or Adam's first beta, against the rate. */
  cycleMomentum?: boolean;
  baseMomentum?: PerGroup<number>;
  maxMomentum?: PerGroup<number>;
  /** The rate starts at `maxLr / divFactor`. */
  divFactor?: number;
  /** The rate ends this many times below its start. */
  finalDivFactor?: number;
  /** Comes back to the starting rate as fast as it climbed, and only then goes below it. */
  threePhase?: boolean;
}

type Order = [
  'maxLr',
  'totalSteps',
  'epochs',
  'stepsPerEpoch',
  'pctStart',
  'annealStrategy',
  'cycleMomentum',
];

/** A stretch of the cycle. The strings are Python's names for the fields of a group that it runs between. */
interface Phase {
  end_step: number;
  start_lr: string;
  end_lr: string;
  start_momentum: string;
  end_momentum: string;
}

const DEFAULTS: Required<OneCycleLROptions> = {
  maxLr: required,
  totalSteps: null,
  epochs: null,
  stepsPerEpoch: null,
  pctStart: 0.3,
  annealStrategy: 'cos',
  cycleMomentum: true,
  baseMomentum: 0.85,
  maxMomentum: 0.95,
  divFactor: 25,
  finalDivFactor: 1e4,
  threePhase: false,
  lastEpoch: -1,
};

function phasesOf(totalSteps: number, pctStart: number, threePhase: boolean): Phase[] {
  const momentumAt = (lr: string): string => (lr === 'max_lr' ? 'base_momentum' : 'max_momentum');
  const phase = (end: number, from: string, to: string): Phase => ({
    end_step: end,
    start_lr: from,
    end_lr: to,
    start_momentum: momentumAt(from),
    end_momentum: momentumAt(to),
  });
  const climb = phase(pctStart * totalSteps - 1, 'initial_lr', 'max_lr');
  if (!threePhase) return [climb, phase(totalSteps - 1, 'max_lr', 'min_lr')];
  const descent = phase(2 * pctStart * totalSteps - 2, 'max_lr', 'initial_lr');
  return [climb, descent, phase(totalSteps - 1, 'initial_lr', 'min_lr')];
}

/** Climbs to `maxLr`, then anneals to far below the starting rate. Step it after every batch. */
export class OneCycleLR extends LRScheduler {
  protected static override readonly stateKeys = [
    'total_steps',
    '_schedule_phases',
    '_anneal_func_type',
    'cycle_momentum',
    'use_beta1',
  ];
  totalSteps: number;
  cycleMomentum: boolean;
  protected useBeta1: boolean;
  protected _schedulePhases: Phase[];
  protected _annealFuncType: 'cos' | 'linear';

  constructor(optimizer: Optimizer, ...args: Arguments<OneCycleLROptions, Order>) {
    const call = 'OneCycleLR';
    const options = bindArguments<OneCycleLROptions>(call, args, DEFAULTS);
    const { epochs, stepsPerEpoch, cycleMomentum } = options;
    const given = options.totalSteps ?? (epochs && stepsPerEpoch && epochs * stepsPerEpoch);
    const totalSteps = checkWhole(call, 'totalSteps, or epochs times stepsPerEpoch,', given, 1);
    checkRange(call, 'pctStart', options.pctStart, 0, 1);
    checkChoice(call, 'annealStrategy', options.annealStrategy, ['cos', 'linear']);
    for (const name of ['divFactor', 'finalDivFactor'] as const) checkRange(call, name, options[name], 1e-12);
    const maxLrs = ratePerGroup(call, 'maxLr', optimizer, options.maxLr);
    const baseMomenta = ratePerGroup(call, 'baseMomentum', optimizer, options.baseMomentum);
    const maxMomenta = ratePerGroup(call, 'maxMomentum', optimizer, options.maxMomentum);
    const useBeta1 = keepsMomentumInBetas(call, optimizer, cycleMomentum);
    if (options.lastEpoch === -1) {
      optimizer.paramGroups.forEach((group, i) => {
        const initialLr = maxLrs[i] / options.divFactor;
        Object.assign(group, { initialLr, maxLr: maxLrs[i], minLr: initialLr / options.finalDivFactor });
        if (cycleMomentum) Object.assign(group, { maxMomentum: maxMomenta[i], baseMomentum: baseMomenta[i] });
      });
    }
    super(optimizer, options);
    this.totalSteps = totalSteps;
    this.cycleMomentum = cycleMomentum;
    this.useBeta1 = useBeta1;
    this._schedulePhases = phasesOf(totalSteps, options.pctStart, options.threePhase);
    this._annealFuncType = options.annealStrategy;
    this.constructed(OneCycleLR);
  }

  override getLr(): number[] {
    const { lastEpoch: step, _schedulePhases: phases } = this;
    if (step > this.totalSteps) {
      throw new RangeError(
        `OneCycleLR: stepped ${step} times in a cycle of ${this.totalSteps}. Set totalSteps to the length of the run.`,
      );
    }
    const index = phases.findIndex(({ end_step }, i) => step <= end_step || i === phases.length - 1);
    const phase = phases[index];
    const start = index === 0 ? 0 : phases[index - 1].end_step;
    const done = phase.end_step === start ? 1 : (step - start) / (phase.end_step - start);

    return this.optimizer.paramGroups.map((group) => {
      const anneal = (fromKey: string, toKey: string): number => {
        const [from, to] = [group[camelCase(fromKey)], group[camelCase(toKey)]] as number[];
        if (this._annealFuncType === 'linear') return (to - from) * done + from;
        return to + ((from - to) / 2) * (Math.cos(Math.PI * done) + 1);
      };
      if (this.cycleMomentum)
        setMomentum(group, this.useBeta1, anneal(phase.start_momentum, phase.end_momentum));
      return anneal(phase.start_lr, phase.end_lr);
    });
  }
}
