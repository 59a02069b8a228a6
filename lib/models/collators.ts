// Collators: they join a dataset's samples of text into a model's inputs, padded to the batch's own length.
import { bindArguments, type Arguments } from '../common/arguments';
import { checkRange } from '../common/ranges';
import { describe, isArray } from '../common/values';
import { collate } from '../data/collate';
import {
  columnOf,
  listOf,
  pad,
  PAD_DEFAULTS,
  paddingFor,
  stackRows,
  TOKEN_FIELDS,
} from '../pretrained/tokenizer/padding';
import { Tokenizer } from '../pretrained/tokenizer/tokenizer';
import type { PadOptions, TokenFields, TokenTensors } from '../pretrained/tokenizer/types';
import { defineTravel } from '../serialization';
import { rand, randint, scope, tensor, type DType, type Tensor } from '../tensor';
import { IGNORED_LABEL } from './losses';

/** A batch with a target for the loss. */
export interface LabelledBatch extends TokenTensors {
  labels: Tensor;
}

/** A sample with a label for each token, or with the ids of a target text. */
export interface SequenceSample extends TokenFields {
  labels: readonly number[];
}

/* eslint-disable @typescript-eslint/no-unsafe-declaration-merging -- The constructor does return a function. */
export interface DataCollator<Sample, Batch> {
  (samples: readonly Sample[]): Batch;
}

/** The base of the collators. An instance is a function of the samples, for `collateFn`, and can travel. */
export abstract class DataCollator<Sample, Batch> {
  static {
    Object.setPrototypeOf(this.prototype, Function.prototype);
    defineTravel(this, { blank: (cls) => DataCollator.callable(cls.prototype as object) });
  }

  /** The tokenizer whose padding token and side are used. */
  declare readonly tokenizer: Tokenizer;

  constructor(tokenizer: Tokenizer) {
    if (!(tokenizer instanceof Tokenizer)) {
      throw new TypeError(`${new.target.name}: expected a Tokenizer, received ${describe(tokenizer)}.`);
    }
    return Object.assign(DataCollator.callable<Sample, Batch>(new.target.prototype), { tokenizer });
  }

  private static callable<Sample, Batch>(prototype: object): DataCollator<Sample, Batch> {
    const collator = ((samples) => collator.collate(samples)) as DataCollator<Sample, Batch>;
    return Object.setPrototypeOf(collator, prototype) as typeof collator;
  }

  /** What a call does. */
  abstract collate(samples: readonly Sample[]): Batch;
}
/* eslint-enable @typescript-eslint/no-unsafe-declaration-merging */

/** The fields of `samples` that are neither tokens nor `handled`, as a loader would collate them. */
export function otherFields(call: string, samples: readonly object[], handled: readonly string[]): object {
  const isOther = ([name]: [string, unknown]): boolean =>
    !handled.includes(name) && !(TOKEN_FIELDS as readonly string[]).includes(name);
  const others = samples.map((sample) => Object.fromEntries(Object.entries(sample).filter(isOther)));
  return collate(others, {}, { call }) as object;
}

/** Options of {@link DataCollatorWithPadding}. */
export interface DataCollatorWithPaddingOptions extends PadOptions {
  /** By default int64 for a batch of whole numbers, and otherwise float32, as regression and several labels need. */
  labelDtype?: DType | null;
}

/** Pads samples from `tokenizer.encodePlus`, and stacks their `label` or `labels` as `labels`. For classifying texts. */
export class DataCollatorWithPadding extends DataCollator<
  TokenFields & { label?: unknown; labels?: unknown },
  TokenTensors & { labels?: Tensor }
> {
  private readonly padding: Required<PadOptions>;
  private readonly labelDtype: DType | null;

  constructor(
    tokenizer: Tokenizer,
    ...args: Arguments<DataCollatorWithPaddingOptions, ['padding', 'maxLength', 'padToMultipleOf']>
  ) {
    super(tokenizer);
    const { labelDtype, ...padding } = bindArguments<DataCollatorWithPaddingOptions>(new.target.name, args, {
      ...PAD_DEFAULTS,
      labelDtype: null,
    });
    this.padding = padding;
    this.labelDtype = labelDtype;
  }

  collate(
    samples: readonly (TokenFields & { label?: unknown; labels?: unknown })[],
  ): TokenTensors & { labels?: Tensor } {
    const call = this.constructor.name;
    const { tensors } = pad(call, this.tokenizer, samples, this.padding);
    const batch = { ...tensors, ...otherFields(call, samples, ['label', 'labels']) };
    const labels = samples.map(({ label, labels }) => labels ?? label);
    if (labels.every((label) => label === undefined)) return batch;
    const text = labels.find((label) => typeof label === 'string');
    if (text !== undefined) {
      throw new TypeError(`${call}: the label ${describe(text)} is text. Give the index of its class.`);
    }
    const isPlain = labels.every((label) => typeof label === 'number' || isArray(label));
    const dtypes =
      this.labelDtype ?? (isPlain ? (labels.every(Number.isInteger) ? 'int64' : 'float32') : null);
    const named = labels.map((labels) => ({ labels }));
    return { ...batch, ...(collate(named, { dtypes }, { call }) as { labels: Tensor }) };
  }
}

/** Options of the collators whose labels are sequences. */
export interface SequenceCollatorOptions extends PadOptions {
  /** What labels are padded with. Default -100, which the loss leaves out. */
  labelPadTokenId?: number;
}

