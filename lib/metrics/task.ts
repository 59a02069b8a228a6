// The three kinds of classification, their options, and the checks and reshaping that bring the inputs of all
// three to one form: a row for each sample.
import { refuseLater } from '../capture';
import { bindArguments, checkChoice, required } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { sameShape } from '../common/shapes';
import { describe, isPlainObject } from '../common/values';
import { onesLike, scope, Tensor, where, zeros } from '../tensor';
import { Metric, type MetricOptions } from './metric';

/** The options of every classification metric. */
export interface ClassificationOptions extends MetricOptions {
  /** One yes or no for each sample, one class out of many, or a yes or no for each of several labels. */
  task: 'binary' | 'multiclass' | 'multilabel';
  /** Needed for `'multiclass'`. */
  numClasses?: number | null;
  /** Needed for `'multilabel'`. */
  numLabels?: number | null;
  /** A target value whose samples do not count. */
  ignoreIndex?: number | null;
  /** With `false`, the values of the inputs are not checked, which saves waiting for a GPU. */
  validateArgs?: boolean;
}

/** The option of metrics that turn a probability into a yes or no. */
export interface ThresholdOptions extends ClassificationOptions {
  /** A probability above it is a yes. */
  threshold?: number;
}

type TaskKeys = 'task' | 'numClasses' | 'numLabels';

/** The options of a metric's binary form. */
export type Binary<Options> = Omit<Options, TaskKeys | 'average' | 'topK'>;
/** The options of a metric's multiclass form. */
export type Multiclass<Options> = Omit<Options, TaskKeys | 'threshold' | 'maxFpr'> & { numClasses: number };
/** The options of a metric's multilabel form. */
export type Multilabel<Options> = Omit<Options, TaskKeys | 'topK' | 'maxFpr'> & { numLabels: number };

/** The defaults of {@link ClassificationOptions}. */
export const TASK_DEFAULTS: Required<ClassificationOptions> = {
  task: required,
  numClasses: null,
  numLabels: null,
  ignoreIndex: null,
  validateArgs: true,
  syncOnCompute: true,
};

/** {@link bindArguments} where only the options in `order`, which is torchmetrics', may be given by position. */
export function bindInOrder<Options extends object>(
  call: string,
  args: readonly unknown[],
  defaults: Required<Options>,
  order: readonly string[],
): Required<Options> {
  const named = isPlainObject(args.at(-1)) ? 1 : 0;
  const stray = args.slice(order.length, args.length - named).find((arg) => arg !== undefined);
  if (stray !== undefined)
    throw new TypeError(
      `${call}: too many arguments, from ${describe(stray)} on. Name them in a last object.`,
    );
  const first = Object.fromEntries(order.map((name) => [name, undefined]));
  return bindArguments<Options>(call, args, { ...first, ...defaults });
}

/**
 * The general options that the arguments of a form such as `MulticlassAccuracy` stand for. The count of classes or
 * labels may come first by position, and then those in `order`.
 */
export function forTask<Options extends ClassificationOptions>(
  call: string,
  task: Options['task'],
  args: readonly unknown[],
  defaults: Required<Options>,
  order: readonly (keyof Options & string)[] = [],
): Options {
  const { task: _task, numClasses: _classes, numLabels: _labels, ...rest } = defaults;
  const first = { binary: {}, multiclass: { numClasses: required }, multilabel: { numLabels: required } }[
    task
  ];
  const average = Reflect.get(rest, 'average') === 'micro' && { average: 'macro' };
  const positions = [...Object.keys(first), ...order];
  return {
    ...bindInOrder<object>(call, args, { ...first, ...rest, ...average }, positions),
    task,
  } as Options;
}

/** Throws unless both inputs of `call` are tensors. */
export function checkTensors(call: string, preds: unknown, target: unknown): void {
  if (preds instanceof Tensor && target instanceof Tensor) return;
  throw new TypeError(
    `${call}: expected two tensors, preds and target, received ${describe(preds)} and ${describe(target)}.`,
  );
}

/** The error for inputs whose shapes are not the `expected` ones. */
export function shapeError(call: string, preds: Tensor, target: Tensor, expected: string): RangeError {
  return new RangeError(
    `${call}: expected ${expected}, received preds [${preds.shape.join(', ')}] and target [${target.shape.join(', ')}].`,
  );
}

