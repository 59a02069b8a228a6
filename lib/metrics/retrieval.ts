// How well the documents of each query are ranked.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { sameShape } from '../common/shapes';
import { isPlainObject } from '../common/values';
import { checkTensor, scope, tensor, uniqueConsecutive, type Tensor } from '../tensor';
import { numbersOf } from './curve';
import { Metric, type MetricOptions } from './metric';
import { dimZeroCat } from './state';
import { checkLabels, checkSameShape, shapeError } from './task';

/** The options of the retrieval metrics. */
export interface RetrievalOptions extends MetricOptions {
  /**
   * What a query with no relevant document does: scores 0 (`'neg'`) or 1 (`'pos'`), is left out, or throws.
   * Default `'neg'`.
   */
  emptyTargetAction?: 'neg' | 'pos' | 'skip' | 'error';
  /** A target value whose documents do not count. */
  ignoreIndex?: number | null;
  /** Only this many of each query's best documents count. */
  topK?: number | null;
  /** How the scores of the queries combine. Default `'mean'`. */
  aggregation?: 'mean' | 'median' | 'min' | 'max' | ((scores: Tensor) => Tensor);
}

const DEFAULTS: Required<RetrievalOptions> = {
  emptyTargetAction: 'neg',
  ignoreIndex: null,
  topK: null,
  aggregation: 'mean',
  syncOnCompute: true,
};

abstract class RetrievalMetric extends Metric {
  static override readonly fullStateUpdate: boolean = false;
  readonly emptyTargetAction: Required<RetrievalOptions>['emptyTargetAction'];
  readonly ignoreIndex: number | null;
  readonly topK: number | null;
  readonly aggregation: Required<RetrievalOptions>['aggregation'];
  /** @internal Whether a target may be any degree of relevance, and not only 0 or 1. */
  protected readonly isGraded: boolean = false;
  /** @internal */
  protected preds = this.addState('preds', [], 'cat');
  /** @internal */
  protected target = this.addState('target', [], 'cat');
  /** @internal */
  protected indexes = this.addState('indexes', [], 'cat');

  constructor(
    ...args: Arguments<RetrievalOptions, ['emptyTargetAction', 'ignoreIndex', 'topK', 'aggregation']>
  ) {
    const call = new.target.name;
    const options = bindArguments<RetrievalOptions>(call, args, DEFAULTS);
    super(options);
    const { emptyTargetAction, ignoreIndex, topK, aggregation } = options;
    this.emptyTargetAction = checkChoice(call, 'emptyTargetAction', emptyTargetAction, [
      'neg',
      'pos',
      'skip',
      'error',
    ]);
    this.ignoreIndex = ignoreIndex === null ? null : checkWhole(call, 'ignoreIndex', ignoreIndex, -Infinity);
    this.topK = topK === null ? null : checkWhole(call, 'topK', topK, 1);
    this.aggregation =
      typeof aggregation === 'function'
        ? aggregation
        : checkChoice(call, 'aggregation', aggregation, ['mean', 'median', 'min', 'max']);
  }

  /** Adds the scores of documents, their relevance, and the number of the query that each belongs to. */
  update(preds: Tensor, target: Tensor, indexes: Tensor | { indexes: Tensor }): void {
    const call = `${this.constructor.name}.update`;
    const queries: unknown = isPlainObject(indexes) ? indexes.indexes : indexes;
    checkSameShape(call, preds, target);
    checkTensor(call, 'indexes', queries);
    if (queries.isFloatingPoint() || !sameShape(queries.shape, preds.shape)) {
      throw shapeError(call, preds, target, 'integer indexes of the same shape');
    }
    const { ignoreIndex } = this;
    const [scores, relevance, numbers] = [preds.float(), target.float(), queries.long().to(preds.device)].map(
      (each) => (ignoreIndex === null ? each.flatten().clone() : each.maskedSelect(target.ne(ignoreIndex))),
    );
    if (!this.isGraded) checkLabels(call, 'target', relevance, 2);
    this.preds.push(scores);
    this.target.push(relevance);
    this.indexes.push(numbers);
  }

  compute(): Tensor {
    const scores = scope(() => this.scoreQueries());
    const all = tensor(scores.length > 0 ? scores : [0], { dtype: 'float32', device: this.device });
    return typeof this.aggregation === 'function' ? this.aggregation(all) : all[this.aggregation]();
  }

  /** @internal The score of one query that has a relevant document. Only the best `depth` count. */
  protected abstract score(preds: Tensor, target: Tensor, depth: number): number;

  /**
   * @internal The places, from 1, of the relevant documents among the best `depth`. As in torchmetrics, a score must
   * be above 0.
   */
  protected placesOf(preds: Tensor, target: Tensor, depth: number): number[] {
    const found = target.mul(preds.gt(0)).take(preds.topk(depth)[1]);
    return [...numbersOf(found.nonzero())].map((index) => index + 1);
  }

  private scoreQueries(): number[] {
    const [indexes, order] = dimZeroCat(this.indexes).cpu().sort({ stable: true });
    const sizes = [...numbersOf(uniqueConsecutive(indexes, { returnCounts: true })[1])];
    const [preds, target] = [this.preds, this.target].map((each) =>
      dimZeroCat(each).cpu().take(order).split(sizes),
    );
    return sizes.flatMap((size, i) =>
      scope(() => {
        if (target[i].sum().item() !== 0)
          return [this.score(preds[i], target[i], Math.min(size, this.topK ?? size))];
        if (this.emptyTargetAction !== 'error')
          return { neg: [0], pos: [1], skip: [] }[this.emptyTargetAction];
        throw new RangeError(`${this.constructor.name}.compute: a query has no relevant document.`);
      }),
    );
  }
}

/** The mean reciprocal rank: one over the place of each query's first relevant document. */
export class RetrievalMRR extends RetrievalMetric {
  /** @internal */
  protected score(preds: Tensor, target: Tensor, depth: number): number {
    return 1 / (this.placesOf(preds, target, depth).at(0) ?? Infinity);
  }
}

/** The mean average precision: for each query, the mean of the precision at each relevant document. */
export class RetrievalMAP extends RetrievalMetric {
  /** @internal */
  protected score(preds: Tensor, target: Tensor, depth: number): number {
    const places = this.placesOf(preds, target, depth);
    return places.reduce((mean, place, i) => mean + (i + 1) / place / places.length, 0);
  }
}

/** The discounted cumulative gain when documents are ordered by `preds`. Those that tie share their places. */
function discountedGain(preds: Tensor, target: Tensor, depth: number): number {
  const [sorted, order] = preds.sort(0, true);
  const [scores, gains] = [numbersOf(sorted), numbersOf(target.take(order))];
  let total = 0;
  for (let start = 0, end = 0; start < depth; start = end) {
    let [gain, discount] = [0, 0];
    do {
      gain += gains[end];
      if (end < depth) discount += 1 / Math.log2(end + 2);
    } while (scores[++end] === scores[start]);
    total += (gain * discount) / (end - start);
  }
  return total;
}

/** nDCG: each document's relevance, discounted by its place, as a share of what the best order would give. */
export class RetrievalNormalizedDCG extends RetrievalMetric {
  /** @internal */
  protected override readonly isGraded = true;

  /** @internal */
  protected score(preds: Tensor, target: Tensor, depth: number): number {
    const best = discountedGain(target, target, depth);
    return best && discountedGain(preds, target, depth) / best;
  }
}
