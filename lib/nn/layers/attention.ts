// Multi-head attention as a layer. Its arithmetic is `F.multiHeadAttentionForward`.
import { required, type Arguments } from '../../common/arguments';
import { scope, type Parameter, type Tensor } from '../../tensor';
import * as F from '../functional';
import { xavierNormal_, xavierUniform_, zeros_ } from '../init';
import { keyOf } from '../members';
import { Module } from '../module';
import {
  bindLayer,
  checkCount,
  checkDivisible,
  checkProbability,
  checkRank,
  emptyParameter,
  FACTORY,
  pytorchKey,
  type FactoryOptions,
} from './common';
import { Linear } from './linear';

/** Arguments of {@link MultiheadAttention}. */
export interface MultiheadAttentionOptions extends FactoryOptions {
  /** The features of the query and the output, divided among the heads. */
  embedDim: number;
  numHeads: number;
  /** The dropout on the attention weights. */
  dropout?: number;
  bias?: boolean;
  /** Appends a learned key and value to every sequence. */
  addBiasKv?: boolean;
  /** Appends a key and value of zeros to every sequence. */
  addZeroAttn?: boolean;
  /** The features of the key. Default `embedDim`. */
  kdim?: number | null;
  /** The features of the value. Default `embedDim`. */
  vdim?: number | null;
  /** Takes and returns `[N, L, E]` in place of `[L, N, E]`. */
  batchFirst?: boolean;
}

/** The arguments of {@link MultiheadAttention.forward} after the query, key and value. */
export type AttentionOptions = Pick<
  F.MultiHeadAttentionOptions,
  'keyPaddingMask' | 'needWeights' | 'attnMask' | 'averageAttnWeights' | 'isCausal'
>;

type Order = [
  'embedDim',
  'numHeads',
  'dropout',
  'bias',
  'addBiasKv',
  'addZeroAttn',
  'kdim',
  'vdim',
  'batchFirst',
  'device',
  'dtype',
];
type CallOrder = ['keyPaddingMask', 'needWeights', 'attnMask', 'averageAttnWeights', 'isCausal'];

const DEFAULTS = {
  embedDim: required,
  numHeads: required,
  dropout: 0,
  bias: true,
  addBiasKv: false,
  addZeroAttn: false,
  kdim: null,
  vdim: null,
  batchFirst: false,
  ...FACTORY,
};
const CALL_DEFAULTS = {
  keyPaddingMask: null,
  needWeights: true,
  attnMask: null,
  averageAttnWeights: true,
  isCausal: false,
};
const RENAMED = [
  'inProjWeight',
  'qProjWeight',
  'kProjWeight',
  'vProjWeight',
  'inProjBias',
  'biasK',
  'biasV',
  'outProj',
];

/**
 * `softmax(Q Kᵀ / √headDim) V` in several heads, between learned projections. The input projections start
 * from Xavier's uniform distribution, and the biases from zero.
 */
export class MultiheadAttention extends Module {
  embedDim: number;
  kdim: number;
  vdim: number;
  numHeads: number;
  headDim: number;
  dropout: number;
  addZeroAttn: boolean;
  batchFirst: boolean;
  /** The three projections stacked, unless `kdim` or `vdim` makes them differ in shape. */
  inProjWeight: Parameter | null;
  qProjWeight: Parameter | null;
  kProjWeight: Parameter | null;
  vProjWeight: Parameter | null;
  inProjBias: Parameter | null;
  biasK: Parameter | null;
  biasV: Parameter | null;
  outProj: Linear;

