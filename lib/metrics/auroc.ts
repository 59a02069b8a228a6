// The area under the ROC curve.
import { bindArguments, type Arguments } from '../common/arguments';
import { checkRange } from '../common/ranges';
import { warn } from '../common/warn';
import { cat, type Tensor } from '../tensor';
import { CURVE_DEFAULTS, CurveMetric, type Curve, type CurveOptions, type Samples } from './curve';
import type { Metric } from './metric';
import type { MetricState } from './state';
import { forTask, type Binary, type Multiclass, type Multilabel } from './task';

/** The options of {@link AUROC}. */
export interface AUROCOptions extends CurveOptions {
  /** How the areas of the classes combine. `'micro'`, which pools the labels, is for a multilabel task. */
  average?: 'micro' | 'macro' | 'weighted' | 'none' | null;
  /** For a binary task, the standardised area up to this false positive rate (McClish, 1989). */
  maxFpr?: number | null;
}

const DEFAULTS: Required<AUROCOptions> = { ...CURVE_DEFAULTS, average: 'macro', maxFpr: null };

function areaUnder({ fps, tps, negatives, positives }: Curve, maxFpr: number): number {
  if (negatives === 0 || positives === 0) return 0;
  const limit = maxFpr * negatives;
  let area = 0;
  for (let i = 1; i < fps.length && fps[i - 1] < limit; i++) {
    const width = Math.min(fps[i], limit) - fps[i - 1];
    if (width > 0) area += width * (tps[i - 1] + ((tps[i] - tps[i - 1]) * width) / (fps[i] - fps[i - 1]) / 2);
  }
  area /= negatives * positives;
  const chance = maxFpr ** 2 / 2;
  return maxFpr === 1 ? area : (1 + (area - chance) / (maxFpr - chance)) / 2;
}

/** The chance that a positive sample scores above a negative one. Each class is taken against the rest. */
export class AUROC extends CurveMetric {
  readonly average: 'micro' | 'macro' | 'weighted' | 'none';
  readonly maxFpr: number;
  /** The samples of a checkpoint of format 1, which holds probabilities also where the inputs were logits. */
  private restoredProbabilities = this.addState('restoredProbabilities', [], 'cat');
  private restoredHits = this.addState('restoredHits', [], 'cat');
  private warned = false;

  constructor(...args: Arguments<AUROCOptions, ['task']>) {
    const call = new.target.name;
    const options = bindArguments<AUROCOptions>(call, args, DEFAULTS);
    super(options);
    this.average = this.checkAverage(options.average);
    this.maxFpr = checkRange(
      call,
      'maxFpr',
      options.maxFpr ?? 1,
      this.task === 'binary' ? Number.MIN_VALUE : 1,
      1,
    );
  }

  compute(): Tensor {
    const curves = this.curves(this.average === 'micro');
    if (curves.some(({ negatives, positives }) => negatives === 0 || positives === 0) && !this.warned) {
      this.warned = true;
      warn(
        `${this.constructor.name}: a class has no positive or no negative samples, so its area counts as 0.`,
      );
    }
    return this.averaged(curves, (curve) => areaUnder(curve, this.maxFpr), this.average);
  }

  /** @internal */
  override mergeState(other: Metric | MetricState): void {
    const { values } = (other ?? {}) as Partial<MetricState>;
    if (!values?.scores || values.restoredHits) return super.mergeState(other);
    const restored = {
      restoredProbabilities: values.scores,
      restoredHits: values.hits,
      scores: [],
      hits: [],
    };
    super.mergeState({ ...(other as MetricState), values: { ...values, ...restored } });
  }

  /** @internal */
  protected override isOptionalState(name: string): boolean {
    return name.startsWith('restored') || super.isOptionalState(name);
  }

  /** @internal The restored samples come first, on the scale of the others. */
  protected override samples(): Samples | null {
    const own = super.samples();
    if (this.restoredHits.length === 0) return own;
    const restored = this.restoredProbabilities.map((each) =>
      own?.areLogOdds ? each.double().logit() : each,
    );
    return {
      scores: cat([...restored, ...(own ? [own.scores] : [])]),
      hits: cat([...this.restoredHits, ...(own ? [own.hits] : [])]),
      areLogOdds: own?.areLogOdds ?? false,
    };
  }
}

/** {@link AUROC} with `task: 'binary'`. */
export class BinaryAUROC extends AUROC {
  constructor(...args: Arguments<Binary<AUROCOptions>, []>) {
    super(forTask<AUROCOptions>(new.target.name, 'binary', args, DEFAULTS));
  }
}

/** {@link AUROC} with `task: 'multiclass'`. */
export class MulticlassAUROC extends AUROC {
  constructor(...args: Arguments<Multiclass<AUROCOptions>, ['numClasses']>) {
    super(forTask<AUROCOptions>(new.target.name, 'multiclass', args, DEFAULTS));
  }
}

/** {@link AUROC} with `task: 'multilabel'`. */
export class MultilabelAUROC extends AUROC {
  constructor(...args: Arguments<Multilabel<AUROCOptions>, ['numLabels']>) {
    super(forTask<AUROCOptions>(new.target.name, 'multilabel', args, DEFAULTS));
  }
}
