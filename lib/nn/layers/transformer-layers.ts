// One block of a Transformer's encoder or decoder, on `[L, N, dModel]`, or `[N, L, dModel]` with `batchFirst`.
// In a boolean mask, `true` marks what may not be attended to. A floating mask is added to the scores.
import { checkChoice, required, type Arguments } from '../../common/arguments';
import type { Tensor } from '../../tensor';
import * as F from '../functional';
import { scopeIfSealed } from '../intermediates';
import { isModule, keyOf } from '../members';
import { Module, type Layer } from '../module';
import { MultiheadAttention, type AttentionOptions } from './attention';
import { bindLayer, FACTORY, pytorchKey, type FactoryOptions } from './common';
import { Dropout } from './dropout';
import { Linear } from './linear';
import { LayerNorm } from './normalization';

/** The activation between a block's two linear layers. */
export type Activation = 'relu' | 'gelu' | Layer | ((input: Tensor) => Tensor);

/** Arguments of {@link TransformerEncoderLayer} and {@link TransformerDecoderLayer}. */
export interface TransformerLayerOptions extends FactoryOptions {
  dModel: number;
  nhead: number;
  /** Default 2048. */
  dimFeedforward?: number;
  /** Default 0.1. */
  dropout?: number;
  activation?: Activation;
  layerNormEps?: number;
  batchFirst?: boolean;
  /** Normalises the input of each branch, in place of its sum with the residual. */
  normFirst?: boolean;
  bias?: boolean;
}

/** The masks of {@link TransformerEncoderLayer.forward}. */
export interface EncoderMasks {
  srcMask?: Tensor | null;
  srcKeyPaddingMask?: Tensor | null;
  /** A promise that `srcMask` is the causal mask. */
  isCausal?: boolean;
}

/** The masks of a decoder's `forward`. */
export interface DecoderMasks {
  tgtMask?: Tensor | null;
  memoryMask?: Tensor | null;
  tgtKeyPaddingMask?: Tensor | null;
  memoryKeyPaddingMask?: Tensor | null;
  /** A promise that `tgtMask` is the causal mask. With `null`, a `TransformerDecoder` looks for itself. */
  tgtIsCausal?: boolean | null;
  /** A promise that `memoryMask` is the causal mask. */
  memoryIsCausal?: boolean;
}

/** {@link DecoderMasks}, by position or name. */
export type DecoderArguments = Arguments<
  DecoderMasks,
  ['tgtMask', 'memoryMask', 'tgtKeyPaddingMask', 'memoryKeyPaddingMask', 'tgtIsCausal', 'memoryIsCausal']
>;

/** The defaults of {@link DecoderMasks}. */
export const DECODER_MASKS = {
  tgtMask: null,
  memoryMask: null,
  tgtKeyPaddingMask: null,
  memoryKeyPaddingMask: null,
  tgtIsCausal: null,
  memoryIsCausal: false,
};
/** The defaults of a block's feed-forward branch. */
export const FEED_FORWARD = { dimFeedforward: 2048, dropout: 0.1, activation: 'relu' } as const;
/** The defaults that close the arguments of a block. */
export const ARRANGEMENT = {
  layerNormEps: 1e-5,
  batchFirst: false,
  normFirst: false,
  bias: true,
  ...FACTORY,
};

type LayerArguments = Arguments<
  TransformerLayerOptions,
  [
    'dModel',
    'nhead',
    'dimFeedforward',
    'dropout',
    'activation',
    'layerNormEps',
    'batchFirst',
    'normFirst',
    'bias',
    'device',
    'dtype',
  ]
>;

/** The two usual functions are kept by name, which tells {@link scopeIfSealed} that they store nothing. */
function checkActivation(type: { name: string }, activation: Activation): Activation {
  if (activation === F.relu) return 'relu';
  if (activation === F.gelu) return 'gelu';
  if (typeof activation === 'function' || isModule(activation)) return activation;
  return checkChoice(type.name, 'activation', activation, ['relu', 'gelu']);
}

/** Fields are assigned, and not declared with a value, because their order is PyTorch's order of keys and draws. */
abstract class Block extends Module {
  declare selfAttn: MultiheadAttention;
  declare linear1: Linear;
  declare dropout: Dropout;
  declare linear2: Linear;
  declare norm1: LayerNorm;
  declare norm2: LayerNorm;
  declare dropout1: Dropout;
  declare dropout2: Dropout;
  declare activation: Activation;
  normFirst: boolean;