  constructor(...args: Arguments<MultiheadAttentionOptions, Order>) {
    super();
    const type = new.target;
    const options = bindLayer<MultiheadAttentionOptions>(type, args, DEFAULTS);
    const size = (this.embedDim = checkCount(type, 'embedDim', options.embedDim, 1));
    this.kdim = checkCount(type, 'kdim', options.kdim ?? size);
    this.vdim = checkCount(type, 'vdim', options.vdim ?? size);
    this.numHeads = checkCount(type, 'numHeads', options.numHeads, 1);
    checkDivisible(type, ['embedDim', size], ['numHeads', this.numHeads]);
    this.headDim = size / this.numHeads;
    this.dropout = checkProbability(type, 'dropout', options.dropout);
    this.addZeroAttn = options.addZeroAttn;
    this.batchFirst = options.batchFirst;

    const parameter = (wanted: boolean, ...shape: number[]) =>
      wanted ? emptyParameter(shape, options) : null;
    const stacked = this.kdim === size && this.vdim === size;
    this.inProjWeight = parameter(stacked, 3 * size, size);
    this.qProjWeight = parameter(!stacked, size, size);
    this.kProjWeight = parameter(!stacked, size, this.kdim);
    this.vProjWeight = parameter(!stacked, size, this.vdim);
    this.inProjBias = parameter(options.bias, 3 * size);
    this.biasK = parameter(options.addBiasKv, 1, 1, size);
    this.biasV = parameter(options.addBiasKv, 1, 1, size);
    this.outProj = new Linear(size, size, options.bias, options.device, options.dtype);
    this.resetParameters();
  }

  /** Draws the initial weights again, except that of `outProj`, which has its own `resetParameters`. */
  resetParameters(): void {
    const projections = [this.inProjWeight, this.qProjWeight, this.kProjWeight, this.vProjWeight];
    for (const weight of projections) if (weight) xavierUniform_(weight);
    for (const bias of [this.inProjBias, this.outProj.bias]) if (bias) zeros_(bias);
    for (const bias of [this.biasK, this.biasV]) if (bias) xavierNormal_(bias);
  }

  /** Returns the output and the attention weights. `needWeights: false` gives `null` and allows fused kernels. */
  override forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    ...args: Arguments<AttentionOptions & { needWeights?: true }, CallOrder>
  ): [output: Tensor, weights: Tensor];
  override forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    ...args: Arguments<AttentionOptions, CallOrder>
  ): [output: Tensor, weights: Tensor | null];
  override forward(query: Tensor, key: Tensor, value: Tensor, ...args: unknown[]): [Tensor, Tensor | null] {
    const options = bindLayer<AttentionOptions>(this.constructor, args, CALL_DEFAULTS);
    const rank = checkRank(this, query, [2, 3], 'query');
    // Bound outside the scope, because reading a weight may run a getter of the user's.
    const attend = this.bindWeights(options);
    if (!this.batchFirst || rank === 2) return attend(query, key, value);
    checkRank(this, key, [rank], 'key');
    checkRank(this, value, [rank], 'value');
    return scope(() => {
      // Inputs that are one tensor stay one, so that they are projected in one product.
      const q = query.transpose(0, 1);
      const k = key === query ? q : key.transpose(0, 1);
      const [output, weights] = attend(q, k, value === key ? k : value.transpose(0, 1));
      return [output.transpose(0, 1), weights];
    });
  }

  private bindWeights(
    options: AttentionOptions,
  ): (query: Tensor, key: Tensor, value: Tensor) => [Tensor, Tensor | null] {
    const {
      numHeads,
      inProjWeight,
      inProjBias,
      qProjWeight,
      kProjWeight,
      vProjWeight,
      biasK,
      biasV,
      addZeroAttn,
      training,
    } = this;
    const bound = {
      ...options,
      embedDimToCheck: this.embedDim,
      numHeads,
      inProjWeight,
      inProjBias,
      useSeparateProjWeight: inProjWeight === null,
      qProjWeight,
      kProjWeight,
      vProjWeight,
      biasK,
      biasV,
      addZeroAttn,
      dropoutP: this.dropout,
      outProjWeight: this.outProj.weight,
      outProjBias: this.outProj.bias,
      training,
    };
    return (query, key, value) => F.multiHeadAttentionForward(query, key, value, bound);
  }

  override [keyOf](field: string): string {
    return pytorchKey(field, RENAMED);
  }
}
