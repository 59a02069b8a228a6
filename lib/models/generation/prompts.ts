// The prompts of `generate`, read onto the host.
import { checkOptions } from '../../common/arguments';
import { checkWhole } from '../../common/ranges';
import { describe, isArray, isPlainObject } from '../../common/values';
import { Tensor } from '../../tensor';
import type { Settings } from './options';

/** One row of numbers, or several of one length. */
export type Rows = Tensor | readonly number[] | readonly (readonly number[])[];

/** Token ids, alone or as a tokenizer's batch. A batch may be padded on either side. */
export type GenerateInputs = Rows | { inputIds: Rows; attentionMask?: Rows; tokenTypeIds?: Rows };

/** Rows of one length. */
export interface Prompts {
  ids: number[][];
  /** 1 for a token and 0 for padding, or `null` if there is no padding. */
  mask: number[][] | null;
  /** The segment of each token, if they were given. */
  types: number[][] | null;
}

function readRows(call: string, name: string, given: unknown, max: number): number[][] {
  const data = given instanceof Tensor ? given.tolist() : given;
  const rows = isArray(data) && !isArray(data[0]) ? [data] : data;
  const length = isArray(rows) && isArray(rows[0]) ? rows[0].length : 0;
  if (!isArray(rows) || length === 0 || !rows.every((row) => isArray(row) && row.length === length)) {
    const advice = typeof given === 'string' ? ' Tokenize the text first.' : '';
    throw new TypeError(
      `${call}: ${name} must be rows of one length with at least one token, received ${describe(given)}.${advice}`,
    );
  }
  const check = (value: unknown): number =>
    checkWhole(call, `each of ${name}`, typeof value === 'boolean' ? Number(value) : value, 0, max);
  return (rows as unknown[][]).map((row) => Array.from(row, check));
}

/** Reads and checks `inputs`. Without a mask, the padding token counts as padding unless it is also a stop token. */
export function readPrompts(call: string, inputs: unknown, vocabulary: number, settings: Settings): Prompts {
  const named = isPlainObject(inputs) ? inputs : { inputIds: inputs };
  checkOptions(call, named, ['inputIds', 'attentionMask', 'tokenTypeIds']);
  const ids = readRows(call, 'inputIds', named.inputIds, vocabulary - 1);
  const { padTokenId, eosTokenId } = settings;
  const isPadding = (id: number): boolean => id === padTokenId && !eosTokenId.includes(id);
  const beside = (name: string, max: number): number[][] | null => {
    const rows = named[name] ? readRows(call, name, named[name], max) : null;
    if (!rows || (rows.length === ids.length && rows[0].length === ids[0].length)) return rows;
    throw new RangeError(
      `${call}: ${name} must have the shape of inputIds, [${ids.length}, ${ids[0].length}].`,
    );
  };
  const mask = beside('attentionMask', 1) ?? ids.map((row) => row.map((id) => (isPadding(id) ? 0 : 1)));
  const blank = mask.findIndex((row) => !row.includes(1));
  if (blank >= 0) throw new RangeError(`${call}: row ${blank} of inputIds is all padding.`);
  const types = beside('tokenTypeIds', vocabulary - 1);
  return { ids, mask: mask.some((row) => row.includes(0)) ? mask : null, types };
}

/** `copies` of each of `rows`, side by side. */
export function repeatRows(rows: readonly number[][], copies: number): number[][] {
  return rows.flatMap((row) => Array.from({ length: copies }, () => [...row]));
}