/** Throws unless both inputs of `call` are tensors of one shape. */
export function checkSameShape(call: string, preds: Tensor, target: Tensor): void {
  checkTensors(call, preds, target);
  if (!sameShape(preds.shape, target.shape)) throw shapeError(call, preds, target, 'the same shape');
}

/** Throws unless all `labels` are whole numbers below `count`. */
export function checkLabels(call: string, name: string, labels: Tensor, count: number): void {
  const rule = `${call}: ${name} must hold whole numbers from 0 to ${count - 1}`;
  const advice = 'Check the number of classes, or set ignoreIndex.';
  const findWrong = (): Tensor => {
    const outside = labels.lt(0).logicalOr(labels.gt(count - 1));
    return labels.isFloatingPoint() ? outside.logicalOr(labels.ne(labels.floor())) : outside;
  };
  if (refuseLater(labels, findWrong, `${rule}. ${advice}`)) return;
  if (labels.dtype === 'int64' && labels.numel() > 0) {
    const [least, most] = labels.aminmax();
    if (least.item({ bigint: true }) >= 0n && most.item({ bigint: true }) < count) return;
  }
  const wrong = findWrong();
  if (!wrong.any().item()) return;
  throw new RangeError(`${rule}, and holds ${labels.maskedSelect(wrong).select(0, 0).item()}. ${advice}`);
}

/** Whether any of `scores` is outside 0 to 1, as a tensor, so that nothing waits for a device. */
export function areLogits(scores: Tensor): Tensor {
  return scores.lt(0).logicalOr(scores.gt(1)).any();
}

/** The inputs with a row for each sample. */
export interface Rows {
  /** Multiclass: scores `[N, C]` or classes `[N]`. Otherwise `[N, L]`, where a binary task has one label. */
  preds: Tensor;
  /** int64, `[N]` for multiclass and otherwise `[N, L]`. It is 0 where it was `ignoreIndex`. */
  target: Tensor;
  /** Shaped like `target`, and false where it was `ignoreIndex`. */
  counts: Tensor;
}

/** A metric of predictions against class labels. */
export abstract class ClassificationMetric<Result = Tensor> extends Metric<Result> {
  static override readonly fullStateUpdate: boolean = false;

  readonly task: ClassificationOptions['task'];
  readonly ignoreIndex: number | null;
  readonly validateArgs: boolean;
  /** The number of classes or labels, and 1 for a binary task. */
  protected readonly width: number;
  /**
   * Scores are logits if any since the last reset is outside 0 to 1, which a batch inside that range cannot know.
   * Such a batch is counted as probabilities, and this holds what reading it as logits would add to the counts.
   */
  declare private logitCorrection: Tensor;
  declare private sawLogits: Tensor;

  constructor(options: Required<ClassificationOptions> & { threshold?: number }) {
    super(options);
    const call = new.target.name;
    this.task = checkChoice(call, 'task', options.task, ['binary', 'multiclass', 'multilabel']);
    const count = this.task === 'multiclass' ? 'numClasses' : 'numLabels';
    this.width = this.task === 'binary' ? 1 : checkWhole(call, count, options[count], 2);
    this.ignoreIndex =
      options.ignoreIndex === null ? null : checkWhole(call, 'ignoreIndex', options.ignoreIndex, -Infinity);
    this.validateArgs = options.validateArgs;
    if (options.threshold !== undefined) checkRange(call, 'threshold', options.threshold, 0, 1);
  }

  /** @internal Throws for a multilabel task, for which the metric is not defined. */
  protected refuseMultilabel(): void {
    checkChoice(this.constructor.name, 'task', this.task, ['binary', 'multiclass']);
  }

  /** @internal {@link rowsOf} for a metric that needs scores, and cannot take classes. */
  protected scoredRowsOf(preds: Tensor, target: Tensor): Rows {
    const rows = this.rowsOf(preds, target);
    if (preds.isFloatingPoint() && rows.preds.dim() === 2) return rows;
    throw shapeError(
      `${this.constructor.name}.update`,
      preds,
      target,
      'a floating-point score for each class',
    );
  }

