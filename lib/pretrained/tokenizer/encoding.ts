// Lays out the tokens of one text or two as a model takes them.
import { checkChoice } from '../../common/arguments';
import { checkWhole } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import { warnOnce } from '../../common/warn';
import { tensor } from '../../tensor';
import { paddingFor, padRow, stackFields, type PaddingSource } from './padding';
import type { Pipeline, Token } from './pipeline';
import type { Slot } from './template';
import { truncate, type Truncation } from './truncation';
import type { BatchEncoding, BatchOptions, EncodePlusOptions, Encoding, Side, TokenFields } from './types';

/** What encoding needs of a tokenizer, beside its pipeline. */
export interface EncodingSource extends PaddingSource {
  readonly truncationSide: Side;
  readonly modelInputNames: readonly string[];
}

type Options = Required<Omit<EncodePlusOptions, 'textPair'>> &
  Pick<BatchOptions, 'stride' | 'returnOverflowingTokens'>;

/** A token in its row. One of the model's own has no word and no sequence. */
interface Placed extends Omit<Token, 'word'> {
  word: number | null;
  sequence: number | null;
  typeId: number;
}

/** One row of a batch, before padding. */
interface Row {
  fields: TokenFields;
  wordIds: (number | null)[];
  sequenceIds: (number | null)[];
}

const STRATEGIES = ['longest_first', 'only_first', 'only_second', 'do_not_truncate'] as const;

/** `fields` with `methods` that no spread, copy or walk over it sees. */
function withMethods<Fields extends object, Methods extends object>(
  fields: Fields,
  methods: Methods,
): Fields & Methods {
  for (const [name, value] of Object.entries<unknown>(methods as Record<string, unknown>)) {
    Object.defineProperty(fields, name, { value });
  }
  return fields as Fields & Methods;
}

/** Encodes texts for one call, which `call` names in errors. */
export class Encoder {
  constructor(
    private readonly call: string,
    private readonly pipeline: Pipeline,
    private readonly source: EncodingSource,
    private readonly options: Options,
  ) {}

  /** One text or pair, as arrays. */
  sample(text: unknown, pair: unknown): Encoding {
    const [{ fields, wordIds, sequenceIds }] = this.#rows(pair === null ? [text] : [text, pair]);
    return withMethods(fields, { wordIds: () => [...wordIds], sequenceIds: () => [...sequenceIds] });
  }

  /** Texts or pairs, as tensors. One text stands for a batch of one. */
  batch(given: unknown, options: Required<BatchOptions>): BatchEncoding {
    const { call, source } = this;
    const texts = this.#listOf('texts', given);
    const pairs = options.textPair === null ? null : this.#listOf('textPair', options.textPair);
    if (pairs && pairs.length !== texts.length) {
      throw new RangeError(`${call}: there are ${texts.length} texts, and ${pairs.length} in textPair.`);
    }
    const windows = Array.from(texts, (text, i) => this.#rows(pairs ? [text, pairs[i]] : [text]));
    const rows = windows.flat();
    const samples = rows.map(({ fields }) => fields);
    const ids = samples.map(({ inputIds }) => inputIds);
    const padding = paddingFor(call, source, ids, options);
    const origins = windows.flatMap((each, i) => each.map(() => i));
    const padded =
      (name: 'wordIds' | 'sequenceIds') =>
      (batchIndex = 0) =>
        padRow(rows[checkWhole(name, 'batchIndex', batchIndex, 0, rows.length - 1)][name], null, padding);
    return withMethods(
      {
        ...stackFields(call, source, samples, padding),
        ...(options.returnOverflowingTokens && {
          overflowToSampleMapping: tensor(origins, { dtype: 'int64' }),
        }),
      },
      { wordIds: padded('wordIds'), sequenceIds: padded('sequenceIds') },
    );
  }

  #listOf(name: string, texts: unknown): readonly unknown[] {
    const isOne = typeof (this.options.isSplitIntoWords && isArray(texts) ? texts[0] : texts) === 'string';
    if (isOne) return [texts];
    if (isArray(texts) && texts.length > 0) return texts;
    throw new TypeError(
      `${this.call}: ${name} must be a string or an array of at least one, received ${describe(texts)}.`,
    );
  }

