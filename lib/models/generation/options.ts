// The settings of `generate`: the caller's, or else those of `generation_config.json`, or else the defaults.
import { checkFlag, checkFunction, checkOptions, checkSignal } from '../../common/arguments';
import { snakeCase } from '../../common/names';
import { checkRange, checkWhole } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import { warnOnce } from '../../common/warn';
import type { Generator, Tensor } from '../../tensor';
import { refuseUnsupported } from '../config';
import type { Detokenizer, Streamer } from './text';

/** Changes the scores `[rows, vocabulary]` of the next token, given the tokens of each row so far. */
export type LogitsProcessor = (ids: readonly (readonly number[])[], scores: Tensor) => Tensor;

/** The options that `generation_config.json` can also give, there in snake_case. */
export interface GenerationSettings {
  /** The most tokens to write. Default 20. */
  maxNewTokens?: number | null;
  /** The most tokens in a row, the prompt's included. `maxNewTokens` comes before it. */
  maxLength?: number | null;
  /** No row ends before it has this many new tokens. */
  minNewTokens?: number | null;
  /** The same, with the prompt's tokens included. */
  minLength?: number;
  /** Draws each token, in place of taking the likeliest. */
  doSample?: boolean;
  /** Divides the logits before a draw. Default 1. */
  temperature?: number;
  /** Draws among this many of the likeliest tokens, or with 0 among all. Default 50. */
  topK?: number;
  /** Draws among the fewest of the likeliest tokens that have this probability together. Default 1. */
  topP?: number;
  /** Draws among the tokens that are at least this share as likely as the likeliest. Default 0. */
  minP?: number;
  /** Above 1, makes the tokens that a row already has less likely. */
  repetitionPenalty?: number;
  /** No run of this many tokens comes twice. */
  noRepeatNgramSize?: number;
  /** Runs of tokens that are never written. */
  badWordsIds?: readonly (readonly number[])[];
  /** Tokens that are never written. */
  suppressTokens?: readonly number[];
  /** Tokens that are not written first. */
  beginSuppressTokens?: readonly number[];
  /** The token that follows a decoder's start token. */
  forcedBosTokenId?: number | null;
  /** The last token of a row that reaches the limit of its length. */
  forcedEosTokenId?: number | readonly number[] | null;
  /** Above 1, the width of a beam search. */
  numBeams?: number;
  /** A finished beam's log-probability is divided by its length to this power. Default 1. */
  lengthPenalty?: number;
  /** Ends a search once `numBeams` beams have finished (`true`), when a better one is unlikely, or is impossible (`'never'`). */
  earlyStopping?: boolean | 'never';
  /** How many rows to give for each prompt, by sampling or from the best beams. */
  numReturnSequences?: number;
  /** The stop tokens: a row ends with any of them. */
  eosTokenId?: number | readonly number[] | null;
  /** A row also ends with the token that completes one of these. They need `tokenizer`. */
  stopStrings?: string | readonly string[];
  /** Fills the rows that have ended. By default, the first stop token. */
  padTokenId?: number | null;
  /** The first token of the rows of a sequence-to-sequence model. */
  decoderStartTokenId?: number | null;
}

/** Options of `stream`. */
export interface StreamOptions extends GenerationSettings {
  /** Ends the work before the next token, with the signal's reason as the error. */
  signal?: AbortSignal;
  /** What sampling draws from. By default, the default generator. */
  generator?: Generator;
  /** Turns tokens into text, for `stopStrings`. */
  tokenizer?: Detokenizer;
  /** Run in order, after the penalties and before the temperature. */
  logitsProcessor?: readonly LogitsProcessor[];
}

/** Options of `generate`. */
export interface GenerateOptions extends StreamOptions {
  /** Is given the prompts, and then each step's tokens. */
  streamer?: Streamer;
}

/** The options, checked and complete. */
export type Settings = Omit<Required<GenerationSettings>, 'eosTokenId' | 'forcedEosTokenId' | 'stopStrings'> &
  Omit<GenerateOptions, keyof GenerationSettings> & {
    eosTokenId: number[];
    forcedEosTokenId: number[];
    stopStrings: string[];
  };