  /** Checks the inputs of `update`, and folds any further dimensions into the samples. */
  protected rowsOf(preds: Tensor, target: Tensor): Rows {
    const call = `${this.constructor.name}.update`;
    checkTensors(call, preds, target);
    const rows = this.reshape(call, preds, target);
    const counts =
      this.ignoreIndex === null
        ? onesLike(rows.target, { dtype: 'bool' })
        : rows.target.long().ne(this.ignoreIndex);
    const labels = this.ignoreIndex === null ? rows.target : rows.target.mul(counts);
    if (this.validateArgs) {
      const classes = this.task === 'multiclass' ? this.width : 2;
      checkLabels(call, 'target', labels, classes);
      const isScores = this.task === 'multiclass' ? rows.preds.dim() === 2 : preds.isFloatingPoint();
      if (!isScores) checkLabels(call, 'preds', rows.preds.mul(counts), classes);
    }
    return { preds: rows.preds, target: labels.long(), counts };
  }

  /** `scores` as probabilities. A batch is taken for logits if any score is outside 0 to 1. */
  protected probabilitiesOf(scores: Tensor): Tensor {
    return where(
      areLogits(scores),
      this.task === 'multiclass' ? scores.softmax(1) : scores.sigmoid(),
      scores,
    );
  }

  /** @internal Declares the states for counts of this `shape` that depend on whether scores are logits. */
  protected addLogitCorrection(shape: readonly number[]): void {
    this.addState('logitCorrection', zeros(shape, { dtype: 'int64' }), 'sum');
    this.addState('sawLogits', zeros([], { dtype: 'bool' }), 'max');
  }

  /** @internal Records how a batch of `scores` would change the counts if they were logits. */
  protected noteLogitCorrection(scores: Tensor, correction: Tensor): void {
    this.logitCorrection.add_(correction);
    this.sawLogits.logicalOr_(areLogits(scores));
  }

  /** @internal What to add to the counts, so that all batches are read in one way. */
  protected correctionForLogits(): Tensor {
    return this.logitCorrection.mul(this.sawLogits);
  }

  /** @internal Checkpoints of format 1 lack these two. */
  protected override isOptionalState(name: string): boolean {
    return name === 'logitCorrection' || name === 'sawLogits';
  }

  /**
   * @internal For a binary or multilabel task, records as a correction `[2, L]` how many more negatives and
   * positives than in `decisions` would get a yes if the scores were logits.
   */
  protected noteDecisionsAsLogits(
    { preds, target, counts }: Rows,
    decisions: Tensor,
    threshold: number,
  ): void {
    if (this.task === 'multiclass' || !preds.isFloatingPoint()) return;
    scope(() => {
      const gained = preds.sigmoid().gt(threshold).logicalAnd_(counts).long().sub_(decisions);
      this.logitCorrection.scatterAdd_(0, target, gained);
      this.sawLogits.logicalOr_(areLogits(preds));
    });
  }

  /** What was predicted, as int64 shaped like the target: a class, or 1 for a yes. */
  protected decisionsOf({ preds, counts }: Rows, threshold: number): Tensor {
    if (this.task === 'multiclass') return preds.dim() === 2 ? preds.argmax(1) : preds.long().mul(counts);
    return (preds.isFloatingPoint() ? this.probabilitiesOf(preds).gt(threshold) : preds).long().mul(counts);
  }

  private reshape(call: string, preds: Tensor, target: Tensor): { preds: Tensor; target: Tensor } {
    const { task, width } = this;
    const byColumn = (tensor: Tensor): Tensor =>
      tensor.dim() === 2 ? tensor : tensor.movedim(1, -1).reshape(-1, width);
    const same = sameShape(preds.shape, target.shape);
    if (task === 'binary') {
      if (same) return { preds: preds.reshape(-1, 1), target: target.reshape(-1, 1) };
      throw shapeError(call, preds, target, 'the same shape');
    }
    if (task === 'multilabel') {
      if (same && preds.shape[1] === width) return { preds: byColumn(preds), target: byColumn(target) };
      throw shapeError(call, preds, target, `the same shape, [N, ${width}, …]`);
    }
    if (same) return { preds: preds.reshape(-1), target: target.reshape(-1) };
    if (preds.isFloatingPoint() && sameShape(preds.shape, target.shape.toSpliced(1, 0, width))) {
      return { preds: byColumn(preds), target: target.reshape(-1) };
    }
    throw shapeError(call, preds, target, `scores [N, ${width}, …] or classes [N, …] for a target [N, …]`);
  }
}
