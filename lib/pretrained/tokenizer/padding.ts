// Pads sequences to one length, and stacks them.
import { checkChoice } from '../../common/arguments';
import { checkWhole } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import { tensor, type Tensor } from '../../tensor';
import type { PadOptions, Side, TokenFields, TokenTensors } from './types';

/** What padding needs of a tokenizer. */
export interface PaddingSource {
  readonly padTokenId: number | null;
  readonly paddingSide: Side;
  readonly modelMaxLength: number;
}

/** The length of a batch's rows, and the end at which each is filled up. */
export interface Padding {
  length: number;
  side: Side;
}

/** The fields that hold something for each token. */
export const TOKEN_FIELDS = [
  'inputIds',
  'attentionMask',
  'tokenTypeIds',
  'specialTokensMask',
  'offsetMapping',
] as const;

/** The defaults of {@link PadOptions} where padding is the point of the call. */
export const PAD_DEFAULTS: Required<PadOptions> = {
  padding: true,
  maxLength: null,
  padToMultipleOf: null,
  paddingSide: null,
};

const STRATEGIES = ['longest', 'max_length', 'do_not_pad'] as const;

/** Far above any model's context. It stops a slip from filling the heap. */
const MAX_PADDED_LENGTH = 2 ** 24;

/** How to pad `rows`, of which there is at least one. Throws unless they then have one length. */
export function paddingFor(
  call: string,
  source: PaddingSource,
  rows: readonly ArrayLike<unknown>[],
  { padding, maxLength, padToMultipleOf, paddingSide }: Required<PadOptions>,
): Padding {
  const named = padding === true ? 'longest' : padding === false ? 'do_not_pad' : padding;
  const strategy = checkChoice(call, 'padding', named, STRATEGIES);
  const side = checkChoice(call, 'paddingSide', paddingSide ?? source.paddingSide, ['left', 'right']);
  const longest = rows.reduce((most, { length }) => Math.max(most, length), 0);
  if (strategy === 'do_not_pad') {
    const short = rows.find(({ length }) => length !== longest);
    if (!short && padToMultipleOf === null) return { length: longest, side };
    const reason = short ? `the rows have ${short.length} and ${longest} tokens` : 'padToMultipleOf is set';
    throw new RangeError(`${call}: ${reason}. Pass padding: true.`);
  }
  const wanted = strategy === 'longest' ? longest : (maxLength ?? source.modelMaxLength);
  checkWhole(call, 'the maxLength to pad to', wanted, 0, MAX_PADDED_LENGTH);
  const multiple = checkWhole(call, 'padToMultipleOf', padToMultipleOf ?? 1, 1, MAX_PADDED_LENGTH);
  const length = Math.ceil(wanted / multiple) * multiple;
  if (longest <= length) return { length, side };
  throw new RangeError(`${call}: a row has ${longest} tokens, over maxLength ${length}. Truncate the texts.`);
}

/** `row`, filled up with `value`. */
export function padRow<T>(row: readonly T[], value: T, { length, side }: Padding): T[] {
  const filling = new Array<T>(length - row.length).fill(value);
  return side === 'right' ? row.concat(filling) : filling.concat(row);
}

/** The rows, filled up with `value`, as one int64 tensor. */
export function stackRows(
  rows: readonly (readonly (number | number[])[])[],
  value: number | number[],
  padding: Padding,
): Tensor {
  return tensor(
    rows.map((row) => padRow(row, value, padding)),
    { dtype: 'int64' },
  );
}

/** The field `name` of each of `samples`, which must be an array, and as long as `like` if that is given. */
export function columnOf<T = number>(
  call: string,
  samples: readonly object[],
  name: string,
  like?: readonly ArrayLike<unknown>[],
): T[][] {
  if (!isArray(samples) || samples.length === 0) {
    throw new TypeError(
      `${call}: expected an array of at least one sample, received ${describe(samples, 1)}.`,
    );
  }
  return samples.map((sample, i) => {
    const row = listOf(Reflect.get(Object(sample) as object, name));
    if (row && (!like || row.length === like[i].length)) return row as T[];
    const wanted = like ? `${name} for each of its ${like[i].length} tokens` : `an array of ${name}`;
    throw new TypeError(`${call}: sample ${i} needs ${wanted}, and is ${describe(sample)}.`);
  });
}

/** The items of an array, a typed array or a tensor. */
export function listOf(value: unknown): unknown[] | undefined {
  if (ArrayBuffer.isView(value)) return Array.from(value as Int32Array, Number);
  const list: unknown = (value as Partial<Tensor> | null)?.tolist?.() ?? value;
  return Array.isArray(list) ? list : undefined;
}

/** The token fields that the first of `samples` has, padded and stacked. */
export function stackFields(
  call: string,
  { padTokenId }: PaddingSource,
  samples: readonly TokenFields[],
  padding: Padding,
): TokenTensors {
  const ids = columnOf(call, samples, 'inputIds');
  if (padTokenId === null && ids.some(({ length }) => length < padding.length)) {
    throw new Error(
      `${call}: the tokenizer has no padding token. Name one of its vocabulary, as in tokenizer.padToken = tokenizer.eosToken.`,
    );
  }
  const fillers = {
    inputIds: padTokenId ?? 0,
    attentionMask: 0,
    tokenTypeIds: 0,
    specialTokensMask: 1,
    offsetMapping: [0, 0],
  };
  const names = TOKEN_FIELDS.filter((name) => samples[0][name] !== undefined);
  const stack = (name: keyof TokenFields): Tensor =>
    stackRows(columnOf(call, samples, name, ids), fillers[name], padding);
  return Object.fromEntries(names.map((name) => [name, stack(name)])) as unknown as TokenTensors;
}

/** Pads and stacks `samples`, with an attention mask even if they have none. */
export function pad(
  call: string,
  source: PaddingSource,
  samples: readonly TokenFields[],
  options: Required<PadOptions>,
): { tensors: TokenTensors; padding: Padding } {
  if (options.maxLength !== null && options.padding !== 'max_length') {
    throw new TypeError(`${call}: maxLength goes with padding: 'max_length'. Truncate as you encode.`);
  }
  const ids = columnOf(call, samples, 'inputIds');
  const padding = paddingFor(call, source, ids, options);
  const masked = samples.map((sample, i) => ({
    ...sample,
    attentionMask: sample.attentionMask ?? ids[i].map(() => 1),
  }));
  return { tensors: stackFields(call, source, masked, padding), padding };
}