const DEFAULTS: Required<GenerationSettings> = {
  maxNewTokens: null,
  maxLength: null,
  minNewTokens: null,
  minLength: 0,
  doSample: false,
  temperature: 1,
  topK: 50,
  topP: 1,
  minP: 0,
  repetitionPenalty: 1,
  noRepeatNgramSize: 0,
  badWordsIds: [],
  suppressTokens: [],
  beginSuppressTokens: [],
  forcedBosTokenId: null,
  forcedEosTokenId: null,
  numBeams: 1,
  lengthPenalty: 1,
  earlyStopping: false,
  numReturnSequences: 1,
  eosTokenId: null,
  stopStrings: [],
  padTokenId: null,
  decoderStartTokenId: null,
};

const NAMES = Object.keys(DEFAULTS) as (keyof GenerationSettings)[];
const STREAM_OPTIONS = [...NAMES, 'signal', 'generator', 'tokenizer', 'logitsProcessor'];
const MAX_ROWS_A_PROMPT = 4096;

/** Settings of `transformers` that change the tokens and are not implemented, with the values that turn them off. */
const UNSUPPORTED = {
  typical_p: 1,
  top_h: null,
  epsilon_cutoff: 0,
  eta_cutoff: 0,
  num_beam_groups: 1,
  penalty_alpha: 0,
  encoder_repetition_penalty: 1,
  encoder_no_repeat_ngram_size: 0,
  exponential_decay_length_penalty: null,
  sequence_bias: null,
  guidance_scale: 1,
  renormalize_logits: false,
  token_healing: false,
  watermarking_config: null,
  dola_layers: null,
  force_words_ids: null,
  max_time: null,
};

/** The settings of generation in a `config.json`, which count where there is no `generation_config.json`. */
export function generationConfigOf(config: Readonly<Record<string, unknown>>): Record<string, unknown> {
  const keys = [...NAMES.map(snakeCase), 'bos_token_id', ...Object.keys(UNSUPPORTED)];
  return Object.fromEntries(keys.filter((key) => config[key] != null).map((key) => [key, config[key]]));
}

function checkList<T>(call: string, name: string, value: unknown, check: (item: unknown) => T): T[] {
  if (isArray(value)) return Array.from(value, check);
  throw new TypeError(`${call}: ${name} must be an array, received ${describe(value)}.`);
}

/** What an error calls a setting. */
type Label = (name: keyof GenerationSettings) => string;

function checkNumbers(call: string, settings: Required<GenerationSettings>, label: Label): void {
  for (const name of ['minLength', 'topK', 'noRepeatNgramSize'] as const)
    checkWhole(call, label(name), settings[name]);
  for (const name of ['minNewTokens', 'forcedBosTokenId', 'padTokenId', 'decoderStartTokenId'] as const)
    checkWhole(call, label(name), settings[name] ?? 0);
  for (const name of ['maxNewTokens', 'maxLength'] as const)
    checkWhole(call, label(name), settings[name] ?? 1, 1);
  for (const name of ['topP', 'minP'] as const) checkRange(call, label(name), settings[name], 0, 1);
  checkRange(call, label('lengthPenalty'), settings.lengthPenalty, -100, 100);
  checkWhole(call, label('numBeams'), settings.numBeams, 1, MAX_ROWS_A_PROMPT);
  checkWhole(call, label('numReturnSequences'), settings.numReturnSequences, 1, MAX_ROWS_A_PROMPT);
  if (checkRange(call, label('repetitionPenalty'), settings.repetitionPenalty) === 0)
    throw new RangeError(`${call}: repetitionPenalty must be above 0. With 1 there is no penalty.`);
  if (checkRange(call, label('temperature'), settings.temperature) === 0 && settings.doSample)
    throw new RangeError(
      `${call}: temperature must be above 0. For the likeliest token, pass doSample: false.`,
    );
}

