// Multi-head attention from its weights: project, attend in each head, and project back.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import * as torch from '../../tensor';
import { kernels, scope, type DType, type Tensor } from '../../tensor';
import { checkRank, checkShape } from './checks';

const CALL = 'F.multiHeadAttentionForward';

/** Options of {@link multiHeadAttentionForward}, for `L` queries, `S` keys, a batch of `N` and `E` features. */
export interface MultiHeadAttentionOptions {
  /** `E`, which the query must have. */
  embedDimToCheck: number;
  /** Must divide `E`. */
  numHeads: number;
  /** The projections of query, key and value, stacked: `[3E, E]`. */
  inProjWeight: Tensor | null;
  inProjBias: Tensor | null;
  /** One more key, `[1, 1, E]`, appended after the projection. Needs `biasV`. */
  biasK: Tensor | null;
  biasV: Tensor | null;
  /** Appends a key and a value of zeros. */
  addZeroAttn: boolean;
  /** The dropout probability of the attention weights. */
  dropoutP: number;
  outProjWeight: Tensor;
  outProjBias: Tensor | null;
  /** When false, there is no dropout. Default true. */
  training?: boolean;
  /** `[N, S]`: true for keys to ignore, or floats to add to their scores. */
  keyPaddingMask?: Tensor | null;
  /** Returns the attention weights too, which rules out the fused kernels. Default true. */
  needWeights?: boolean;
  /** `[L, S]` or `[N · numHeads, L, S]`: true where a query may not attend, or floats to add. */
  attnMask?: Tensor | null;
  /** Takes the three weights below in place of `inProjWeight`. Default false. */
  useSeparateProjWeight?: boolean;
  qProjWeight?: Tensor | null;
  kProjWeight?: Tensor | null;
  vProjWeight?: Tensor | null;
  /** Keys that are already projected and split into heads: `[N · numHeads, S, E / numHeads]`. */
  staticK?: Tensor | null;
  staticV?: Tensor | null;
  /** Averages the returned weights over the heads. Default true. */
  averageAttnWeights?: boolean;
  /** A promise that `attnMask` is the causal mask, so that a kernel may skip reading it. Default false. */
  isCausal?: boolean;
}

type Options = Required<MultiHeadAttentionOptions>;
type Triple = [query: Tensor, key: Tensor, value: Tensor];
type Order = [
  'embedDimToCheck',
  'numHeads',
  'inProjWeight',
  'inProjBias',
  'biasK',
  'biasV',
  'addZeroAttn',
  'dropoutP',
  'outProjWeight',
  'outProjBias',
  'training',
  'keyPaddingMask',
  'needWeights',
  'attnMask',
  'useSeparateProjWeight',
  'qProjWeight',
  'kProjWeight',
  'vProjWeight',
  'staticK',
  'staticV',
  'averageAttnWeights',
  'isCausal',
];

const defaults: Options = {
  embedDimToCheck: required,
  numHeads: required,
  inProjWeight: required,
  inProjBias: required,
  biasK: required,
  biasV: required,
  addZeroAttn: required,
  dropoutP: required,
  outProjWeight: required,
  outProjBias: required,
  training: true,
  keyPaddingMask: null,
  needWeights: true,
  attnMask: null,
  useSeparateProjWeight: false,
  qProjWeight: null,
  kProjWeight: null,
  vProjWeight: null,
  staticK: null,
  staticV: null,
  averageAttnWeights: true,
  isCausal: false,
};

/**
 * Attends from `query` `[L, N, E]` to `key` and `value` `[S, N, *]`; `N` may be absent from all.
 * Returns the output `[L, N, E]`, and with `needWeights` the weights `[N, L, S]` or `[N, numHeads, L, S]`.
 */
export function multiHeadAttentionForward(
  query: Tensor,
  key: Tensor,
  value: Tensor,
  ...args: Arguments<MultiHeadAttentionOptions, Order>
): [output: Tensor, weights: Tensor | null] {
  const options = bindArguments<MultiHeadAttentionOptions>(CALL, args, defaults);
  checkInputs([query, key, value], options);
  checkMasks(query, key, options);
  const batched = query.dim() === 3;

  return scope(() => {
    const projected = project([query, key, value], options);
    const [q, k, v] = splitHeads(
      batched ? projected : (projected.map((x) => x.unsqueeze(1)) as Triple),
      options,
    );
    const [heads, weights] = attend([q, k, v], query.dtype, options);
    const merged = heads.permute(2, 0, 1, 3).reshape(q.size(2) * q.size(0), options.embedDimToCheck);
    const output = kernels.linear(merged, options.outProjWeight, options.outProjBias);
    const shown = weights && options.averageAttnWeights ? weights.mean(1) : weights;
    return [
      output.view([...query.shape.slice(0, -1), output.size(1)]),
      shown && !batched ? shown.squeeze(0) : shown,
    ];
  });
}

function checkInputs([query, key, value]: Triple, options: Options): void {
  const { embedDimToCheck: features, numHeads, biasK, biasV } = options;
  checkRank(CALL, 'query', query, [2, 3]);
  checkRank(CALL, 'key', key, [query.dim()]);
  checkRank(CALL, 'value', value, [query.dim()]);
  const batch = query.shape.slice(1, -1);
  const separate = options.useSeparateProjWeight;
  checkShape(CALL, 'query', query, [query.size(0), ...batch, features]);
  checkShape(CALL, 'key', key, [key.size(0), ...batch, separate ? key.size(-1) : features]);
  checkShape(CALL, 'value', value, [key.size(0), ...batch, separate ? value.size(-1) : features]);
  if (!(numHeads > 0) || features % numHeads !== 0) {
    throw new RangeError(
      `${CALL}: 'numHeads' must divide the ${features} features, received ${describe(numHeads)}.`,
    );
  }
  if ((biasK === null) !== (biasV === null))
    throw new TypeError(`${CALL}: give both 'biasK' and 'biasV', or neither.`);
  if (biasK && (options.staticK || options.staticV)) {
    throw new TypeError(`${CALL}: 'biasK' and 'biasV' cannot be added to 'staticK' or 'staticV'.`);
  }
}

