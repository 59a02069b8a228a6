// How close generated text is to reference text. Words are what white space separates.
import { distance } from 'fastest-levenshtein';
import { bindArguments, type Arguments } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { describe, isArray } from '../common/values';
import { tensor, zeros, type Tensor } from '../tensor';
import { Metric, type MetricOptions } from './metric';
import { meanOf } from './regression';

/** One text, or a batch of them. */
export type Texts = string | readonly string[];

const MAX_DISTINCT_TOKENS = 0xffff;
const MAX_N_GRAM = 100;

const wordsOf = (text: string): string[] => text.match(/\P{White_Space}+/gu) ?? [];
const counters = (shape: number[]): Tensor => zeros(shape, { dtype: 'float64' });

function listOf(call: string, name: string, texts: unknown): readonly string[] {
  if (typeof texts === 'string') return [texts];
  if (isArray(texts) && texts.every((text) => typeof text === 'string')) return texts;
  throw new TypeError(
    `${call}: '${name}' must be a string or an array of them, received ${describe(texts)}.`,
  );
}

function checkPaired(call: string, preds: readonly unknown[], target: readonly unknown[]): void {
  if (preds.length === target.length) return;
  throw new RangeError(`${call}: received ${preds.length} predictions for ${target.length} targets.`);
}

/** The fewest insertions, deletions and substitutions of tokens that turn `pred` into `target`. */
function editDistance(call: string, pred: string[], target: string[]): number {
  // `distance` compares UTF-16 code units, so each token of the target becomes one, and all others become 0.
  const codes = new Map([...new Set(target)].map((token, i) => [token, i + 1]));
  if (codes.size > MAX_DISTINCT_TOKENS) {
    throw new RangeError(
      `${call}: a target may have ${MAX_DISTINCT_TOKENS} distinct tokens, and one has ${codes.size}.`,
    );
  }
  const encode = (tokens: string[]): string =>
    tokens.map((token) => String.fromCharCode(codes.get(token) ?? 0)).join('');
  return distance(encode(pred), encode(target));
}

abstract class ErrorRate extends Metric {
  static override readonly fullStateUpdate: boolean = false;
  /** @internal */
  protected errors = this.addState('errors', counters([]), 'sum');
  /** @internal */
  protected total = this.addState('total', counters([]), 'sum');

  constructor(...args: Arguments<MetricOptions, []>) {
    super(bindArguments<MetricOptions>(new.target.name, args, { syncOnCompute: true }));
  }

  /** Adds transcriptions and the true texts. */
  update(preds: Texts, target: Texts): void {
    const call = `${this.constructor.name}.update`;
    const given = listOf(call, 'preds', preds).map((text) => this.tokensOf(text));
    const wanted = listOf(call, 'target', target).map((text) => this.tokensOf(text));
    checkPaired(call, given, wanted);
    this.errors.add_(wanted.reduce((sum, tokens, i) => sum + editDistance(call, given[i], tokens), 0));
    this.total.add_(wanted.reduce((sum, tokens) => sum + tokens.length, 0));
  }

  compute(): Tensor {
    return meanOf(this.errors, this.total);
  }

  /** @internal */
  protected abstract tokensOf(text: string): string[];
}

/** The edits of words that would correct the predictions, for each word of the targets. */
export class WordErrorRate extends ErrorRate {
  /** @internal */
  protected tokensOf(text: string): string[] {
    return wordsOf(text);
  }
}

/** The edits of code points that would correct the predictions, for each code point of the targets. */
export class CharErrorRate extends ErrorRate {
  /** @internal */
  protected tokensOf(text: string): string[] {
    return [...text];
  }
}

/** The options of {@link BLEUScore}. */
export interface BLEUScoreOptions extends MetricOptions {
  /** The longest run of words that is compared. Default 4. */
  nGram?: number;
  /** Adds one to the matches and the totals of runs longer than a word (Lin and Och, 2004). */
  smooth?: boolean;
  /** The weight of each length of run. By default they are equal. */
  weights?: readonly number[] | null;
}

/** How often each run of `length` words occurs. */
function runsOf(words: string[], length: number): Map<string, number> {
  const counts = new Map<string, number>();
  for (let end = length; end <= words.length; end++) {
    const run = words.slice(end - length, end).join(' ');
    counts.set(run, (counts.get(run) ?? 0) + 1);
  }
  return counts;
}

/** BLEU over the whole corpus (Papineni et al., 2002): how many runs of words a reference has too, less a penalty for brevity. */
export class BLEUScore extends Metric {
  static override readonly fullStateUpdate: boolean = false;
  readonly nGram: number;
  readonly smooth: boolean;
  readonly weights: readonly number[];
  /** @internal For each length of run, the matches and then the totals. */
  protected runs: Tensor;
  /** @internal */
  protected targetLength = this.addState('targetLength', counters([]), 'sum');

  constructor(...args: Arguments<BLEUScoreOptions, ['nGram', 'smooth', 'weights']>) {
    const call = new.target.name;
    const defaults = { nGram: 4, smooth: false, weights: null, syncOnCompute: true };
    const { nGram, smooth, weights, ...options } = bindArguments<BLEUScoreOptions>(call, args, defaults);
    super(options);
    this.nGram = checkWhole(call, 'nGram', nGram, 1, MAX_N_GRAM);
    this.smooth = smooth;
    if (weights !== null && weights.length !== nGram) {
      throw new RangeError(
        `${call}: weights must be ${nGram} numbers, as nGram says, received ${describe(weights)}.`,
      );
    }
    this.weights =
      weights?.map((weight) => checkRange(call, 'a weight', weight)) ?? Array<number>(nGram).fill(1 / nGram);
    this.runs = this.addState('runs', counters([2, nGram]), 'sum');
  }

  /** Adds translations, and for each of them its references. */
  update(preds: readonly string[], target: readonly Texts[]): void {
    const call = `${this.constructor.name}.update`;
    const given = listOf(call, 'preds', preds).map(wordsOf);
    const wanted = (isArray(target) ? target : [target]).map((each) =>
      listOf(call, 'target', each).map(wordsOf),
    );
    checkPaired(call, given, wanted);
    if (wanted.some(({ length }) => length === 0))
      throw new RangeError(`${call}: a prediction has no reference.`);
    const [matches, totals] = [0, 1].map(() => Array<number>(this.nGram).fill(0));
    let targetLength = 0;
    given.forEach((words, i) => {
      const gap = (reference: string[]): number => Math.abs(reference.length - words.length);
      targetLength += wanted[i].reduce((nearest, each) => (gap(each) < gap(nearest) ? each : nearest)).length;
      for (let n = 0; n < this.nGram; n++) {
        const references = wanted[i].map((each) => runsOf(each, n + 1));
        for (const [run, count] of runsOf(words, n + 1)) {
          matches[n] += Math.min(
            count,
            references.reduce((most, each) => Math.max(most, each.get(run) ?? 0), 0),
          );
          totals[n] += count;
        }
      }
    });
    this.runs.add_(this.runs.newTensor([matches, totals]));
    this.targetLength.add_(targetLength);
  }

  compute(): Tensor {
    const [matches, totals] = this.runs.tolist<number[][]>();
    if (matches.includes(0)) return tensor(0);
    const logPrecision = this.weights.reduce((sum, weight, n) => {
      const extra = Number(this.smooth && n > 0);
      return sum + weight * Math.log((matches[n] + extra) / (totals[n] + extra));
    }, 0);
    return tensor(Math.exp(logPrecision + Math.min(0, 1 - this.targetLength.item() / totals[0])));
  }
}
