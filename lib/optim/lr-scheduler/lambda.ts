// Schedules that a function of the step defines. Functions are not saved: the state dict holds nulls for them.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import type { Optimizer } from '../optimizer';
import {
  LRScheduler,
  perGroup,
  type PerGroup,
  type SchedulerOptions,
  type SchedulerStateDict,
} from './scheduler';

/** The options of {@link LambdaLR} and {@link MultiplicativeLR}. */
export interface LambdaLROptions extends SchedulerOptions {
  /** The factor at a step. */
  lrLambda: PerGroup<(epoch: number) => number>;
}

abstract class FunctionLR extends LRScheduler {
  /** Each group's function. */
  readonly lrLambdas: ((epoch: number) => number)[];

  constructor(optimizer: Optimizer, ...args: Arguments<LambdaLROptions, ['lrLambda', 'lastEpoch']>) {
    const call = new.target.name;
    const options = bindArguments<LambdaLROptions>(call, args, { lrLambda: required, lastEpoch: -1 });
    const lambdas = perGroup(call, 'lrLambda', optimizer, options.lrLambda);
    if (lambdas.some((lambda) => typeof lambda !== 'function')) {
      throw new TypeError(
        `${call}: lrLambda must be a function of the step, received ${describe(options.lrLambda)}.`,
      );
    }
    super(optimizer, options);
    this.lrLambdas = lambdas;
    this.constructed(LambdaLR);
    this.constructed(MultiplicativeLR);
  }

  override stateDict(): SchedulerStateDict {
    return { ...super.stateDict(), lr_lambdas: this.lrLambdas.map(() => null) };
  }

  override loadStateDict(stateDict: SchedulerStateDict): void {
    this.checkStateDict(stateDict, ['lr_lambdas']);
    super.loadStateDict(stateDict);
  }
}

/** Sets the rate to the initial rate times `lrLambda(step)`. */
export class LambdaLR extends FunctionLR {
  override getLr(): number[] {
    return this.lrLambdas.map((lambda, i) => this.baseLrs[i] * lambda(this.lastEpoch));
  }
}

/** Multiplies the rate by `lrLambda(step)` at every step. */
export class MultiplicativeLR extends FunctionLR {
  override getLr(): number[] {
    const rates = this.rates();
    return this._isInitial ? rates : this.lrLambdas.map((lambda, i) => rates[i] * lambda(this.lastEpoch));
  }
}
