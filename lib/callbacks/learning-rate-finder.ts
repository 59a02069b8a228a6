// The range test of Smith (2017): train briefly at ever larger rates, and see where the loss falls fastest.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { checkRange, checkWhole } from '../common/ranges';
import { warn } from '../common/warn';
import { Callback, type Awaitable, type LightningModule, type State, type TrainerView } from '../core';
import type { LRScheduler } from '../optim/lr-scheduler/scheduler';
import { LRFinderResult, Sweep, type SweepOptions } from './learning-rate-sweep';
import { findField } from './tuned-field';

/** Options of {@link LearningRateFinder}. */
export interface LearningRateFinderOptions extends SweepOptions {
  /** Train at the suggested rate, and store it in the module. Default: true. */
  updateAttr?: boolean;
  /** The field or hyperparameter to store it in. Default: `lr` or `learningRate`. */
  attrName?: string;
}

/** Searches for a learning rate before training, and leaves no trace of the search in the run that follows. */
export class LearningRateFinder extends Callback {
  /** What the last search found. */
  optimalLr: LRFinderResult | undefined;
  private readonly options: Required<LearningRateFinderOptions>;

  constructor(
    ...args: Arguments<
      LearningRateFinderOptions,
      ['minLr', 'maxLr', 'numTrainingSteps', 'mode', 'earlyStopThreshold', 'updateAttr', 'attrName']
    >
  ) {
    super();
    const call = `new ${new.target.name}`;
    const options = bindArguments<LearningRateFinderOptions>(call, args, {
      minLr: 1e-8,
      maxLr: 1,
      numTrainingSteps: 100,
      mode: 'exponential',
      earlyStopThreshold: 4,
      updateAttr: true,
      attrName: '',
    });
    checkChoice(call, 'mode', options.mode, ['exponential', 'linear']);
    checkRange(call, 'minLr', options.minLr, options.mode === 'linear' ? 0 : Number.MIN_VALUE);
    checkRange(call, 'maxLr', options.maxLr, options.minLr);
    checkWhole(call, 'numTrainingSteps', options.numTrainingSteps, 1);
    checkRange(call, 'earlyStopThreshold', options.earlyStopThreshold ?? 0);
    this.options = options;
  }

  override stateDict(): State {
    return { ...this.optimalLr?.results };
  }

  override loadStateDict({ lr, loss }: State): void {
    this.optimalLr = new LRFinderResult({ lr: lr as number[], loss: loss as number[] });
  }

  /** A resumed run does not search again: its rates come with the optimizer's state. */
  override onPretrainRoutineStart(trainer: TrainerView, module: LightningModule): Awaitable<void> {
    if (trainer.ckptPath === undefined) return this.lrFind(trainer, module);
    const lr = this.optimalLr?.suggestion();
    if (lr !== undefined && this.options.updateAttr) this.setterFor(module)(lr);
  }

  /** Runs the search. A subclass may call it as any epoch starts. */
  async lrFind(trainer: TrainerView, module: LightningModule): Promise<void> {
    const call = this.constructor.name;
    if (trainer.fastDevRun) return warn(`${call}: there is no search in a fast development run.`);
    if (trainer.optimizers.length !== 1) {
      throw new MisconfigurationError(
        `${call}: it needs exactly one optimizer, but configureOptimizers returned ${trainer.optimizers.length}.`,
      );
    }
    const store = this.options.updateAttr ? this.setterFor(module) : undefined;
    const sweep = new Sweep(this.options);
    await trainer.rehearse({ maxSteps: this.options.numTrainingSteps, callbacks: [sweep] });
    this.optimalLr = new LRFinderResult(await trainer.strategy.broadcast(sweep.results));
    if (!store) return;

    const lr = this.optimalLr.suggestion();
    if (lr === undefined) {
      const steps = this.optimalLr.results.lr.length;
      return warn(
        `${call}: ${steps} steps gave too few finite losses, so the rate stays. Lower minLr, or take more steps.`,
      );
    }
    store(lr);
    applyRate(trainer, lr);
    trainer.print(`Learning rate set to ${Number(lr.toPrecision(4))}.`);
  }

  /** Finds where the module keeps its rate, so that a mistake shows before the search. */
  private setterFor(module: LightningModule): (lr: number) => void {
    const names = this.options.attrName ? [this.options.attrName] : ['lr', 'learningRate', 'learning_rate'];
    const field = findField([module], names);
    if (field) return (lr) => field.set(lr);
    throw new MisconfigurationError(
      `${this.constructor.name}: ${module.constructor.name} has no field or hyperparameter '${names[0]}' to store ` +
        'the rate in. Add one, name another with attrName, or pass updateAttr: false.',
    );
  }
}

/** The rates that a scheduler keeps, and the schedulers that it is made of. */
type Rates = Pick<LRScheduler, 'baseLrs'> & { maxLrs?: number[]; schedulers?: readonly Rates[] };

const withParts = (scheduler: Rates): Rates[] => [
  scheduler,
  ...(scheduler.schedulers ?? []).flatMap(withParts),
];

/**
 * Makes `lr` the rate that schedulers start from, or they would go back to the old one at their next step. For a cycle
 * it becomes the peak, and the cycle's other rates keep their ratios to that.
 */
function applyRate({ optimizers, lrSchedulerConfigs, globalStep }: TrainerView, lr: number): void {
  const groups = optimizers[0].paramGroups;
  const schedulers = lrSchedulerConfigs.flatMap(({ scheduler }) => withParts(scheduler));
  const cyclic = schedulers.find(({ maxLrs }) => maxLrs);
  const peaks = groups.map((group, i) => (group.maxLr as number | undefined) ?? cyclic?.maxLrs?.[i]);
  const anchors = groups.map((group, i) => peaks[i] ?? group.initialLr ?? group.lr);
  const moved = (rate: number, i: number): number => (anchors[i] > 0 ? lr * (rate / anchors[i]) : lr);
  groups.forEach((group, i) => {
    group.lr = globalStep === 0 || peaks[i] !== undefined ? moved(group.lr, i) : lr;
    for (const name of ['initialLr', 'maxLr', 'minLr'])
      if (name in group) group[name] = moved(group[name] as number, i);
  });
  for (const scheduler of schedulers) {
    scheduler.baseLrs = scheduler.baseLrs.map(moved);
    scheduler.maxLrs &&= scheduler.maxLrs.map(moved);
  }
}