function checkSearch(call: string, settings: Required<GenerationSettings>, given: StreamOptions): void {
  const { doSample, earlyStopping, numBeams, numReturnSequences } = settings;
  checkFlag(call, 'doSample', doSample);
  if (typeof earlyStopping !== 'boolean' && earlyStopping !== 'never')
    throw new TypeError(
      `${call}: earlyStopping must be true, false or 'never', received ${describe(earlyStopping)}.`,
    );
  if (numReturnSequences > numBeams && (numBeams > 1 || !doSample)) {
    throw new RangeError(
      `${call}: numReturnSequences is ${numReturnSequences}, which needs as many beams, or doSample with one beam.`,
    );
  }
  const isSet = (name: keyof GenerationSettings): boolean =>
    Boolean(given[name]) && given[name] !== DEFAULTS[name];
  const forSampling = doSample ? undefined : (['temperature', 'topK', 'topP', 'minP'] as const).find(isSet);
  if (forSampling) warnOnce(`${call}: ${forSampling} has no effect without doSample: true.`);
  const forBeams = numBeams > 1 ? undefined : (['lengthPenalty', 'earlyStopping'] as const).find(isSet);
  if (forBeams) warnOnce(`${call}: ${forBeams} has no effect unless numBeams is above 1.`);
}

/** Joins the options `given` with the model's `generation_config.json`. `null` selects the default over the file. */
export function resolveSettings(
  call: string,
  file: Readonly<Record<string, unknown>>,
  given: GenerateOptions,
  takesStreamer: boolean,
): Settings {
  checkOptions(call, given, takesStreamer ? [...STREAM_OPTIONS, 'streamer'] : STREAM_OPTIONS);
  refuseUnsupported(call, "the model's generationConfig", file, UNSUPPORTED);
  const chosen = Object.fromEntries(
    NAMES.map((name) => [
      name,
      (given[name] === undefined ? file[snakeCase(name)] : given[name]) ?? DEFAULTS[name],
    ]),
  ) as Required<GenerationSettings>;
  // A length that the caller gives wins over the file's, in whichever form.
  if (given.maxLength != null) chosen.maxNewTokens = given.maxNewTokens ?? null;
  if (given.minLength != null) chosen.minNewTokens = given.minNewTokens ?? null;
  // Some files give -1 for a padding token that the model lacks.
  if (given.padTokenId === undefined && chosen.padTokenId === -1) chosen.padTokenId = null;
  const label: Label = (name) =>
    given[name] === undefined ? `${snakeCase(name)} in the model's generationConfig` : name;
  checkNumbers(call, chosen, label);
  checkSearch(call, chosen, given);

  const tokens = (name: keyof GenerationSettings, ids: unknown): number[] =>
    checkList(call, label(name), ids, (id) => checkWhole(call, label(name), id));
  const stopStrings = [chosen.stopStrings].flat();
  if (!stopStrings.every((text) => typeof text === 'string' && text !== ''))
    throw new TypeError(
      `${call}: stopStrings must be texts that are not empty, received ${describe(stopStrings)}.`,
    );
  if (stopStrings.length > 0 && !given.tokenizer)
    throw new TypeError(`${call}: stopStrings need the option tokenizer.`);
  checkList(call, 'logitsProcessor', given.logitsProcessor ?? [], (each) =>
    checkFunction(call, 'logitsProcessor', each),
  );
  checkSignal(call, given.signal);
  return {
    ...given,
    ...chosen,
    stopStrings,
    eosTokenId: tokens('eosTokenId', [chosen.eosTokenId ?? []].flat()),
    forcedEosTokenId: tokens('forcedEosTokenId', [chosen.forcedEosTokenId ?? []].flat()),
    suppressTokens: tokens('suppressTokens', chosen.suppressTokens),
    beginSuppressTokens: tokens('beginSuppressTokens', chosen.beginSuppressTokens),
    badWordsIds: checkList(call, label('badWordsIds'), chosen.badWordsIds, (word) =>
      tokens('badWordsIds', word),
    ),
  };
}