function checkMasks(query: Tensor, key: Tensor, options: Options): void {
  const { attnMask, keyPaddingMask, staticK, numHeads } = options;
  const batch = query.shape.slice(1, -1);
  if (keyPaddingMask !== null) {
    checkShape(CALL, 'keyPaddingMask', keyPaddingMask, [...batch, staticK?.size(1) ?? key.size(0)]);
  }
  if (attnMask !== null) {
    checkRank(CALL, 'attnMask', attnMask, [2, 3]);
    const heads = attnMask.dim() === 3 ? [(batch[0] ?? 1) * numHeads] : [];
    checkShape(CALL, 'attnMask', attnMask, [...heads, query.size(0), key.size(0)]);
  } else if (options.isCausal) {
    throw new TypeError(
      `${CALL}: 'isCausal' is a hint about 'attnMask', which is missing. ` +
        'nn.Transformer.generateSquareSubsequentMask makes one.',
    );
  }
}

/** Applies the input projections, in one product for inputs that are the same tensor. */
function project([query, key, value]: Triple, options: Options): Triple {
  const { inProjWeight: weight, inProjBias: bias, embedDimToCheck: features } = options;
  if (bias !== null) checkShape(CALL, 'inProjBias', bias, [3 * features]);
  const biasOf = (first: number, count: number) =>
    bias?.narrow(0, first * features, count * features) ?? null;

  if (options.useSeparateProjWeight) {
    const names = ['qProjWeight', 'kProjWeight', 'vProjWeight'] as const;
    return [query, key, value].map((input, i) => {
      const own = options[names[i]];
      checkShape(CALL, names[i], own, [features, input.size(-1)]);
      return kernels.linear(input, own, biasOf(i, 1));
    }) as Triple;
  }
  checkShape(CALL, 'inProjWeight', weight, [3 * features, features]);
  if (query === key && key === value) return kernels.linear(query, weight, bias).chunk(3, -1) as Triple;
  const part = (input: Tensor, first: number, count: number) =>
    kernels.linear(input, weight.narrow(0, first * features, count * features), biasOf(first, count));
  const keyAndValue = key === value ? part(key, 1, 2).chunk(2, -1) : [part(key, 1, 1), part(value, 2, 1)];
  return [part(query, 0, 1), ...keyAndValue] as Triple;
}

/** From `[length, N, E]` to `[N, numHeads, length, E / numHeads]`, with the extra keys and values. */
function splitHeads([query, key, value]: Triple, options: Options): Triple {
  const { numHeads } = options;
  const batch = query.size(1);
  const width = options.embedDimToCheck / numHeads;
  const split = (x: Tensor) => x.view(x.size(0), batch, numHeads, width).permute(1, 2, 0, 3);

  const memory = (projected: Tensor, bias: Tensor | null, name: 'staticK' | 'staticV') => {
    const given = options[name];
    if (given !== null) {
      checkRank(CALL, name, given, [3]);
      checkShape(CALL, name, given, [batch * numHeads, given.size(1), width]);
    }
    const heads = given
      ? given.view(batch, numHeads, given.size(1), width)
      : split(bias ? torch.cat([projected, bias.expand(1, batch, -1)]) : projected);
    return options.addZeroAttn ? kernels.pad(heads, [0, 0, 0, 1]) : heads;
  };
  return [split(query), memory(key, options.biasK, 'staticK'), memory(value, options.biasV, 'staticV')];
}

function additive(name: string, mask: Tensor, dtype: DType): Tensor {
  if (mask.isFloatingPoint()) return mask;
  if (mask.dtype === 'bool') return torch.zerosLike(mask, { dtype }).maskedFill_(mask, -Infinity);
  throw new TypeError(`${CALL}: '${name}' must be bool or floating point, received ${mask.dtype}.`);
}

/** Both masks as one term of the scores, which broadcasts to `[N, numHeads, L, S]`. */
function mergeMasks(batch: number, keys: number, dtype: DType, options: Options): Tensor | null {
  const { attnMask, keyPaddingMask, numHeads } = options;
  let mask = attnMask && additive('attnMask', attnMask, dtype);
  if (mask?.dim() === 3) mask = mask.unflatten(0, [batch, numHeads]);
  if (keyPaddingMask) {
    const padding = additive('keyPaddingMask', keyPaddingMask, dtype).reshape(
      batch,
      1,
      1,
      keyPaddingMask.size(-1),
    );
    mask = mask ? mask.add(padding) : padding;
  }
  return mask && mask.size(-1) < keys ? kernels.pad(mask, [0, keys - mask.size(-1)]) : mask;
}

function attend([q, k, v]: Triple, dtype: DType, options: Options): [heads: Tensor, weights: Tensor | null] {
  const dropoutP = options.training ? options.dropoutP : 0;
  const kernelMasks = options.isCausal && !options.keyPaddingMask && !options.needWeights;
  const mask = kernelMasks ? null : mergeMasks(q.size(0), k.size(2), dtype, options);
  if (!options.needWeights)
    return [kernels.scaledDotProductAttention(q, k, v, mask, dropoutP, kernelMasks), null];

  const scores = q.mul(Math.sqrt(1 / q.size(3))).matmul(k.transpose(2, 3));
  const weights = torch.dropout((mask ? scores.add_(mask) : scores).softmax(-1), dropoutP, true);
  return [weights.matmul(v), weights];
}