/** The base of the collators whose labels are sequences. */
abstract class SequenceCollator extends DataCollator<SequenceSample, LabelledBatch> {
  protected readonly padding: Required<PadOptions>;
  protected readonly labelPadTokenId: number;

  constructor(
    tokenizer: Tokenizer,
    ...args: Arguments<SequenceCollatorOptions, ['padding', 'maxLength', 'padToMultipleOf']>
  ) {
    super(tokenizer);
    const { labelPadTokenId, ...padding } = bindArguments<SequenceCollatorOptions>(new.target.name, args, {
      ...PAD_DEFAULTS,
      labelPadTokenId: IGNORED_LABEL,
    });
    this.padding = padding;
    this.labelPadTokenId = labelPadTokenId;
  }
}

/** Pads samples that have one of `labels` for each token. For named entities and other tags. */
export class DataCollatorForTokenClassification extends SequenceCollator {
  collate(samples: readonly SequenceSample[]): LabelledBatch {
    const call = this.constructor.name;
    const { tensors, padding } = pad(call, this.tokenizer, samples, this.padding);
    const labels = columnOf(call, samples, 'labels', columnOf(call, samples, 'inputIds'));
    return {
      ...tensors,
      ...otherFields(call, samples, ['labels']),
      labels: stackRows(labels, this.labelPadTokenId, padding),
    };
  }
}

/** Pads samples whose `labels` are the ids of a target text, to a length of their own. For T5 and its kind. */
export class DataCollatorForSeq2Seq extends SequenceCollator {
  collate(samples: readonly SequenceSample[]): LabelledBatch {
    const call = this.constructor.name;
    const { tensors } = pad(call, this.tokenizer, samples, this.padding);
    const labels = columnOf(call, samples, 'labels');
    const padding = paddingFor(call, this.tokenizer, labels, this.padding);
    return {
      ...tensors,
      ...otherFields(call, samples, ['labels']),
      labels: stackRows(labels, this.labelPadTokenId, padding),
    };
  }
}

/** Options of {@link DataCollatorForLanguageModeling}. */
export interface DataCollatorForLanguageModelingOptions {
  /** Whether to hide tokens for a masked model to guess. Pass `false` for a causal model. Default `true`. */
  mlm?: boolean;
  /** The share of tokens to guess. Default 0.15. */
  mlmProbability?: number;
  /** Rounds the padded length up. */
  padToMultipleOf?: number | null;
}

/** Of the tokens to guess, the shares that become the mask token, and that or a random token (Devlin et al., 2019). */
const [MASKED, REPLACED] = [0.8, 0.9];

/**
 * Pads samples, or bare arrays of ids, and makes them their own labels. Padding is told by the attention mask, so a
 * model whose padding token is its end token still learns to end a text.
 */
export class DataCollatorForLanguageModeling extends DataCollator<
  TokenFields | readonly number[] | Tensor,
  LabelledBatch
> {
  private readonly options: Required<DataCollatorForLanguageModelingOptions>;

  constructor(tokenizer: Tokenizer, ...args: Arguments<DataCollatorForLanguageModelingOptions, ['mlm']>) {
    super(tokenizer);
    const call = new.target.name;
    this.options = bindArguments<DataCollatorForLanguageModelingOptions>(call, args, {
      mlm: true,
      mlmProbability: 0.15,
      padToMultipleOf: null,
    });
    checkRange(call, 'mlmProbability', this.options.mlmProbability, 0, 1);
    if (this.options.mlm && tokenizer.maskTokenId === null) {
      throw new TypeError(`${call}: the tokenizer has no mask token. For a causal model, pass mlm: false.`);
    }
  }

  collate(given: readonly (TokenFields | readonly number[] | Tensor)[]): LabelledBatch {
    const call = this.constructor.name;
    const { tokenizer } = this;
    const { mlm, mlmProbability, padToMultipleOf } = this.options;
    const samples = given.map((sample) => (listOf(sample) ? { inputIds: sample } : sample) as TokenFields);
    const others = otherFields(call, samples, []);
    return scope(() => {
      const { specialTokensMask, ...tensors } = pad(call, tokenizer, samples, {
        ...PAD_DEFAULTS,
        padToMultipleOf,
      }).tensors;
      const { inputIds, attentionMask } = tensors;
      if (!mlm)
        return { ...tensors, ...others, labels: inputIds.maskedFill(attentionMask.eq(0), IGNORED_LABEL) };

      const special = tensor(tokenizer.allSpecialIds, { dtype: 'int64' });
      const isSpecial = specialTokensMask?.bool() ?? inputIds.unsqueeze(2).eq(special).any(2);
      const isMasked = rand(inputIds.shape)
        .lt(mlmProbability)
        .logicalAnd(attentionMask)
        .maskedFill(isSpecial, false);
      const draw = rand(inputIds.shape).maskedFill(isMasked.logicalNot(), 1);
      const replaced = randint(tokenizer.length, inputIds.shape).where(draw.lt(REPLACED), inputIds);
      return {
        ...tensors,
        ...others,
        inputIds: replaced.maskedFill(draw.lt(MASKED), tokenizer.maskTokenId!),
        labels: inputIds.maskedFill(isMasked.logicalNot(), IGNORED_LABEL),
      };
    });
  }
}
