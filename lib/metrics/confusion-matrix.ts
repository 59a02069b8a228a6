// The table of true classes against predicted ones.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { arange, stack, zeros, type Tensor } from '../tensor';
import { ratio } from './counts';
import { ClassificationMetric, forTask, TASK_DEFAULTS } from './task';
import type { Binary, Multiclass, Multilabel, ThresholdOptions } from './task';

/** The options of {@link ConfusionMatrix}. */
export interface ConfusionMatrixOptions extends ThresholdOptions {
  /** Gives shares instead of counts: of each true class's row, of each predicted class's column, or of all. */
  normalize?: 'true' | 'pred' | 'all' | 'none' | null;
}

const DEFAULTS: Required<ConfusionMatrixOptions> = { ...TASK_DEFAULTS, threshold: 0.5, normalize: null };
const SUMMED = { true: [-1], pred: [-2], all: [-2, -1] };

/** A metric of the counts of each pair of a true and a predicted class. */
export abstract class ConfusionMetric extends ClassificationMetric {
  readonly threshold: number;
  confmat: Tensor;

  constructor(options: Required<ThresholdOptions>) {
    super(options);
    this.threshold = options.threshold;
    const shape = { binary: [2, 2], multiclass: [this.width, this.width], multilabel: [this.width, 2, 2] }[
      this.task
    ];
    this.confmat = this.addState('confmat', zeros(shape, { dtype: 'int64' }), 'sum');
    if (this.task !== 'multiclass') this.addLogitCorrection([2, this.width]);
  }

  /** Adds predictions (probabilities, logits or labels) and their true labels. */
  update(preds: Tensor, target: Tensor): void {
    const rows = this.rowsOf(preds, target);
    const decisions = this.decisionsOf(rows, this.threshold);
    this.noteDecisionsAsLogits(rows, decisions, this.threshold);
    const cells = rows.target.mul(this.confmat.size(-1)).add(decisions);
    if (this.task === 'multilabel') cells.add_(arange(this.width, { device: cells.device }).mul(4));
    this.confmat.view(-1).scatterAdd_(0, cells.reshape(-1), rows.counts.long().reshape(-1));
  }

  /** @internal The counts, with all batches read in one way. */
  protected counts(): Tensor {
    if (this.task === 'multiclass') return this.confmat;
    const gained = this.correctionForLogits().t();
    return this.confmat.add(stack([gained.neg(), gained], -1).reshapeAs(this.confmat));
  }
}

/** Counts with a row for each true class and a column for each predicted one: `[2, 2]`, `[C, C]` or `[L, 2, 2]`. */
export class ConfusionMatrix extends ConfusionMetric {
  readonly normalize: 'true' | 'pred' | 'all' | 'none';

  constructor(...args: Arguments<ConfusionMatrixOptions, ['task']>) {
    const call = new.target.name;
    const options = bindArguments<ConfusionMatrixOptions>(call, args, DEFAULTS);
    super(options);
    this.normalize = checkChoice(call, 'normalize', options.normalize ?? 'none', [
      'true',
      'pred',
      'all',
      'none',
    ]);
  }

  compute(): Tensor {
    const [{ normalize }, counts] = [this, this.counts()];
    return normalize === 'none' ? counts : ratio(counts, counts.sum(SUMMED[normalize], true));
  }
}

/** {@link ConfusionMatrix} with `task: 'binary'`. */
export class BinaryConfusionMatrix extends ConfusionMatrix {
  constructor(...args: Arguments<Binary<ConfusionMatrixOptions>, []>) {
    super(forTask<ConfusionMatrixOptions>(new.target.name, 'binary', args, DEFAULTS));
  }
}

/** {@link ConfusionMatrix} with `task: 'multiclass'`. */
export class MulticlassConfusionMatrix extends ConfusionMatrix {
  constructor(...args: Arguments<Multiclass<ConfusionMatrixOptions>, ['numClasses']>) {
    super(forTask<ConfusionMatrixOptions>(new.target.name, 'multiclass', args, DEFAULTS));
  }
}

/** {@link ConfusionMatrix} with `task: 'multilabel'`. */
export class MultilabelConfusionMatrix extends ConfusionMatrix {
  constructor(...args: Arguments<Multilabel<ConfusionMatrixOptions>, ['numLabels']>) {
    super(forTask<ConfusionMatrixOptions>(new.target.name, 'multilabel', args, DEFAULTS));
  }
}