  /** A block has one residual branch for each of `attentions`, and one for its feed-forward network. */
  constructor(args: LayerArguments, attentions: readonly string[]) {
    super();
    const defaults = { dModel: required, nhead: required, ...FEED_FORWARD, ...ARRANGEMENT };
    const options = bindLayer<TransformerLayerOptions>(new.target, args, defaults);
    const { dModel, nhead, dimFeedforward, dropout, batchFirst, bias, device, dtype } = options;
    const shared = { bias, device, dtype };
    const branches = Array.from({ length: attentions.length + 1 }, (_, i) => i + 1);
    for (const name of attentions)
      this.addModule(name, new MultiheadAttention(dModel, nhead, { dropout, batchFirst, ...shared }));
    this.linear1 = new Linear(dModel, dimFeedforward, shared);
    this.dropout = new Dropout(dropout);
    this.linear2 = new Linear(dimFeedforward, dModel, shared);
    for (const i of branches) this.addModule(`norm${i}`, new LayerNorm(dModel, options.layerNormEps, shared));
    for (const i of branches) this.addModule(`dropout${i}`, new Dropout(dropout));
    this.activation = checkActivation(new.target, options.activation);
    this.normFirst = options.normFirst;
  }

  protected residual(x: Tensor, norm: Layer, dropout: Layer, branch: (input: Tensor) => Tensor): Tensor {
    const sum = x.add(dropout.forward(branch(this.normFirst ? norm.forward(x) : x)));
    return this.normFirst ? sum : norm.forward(sum);
  }

  protected attend(
    attention: MultiheadAttention,
    x: Tensor,
    memory: Tensor,
    masks: AttentionOptions,
  ): Tensor {
    return attention.forward(x, memory, memory, { ...masks, needWeights: false })[0];
  }

  protected feedForward(x: Tensor): Tensor {
    const activate = typeof this.activation === 'string' ? F[this.activation] : this.activation;
    const hidden = this.linear1.forward(x);
    return this.linear2.forward(
      this.dropout.forward(isModule(activate) ? activate.forward(hidden) : activate(hidden)),
    );
  }

  override [keyOf](field: string): string {
    return pytorchKey(field, ['selfAttn', 'multiheadAttn']);
  }
}

/** Self-attention and then a feed-forward network, each with dropout, a residual connection and a layer norm. */
export class TransformerEncoderLayer extends Block {
  constructor(...args: LayerArguments) {
    super(args, ['selfAttn']);
  }

  override forward(
    src: Tensor,
    ...args: Arguments<EncoderMasks, ['srcMask', 'srcKeyPaddingMask', 'isCausal']>
  ): Tensor {
    const given = bindLayer<EncoderMasks>(this.constructor, args, {
      srcMask: null,
      srcKeyPaddingMask: null,
      isCausal: false,
    });
    const masks = {
      attnMask: given.srcMask,
      keyPaddingMask: given.srcKeyPaddingMask,
      isCausal: given.isCausal,
    };
    return scopeIfSealed(this, () => {
      const attended = this.residual(src, this.norm1, this.dropout1, (x) =>
        this.attend(this.selfAttn, x, x, masks),
      );
      return this.residual(attended, this.norm2, this.dropout2, (x) => this.feedForward(x));
    });
  }
}

/** A {@link TransformerEncoderLayer} that also attends to an encoder's output, `memory`, between its two steps. */
export class TransformerDecoderLayer extends Block {
  declare multiheadAttn: MultiheadAttention;
  declare norm3: LayerNorm;
  declare dropout3: Dropout;

  constructor(...args: LayerArguments) {
    super(args, ['selfAttn', 'multiheadAttn']);
  }

  override forward(tgt: Tensor, memory: Tensor, ...args: DecoderArguments): Tensor {
    const given = bindLayer<DecoderMasks>(this.constructor, args, DECODER_MASKS);
    const own = {
      attnMask: given.tgtMask,
      keyPaddingMask: given.tgtKeyPaddingMask,
      isCausal: given.tgtIsCausal ?? false,
    };
    const cross = {
      attnMask: given.memoryMask,
      keyPaddingMask: given.memoryKeyPaddingMask,
      isCausal: given.memoryIsCausal,
    };
    return scopeIfSealed(this, () => {
      const attended = this.residual(tgt, this.norm1, this.dropout1, (x) =>
        this.attend(this.selfAttn, x, x, own),
      );
      const informed = this.residual(attended, this.norm2, this.dropout2, (x) =>
        this.attend(this.multiheadAttn, x, memory, cross),
      );
      return this.residual(informed, this.norm3, this.dropout3, (x) => this.feedForward(x));
    });
  }
}
