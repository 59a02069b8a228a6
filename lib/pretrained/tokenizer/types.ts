// The options and results of a Tokenizer's methods.
import type { Tensor } from '../../tensor';

/** An end of a sequence. */
export type Side = 'left' | 'right';

/** Which text of a pair loses tokens. */
export type TruncationStrategy = 'longest_first' | 'only_first' | 'only_second';

/** A text, or with `isSplitIntoWords` its words. */
export type TextInput = string | readonly string[];

/** Options of {@link Tokenizer.encode}. */
export interface EncodeOptions {
  /** A second text, such as the passage that goes with a question. */
  textPair?: TextInput | null;
  /** Whether to add the model's own tokens, such as `[CLS]` and `[SEP]`. Default `true`. */
  addSpecialTokens?: boolean;
  /** Whether to cut the texts, but not the model's own tokens, to `maxLength`. By default, if that is given. */
  truncation?: boolean | TruncationStrategy | 'do_not_truncate' | null;
  /** The most ids. Default: the tokenizer's `modelMaxLength`. */
  maxLength?: number | null;
  /** Whether each text is an array of words, which `wordIds` then counts. Default `false`. */
  isSplitIntoWords?: boolean;
}

/** Options of {@link Tokenizer.encodePlus}. */
export interface EncodePlusOptions extends EncodeOptions {
  /** Default: whether `modelInputNames` has `'token_type_ids'`. */
  returnTokenTypeIds?: boolean | null;
  /** Default: whether `modelInputNames` has `'attention_mask'`. */
  returnAttentionMask?: boolean | null;
  /** Adds `specialTokensMask`. */
  returnSpecialTokensMask?: boolean;
  /** Adds `offsetMapping`. */
  returnOffsetsMapping?: boolean;
}

/** Options of {@link Tokenizer.pad}. */
export interface PadOptions {
  /** Pads to the longest sequence (`true` or `'longest'`), or to `maxLength`. In `batch`, it is off by default. */
  padding?: boolean | 'longest' | 'max_length' | 'do_not_pad';
  /** The length for `padding: 'max_length'`. Default: the tokenizer's `modelMaxLength`. */
  maxLength?: number | null;
  /** Rounds the padded length up, which gives a GPU or `compile` fewer shapes to meet. */
  padToMultipleOf?: number | null;
  /** Default: the tokenizer's. */
  paddingSide?: Side | null;
}

/** Options of {@link Tokenizer.batch}. */
export interface BatchOptions extends Omit<EncodePlusOptions, 'textPair'>, Omit<PadOptions, 'maxLength'> {
  /** A second text for each of the first. */
  textPair?: string | readonly TextInput[] | null;
  /** Gives what truncation cuts off as further rows, and adds `overflowToSampleMapping`. */
  returnOverflowingTokens?: boolean;
  /** The tokens that each of those rows repeats from the one before. Default 0. */
  stride?: number;
}

/** Options of {@link Tokenizer.decode}. */
export interface DecodeOptions {
  /** Leaves out padding and the model's own tokens. Default `false`. */
  skipSpecialTokens?: boolean;
  /** Removes the spaces before punctuation and in contractions. Default: as the tokenizer's files say. */
  cleanUpTokenizationSpaces?: boolean | null;
}

/** The ids of one sample, and what goes with each. */
export interface TokenFields {
  inputIds: number[];
  attentionMask?: number[];
  tokenTypeIds?: number[];
  /** 1 for the tokens that the tokenizer added. */
  specialTokensMask?: number[];
  /** The range of each token in its text, as `slice` takes it. It is `[0, 0]` for an added one. */
  offsetMapping?: [start: number, end: number][];
}

/** One sample as plain arrays. The methods are not enumerable, so a spread gives the arrays alone. */
export interface Encoding extends TokenFields {
  /** For each token the number of its word, or `null` if the tokenizer added it. */
  wordIds(): (number | null)[];
  /** For each token 0 or 1, for its text in a pair, or `null` if the tokenizer added it. */
  sequenceIds(): (number | null)[];
}

/** A batch as int64 tensors of `[batch, length]`. */
export interface TokenTensors {
  inputIds: Tensor;
  /** 0 for padding. It is left out only on request. */
  attentionMask: Tensor;
  tokenTypeIds?: Tensor;
  specialTokensMask?: Tensor;
  /** `[batch, length, 2]`. */
  offsetMapping?: Tensor;
}

/** What {@link Tokenizer.batch} gives. The methods are not enumerable, so a spread gives the tensors alone. */
export interface BatchEncoding extends TokenTensors {
  /** For each row, the index of the text that it is a window of. */
  overflowToSampleMapping?: Tensor;
  /** For each token of a row the number of its word, or `null` if the tokenizer added it. */
  wordIds(batchIndex?: number): (number | null)[];
  /** For each token of a row 0 or 1, for its text in a pair, or `null` if the tokenizer added it. */
  sequenceIds(batchIndex?: number): (number | null)[];
}

/** A turn of a conversation. The template reads any other field, such as `tool_calls`, by its own name. */
export interface ChatMessage {
  role: string;
  content?: unknown;
}

/** Options of {@link Tokenizer.applyChatTemplate}. Any other sets a variable of the template, as `enableThinking` does. */
export interface ChatTemplateOptions {
  /** Ends with the opening of the assistant's turn. Default `false`. */
  addGenerationPrompt?: boolean;
  /** Leaves the last message open, for the model to go on with. Default `false`. */
  continueFinalMessage?: boolean;
  /** The functions that the model may call, as JSON schemas. */
  tools?: readonly object[] | null;
  /** Passages for the model to draw on. */
  documents?: readonly object[] | null;
  /** A template, or the name of one of the model's, in place of its default. */
  chatTemplate?: string | null;
  /** Gives a batch of one row, ready for `generate`, in place of the text. Default `false`. */
  tokenize?: boolean;
  [variable: string]: unknown;
}

/** The special tokens of a tokenizer, by their roles. */
export interface SpecialTokens {
  bosToken?: string | null;
  eosToken?: string | null;
  unkToken?: string | null;
  sepToken?: string | null;
  padToken?: string | null;
  clsToken?: string | null;
  maskToken?: string | null;
}
