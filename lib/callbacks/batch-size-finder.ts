// Finds the largest batch that fits in memory, by running a few steps at ever larger sizes.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { checkRange, checkWhole } from '../common/ranges';
import { warn } from '../common/warn';
import { Callback, type Awaitable, type Checkpoint, type LightningModule } from '../core';
import type { State, TrainerView } from '../core';
import { callbackState } from '../core/checkpoint';
import { collectGarbage, OutOfMemoryError, TorchError } from '../tensor';
import { findField, type TunedField } from './tuned-field';

/** Options of {@link BatchSizeFinder}. */
export interface BatchSizeFinderOptions {
  /** `'power'`, the default, doubles the size until memory runs out. `'binsearch'` then bisects the last step. */
  mode?: 'power' | 'binsearch';
  /** The steps that are run at each size. Default: 3. */
  stepsPerTrial?: number;
  /** The first size. Default: 2. */
  initVal?: number;
  /** The search ends once this many sizes have fitted. Default: 25. */
  maxTrials?: number;
  /** The field or hyperparameter that the loaders read. Default: `batchSize` or `batch_size`. */
  batchArgName?: string;
  /** The fraction that `'binsearch'` takes off its result. Default: 0.05. */
  margin?: number;
  /** The largest size. Default: 8192. */
  maxVal?: number;
}

/** The positions of {@link BatchSizeFinderOptions}. */
export type BatchSizeFinderOrder = [
  'mode',
  'stepsPerTrial',
  'initVal',
  'maxTrials',
  'batchArgName',
  'margin',
  'maxVal',
];

/** @internal */
export const BATCH_SIZE_DEFAULTS: Required<BatchSizeFinderOptions> = {
  mode: 'power',
  stepsPerTrial: 3,
  initVal: 2,
  maxTrials: 25,
  batchArgName: 'batchSize',
  margin: 0.05,
  maxVal: 8192,
};

/** cuDNN and cuBLAS have errors of their own for a workspace that they cannot get. */
const NO_WORKSPACE = /CUDNN_STATUS_NOT_SUPPORTED|CU(DNN|BLAS)_STATUS_ALLOC_FAILED|out of memory/;

/**
 * Before `fit`, `validate`, `test` or `predict`, finds the largest batch size that fits in memory, and stores it in the
 * module or the data module, whose hooks must make their loaders from it. The search leaves no other trace.
 */
export class BatchSizeFinder extends Callback {
  /** What the last search found. */
  optimalBatchSize: number | undefined;
  private readonly options: Required<BatchSizeFinderOptions>;

  constructor(...args: Arguments<BatchSizeFinderOptions, BatchSizeFinderOrder>) {
    super();
    const call = `new ${new.target.name}`;
    const options = (this.options = bindArguments<BatchSizeFinderOptions>(call, args, BATCH_SIZE_DEFAULTS));
    checkChoice(call, 'mode', options.mode, ['power', 'binsearch']);
    for (const name of ['stepsPerTrial', 'initVal', 'maxTrials', 'maxVal'] as const)
      checkWhole(call, name, options[name], 1);
    checkRange(call, 'margin', options.margin, 0, 1);
  }

  override stateDict(): State {
    return this.optimalBatchSize === undefined ? {} : { optimal_batch_size: this.optimalBatchSize };
  }

  /** A resumed `fit` does not search again, since another size would give it other batches. */
  override onLoadCheckpoint(trainer: TrainerView, module: LightningModule, checkpoint: Checkpoint): void {
    const size = callbackState(checkpoint, this)?.optimal_batch_size;
    if (trainer.state.fn === 'fit' && typeof size === 'number')
      this.fieldOf(trainer, module).set((this.optimalBatchSize = size));
  }

  /** A mistake shows before any other process is started. */
  override onFitStart(trainer: TrainerView, module: LightningModule): void {
    this.fieldOf(trainer, module);
  }