  #rows(texts: unknown[]): Row[] {
    const slots = this.pipeline.slots(texts.length > 1, this.options.addSpecialTokens);
    const tokens = texts.map((text) => this.#tokenize(text));
    const truncation = this.#truncation(slots.filter((slot) => 'id' in slot).length);
    const windows = truncation ? truncate(this.call, tokens, truncation) : [tokens];
    return windows.map((window) => this.#layOut(slots, window));
  }

  #tokenize(text: unknown): Token[] {
    const { call, pipeline } = this;
    if (!this.options.isSplitIntoWords) {
      if (typeof text === 'string') return pipeline.tokenize(text);
      const advice = isArray(text) ? ' Pass isSplitIntoWords for words, or textPair for a second text.' : '';
      throw new TypeError(`${call}: expected a string, received ${describe(text)}.${advice}`);
    }
    if (!isArray(text) || !text.every((word) => typeof word === 'string')) {
      throw new TypeError(
        `${call}: with isSplitIntoWords, expected an array of words, received ${describe(text)}.`,
      );
    }
    if (pipeline.joinsWords) {
      warnOnce(`${call}: this tokenizer runs split words together. Load it with addPrefixSpace: true.`);
    }
    return text.flatMap((each, word) => pipeline.tokenize(each).map((token) => ({ ...token, word })));
  }

  /** How to cut texts that get `added` tokens of the model's own, if they are cut at all. */
  #truncation(added: number): Truncation | undefined {
    const { call, source } = this;
    const { maxLength, stride = 0, returnOverflowingTokens = false } = this.options;
    const wanted = this.options.truncation ?? maxLength !== null;
    const named = wanted === true ? 'longest_first' : wanted === false ? 'do_not_truncate' : wanted;
    const strategy = checkChoice(call, 'truncation', named, STRATEGIES);
    if (checkWhole(call, 'stride', stride) > 0 && !returnOverflowingTokens) {
      throw new TypeError(`${call}: stride goes with returnOverflowingTokens: true.`);
    }
    if (strategy === 'do_not_truncate') return undefined;
    const length = maxLength ?? source.modelMaxLength;
    if (length === Infinity) {
      if (maxLength === null)
        warnOnce(`${call}: the tokenizer has no modelMaxLength to truncate to. Pass maxLength.`);
      return undefined;
    }
    return {
      strategy,
      room: checkWhole(call, 'maxLength', length, added) - added,
      side: checkChoice(call, 'truncationSide', source.truncationSide, ['left', 'right']),
      stride: returnOverflowingTokens ? stride : null,
    };
  }

  #layOut(slots: readonly Slot[], texts: Token[][]): Row {
    const { options, source } = this;
    const placed: Placed[] = [];
    for (const { typeId, ...slot } of slots) {
      if ('id' in slot) {
        placed.push({ id: slot.id, start: 0, end: 0, word: null, sequence: null, typeId });
        continue;
      }
      const { sequence } = slot;
      for (const { id, start, end, word } of texts[sequence])
        placed.push({ id, start, end, word, sequence, typeId });
    }
    const wants = (option: boolean | null, name: string): boolean =>
      option ?? source.modelInputNames.includes(name);
    const fields: TokenFields = { inputIds: placed.map(({ id }) => id) };
    if (wants(options.returnAttentionMask, 'attention_mask')) fields.attentionMask = placed.map(() => 1);
    if (wants(options.returnTokenTypeIds, 'token_type_ids'))
      fields.tokenTypeIds = placed.map(({ typeId }) => typeId);
    if (options.returnSpecialTokensMask)
      fields.specialTokensMask = placed.map(({ word }) => Number(word === null));
    if (options.returnOffsetsMapping) fields.offsetMapping = placed.map(({ start, end }) => [start, end]);
    return {
      fields,
      wordIds: placed.map(({ word }) => word),
      sequenceIds: placed.map(({ sequence }) => sequence),
    };
  }
}