  override async onPretrainRoutineStart(trainer: TrainerView, module: LightningModule): Promise<void> {
    if (trainer.ckptPath !== undefined) return;
    await this.scaleBatchSize(trainer, module);
    // A schedule may have been fitted to the length of an epoch at the old size.
    if (trainer.lrSchedulerConfigs.length > 0) await trainer.batchTrials().configureOptimizers();
  }

  override onValidationStart(trainer: TrainerView, module: LightningModule): Awaitable<void> {
    if (trainer.state.fn === 'validate') return this.scaleBatchSize(trainer, module);
  }

  override onTestStart(trainer: TrainerView, module: LightningModule): Awaitable<void> {
    return this.scaleBatchSize(trainer, module);
  }

  override onPredictStart(trainer: TrainerView, module: LightningModule): Awaitable<void> {
    return this.scaleBatchSize(trainer, module);
  }

  /** Runs the search. A subclass may call it as any epoch starts, for instance after layers were unfrozen. */
  async scaleBatchSize(trainer: TrainerView, module: LightningModule): Promise<void> {
    if (trainer.fastDevRun)
      return warn(`${this.constructor.name}: there is no search in a fast development run.`);
    const field = this.fieldOf(trainer, module);
    const trials = trainer.batchTrials();
    if (trials.hasFixedLoaders) {
      throw new MisconfigurationError(
        `${this.constructor.name}: loaders that are passed to ${trainer.state.fn} cannot be made again at another size. ` +
          'Make them in a hook of the module or of a data module.',
      );
    }
    const before = field.get();
    let found: number | undefined;
    try {
      found = await this.search(trainer, field);
    } finally {
      field.set(found ?? before);
    }
    await trials.reload();
    if (found === undefined) return;
    this.optimalBatchSize = found;
    trainer.print(`Batch size set to ${found}.`);
  }

  /** Gives nothing if the run is stopped meanwhile. */
  private async search(trainer: TrainerView, field: TunedField): Promise<number | undefined> {
    const { mode, stepsPerTrial, initVal, maxTrials, margin, maxVal } = this.options;
    const trials = trainer.batchTrials();
    const { enough, most } = trials.sizes();
    const limit = Math.min(maxVal, most);
    let [fits, fails, successes] = [0, Infinity, 0];
    let cause: unknown;
    for (let size = Math.min(initVal, limit); size !== fits && fits < enough && successes < maxTrials;) {
      field.set(size);
      try {
        await trials.reload();
        if (!(await trials.run(stepsPerTrial))) return undefined;
        [fits, successes] = [size, successes + 1];
      } catch (error) {
        if (!isOutOfMemory(error)) throw error;
        [fails, cause] = [size, error];
        collectGarbage();
      }
      if (fails === Infinity) size = Math.min(2 * size, limit);
      else size = mode === 'power' && fits > 0 ? fits : Math.floor((fits + fails) / 2);
    }
    if (fits === 0)
      throw new OutOfMemoryError(`${this.constructor.name}: not even a batch of one sample fits.`, { cause });
    return mode === 'power' ? fits : Math.max(1, Math.floor(fits * (1 - margin)));
  }

  /** Finds where the size is kept, and throws if no search could work. */
  private fieldOf(trainer: TrainerView, module: LightningModule): TunedField {
    const call = this.constructor.name;
    // A rank that ran out of memory would leave the others waiting in the step.
    if (trainer.worldSize > 1) {
      throw new MisconfigurationError(
        `${call}: it cannot search on several processes. Search with devices: 1, and train with the result.`,
      );
    }
    const { batchArgName: name } = this.options;
    const names = name === BATCH_SIZE_DEFAULTS.batchArgName ? [name, 'batch_size'] : [name];
    const field = findField([module, trainer.datamodule ?? []].flat(), names);
    if (field) return field;
    throw new MisconfigurationError(
      `${call}: neither ${module.constructor.name} nor a data module has a field or hyperparameter '${name}'. ` +
        'Add one and make the loaders from it, or name another with batchArgName.',
    );
  }
}

function isOutOfMemory(error: unknown): boolean {
  return (
    error instanceof OutOfMemoryError || (error instanceof TorchError && NO_WORKSPACE.test(error.message))
  );
}
