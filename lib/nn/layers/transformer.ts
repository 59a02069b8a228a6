// Stacks of Transformer blocks, and the encoder-decoder of "Attention Is All You Need".
import { aside } from '../../capture';
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import { full, scope, type Tensor } from '../../tensor';
import { deepCopy } from '../deep-copy';
import { xavierUniform_ } from '../init';
import { chain, scopeIfSealed } from '../intermediates';
import { Module, type Layer } from '../module';
import { bindLayer, checkCount, FACTORY, placement, type FactoryOptions } from './common';
import { ModuleList } from './module-containers';
import { LayerNorm } from './normalization';
import {
  ARRANGEMENT,
  DECODER_MASKS,
  FEED_FORWARD,
  TransformerDecoderLayer,
  TransformerEncoderLayer,
  type DecoderArguments,
  type DecoderMasks,
  type TransformerLayerOptions,
} from './transformer-layers';

function causalMask(size: number, options: FactoryOptions): Tensor {
  // A compiled step can then compare it without running what it has put off.
  return aside(() => full([size, size], -Infinity, placement(options)).triu_(1));
}

/** Whether `mask` hides exactly the future, in which case attention kernels need not read it. */
function hidesFuture(mask: Tensor | null): boolean {
  if (mask?.dim() !== 2) return false;
  const compare = (): boolean => mask.equal(causalMask(mask.size(0), { device: mask.device }).to(mask.dtype));
  return scope(() => aside(compare, mask));
}

abstract class Stack<Block extends Module> extends Module {
  layers: ModuleList<Block>;
  numLayers: number;
  norm: Layer | null;

  constructor(block: Block, numLayers: number, norm: Layer | null) {
    super();
    this.numLayers = checkCount(new.target, 'numLayers', numLayers);
    this.layers = new ModuleList(Array.from({ length: numLayers }, () => deepCopy(block)));
    this.norm = norm;
  }

  protected run(input: Tensor, ...rest: unknown[]): Tensor {
    return scopeIfSealed(this, () => {
      const output = chain([...this.layers], input, ...rest) as Tensor;
      return this.norm ? this.norm.forward(output) : output;
    });
  }
}

/** Arguments of {@link TransformerEncoder}. */
export interface TransformerEncoderOptions {
  encoderLayer: TransformerEncoderLayer;
  numLayers: number;
  /** Applied to the output of the last layer. */
  norm?: Layer | null;
  /** Accepted as in PyTorch. Nested tensors are never used. */
  enableNestedTensor?: boolean;
  /** Accepted as in PyTorch, where it concerns nested tensors. */
  maskCheck?: boolean;
}

type Masks = { mask?: Tensor | null; srcKeyPaddingMask?: Tensor | null; isCausal?: boolean | null };

/** `numLayers` copies of `encoderLayer` in a row. As in PyTorch, all start with the same weights. */
export class TransformerEncoder extends Stack<TransformerEncoderLayer> {
  constructor(
    ...args: Arguments<
      TransformerEncoderOptions,
      ['encoderLayer', 'numLayers', 'norm', 'enableNestedTensor', 'maskCheck']
    >
  ) {
    const defaults = {
      encoderLayer: required,
      numLayers: required,
      norm: null,
      enableNestedTensor: true,
      maskCheck: true,
    };
    const { encoderLayer, numLayers, norm } = bindLayer<TransformerEncoderOptions>(
      new.target,
      args,
      defaults,
    );
    super(encoderLayer, numLayers, norm);
  }

  /** Unless `isCausal` says whether `mask` is the causal mask, the two are compared on each call. */
  override forward(
    src: Tensor,
    ...args: Arguments<Masks, ['mask', 'srcKeyPaddingMask', 'isCausal']>
  ): Tensor {
    const defaults = { mask: null, srcKeyPaddingMask: null, isCausal: null };
    const { mask, srcKeyPaddingMask, isCausal } = bindLayer<Masks>(this.constructor, args, defaults);
    return this.run(src, { srcMask: mask, srcKeyPaddingMask, isCausal: isCausal ?? hidesFuture(mask) });
  }
}

/** Arguments of {@link TransformerDecoder}. */
export interface TransformerDecoderOptions {
  decoderLayer: TransformerDecoderLayer;
  numLayers: number;
  /** Applied to the output of the last layer. */
  norm?: Layer | null;
}

/** `numLayers` copies of `decoderLayer` in a row. As in PyTorch, all start with the same weights. */
export class TransformerDecoder extends Stack<TransformerDecoderLayer> {
  constructor(...args: Arguments<TransformerDecoderOptions, ['decoderLayer', 'numLayers', 'norm']>) {
    const defaults = { decoderLayer: required, numLayers: required, norm: null };
    const { decoderLayer, numLayers, norm } = bindLayer<TransformerDecoderOptions>(
      new.target,
      args,
      defaults,
    );
    super(decoderLayer, numLayers, norm);
  }

  override forward(tgt: Tensor, memory: Tensor, ...args: DecoderArguments): Tensor {
    const masks = bindLayer<DecoderMasks>(this.constructor, args, DECODER_MASKS);
    return this.run(tgt, memory, { ...masks, tgtIsCausal: masks.tgtIsCausal ?? hidesFuture(masks.tgtMask) });
  }
}

type Encoder = Pick<TransformerEncoder, 'forward'> & Module;
type Decoder = Pick<TransformerDecoder, 'forward'> & Module;

/** Arguments of {@link Transformer}. By default `dModel` is 512, `nhead` 8, and each stack has 6 layers. */
export interface TransformerOptions extends Partial<TransformerLayerOptions> {
  numEncoderLayers?: number;
  numDecoderLayers?: number;
  customEncoder?: Encoder | null;
  customDecoder?: Decoder | null;
}

/** The masks of {@link Transformer.forward}. */
export interface TransformerMasks extends DecoderMasks {
  srcMask?: Tensor | null;
  srcKeyPaddingMask?: Tensor | null;
  srcIsCausal?: boolean | null;
}

type Order = [
  'dModel',
  'nhead',
  'numEncoderLayers',
  'numDecoderLayers',
  'dimFeedforward',
  'dropout',
  'activation',
  'customEncoder',
  'customDecoder',
  'layerNormEps',
  'batchFirst',
  'normFirst',
  'bias',
  'device',
  'dtype',
];
type MaskOrder = [
  'srcMask',
  'tgtMask',
  'memoryMask',
  'srcKeyPaddingMask',
  'tgtKeyPaddingMask',
  'memoryKeyPaddingMask',
  'srcIsCausal',
  'tgtIsCausal',
  'memoryIsCausal',
];

const DEFAULTS = {
  dModel: 512,
  nhead: 8,
  numEncoderLayers: 6,
  numDecoderLayers: 6,
  ...FEED_FORWARD,
  customEncoder: null,
  customDecoder: null,
  ...ARRANGEMENT,
};
const MASKS = {
  srcMask: null,
  tgtMask: null,
  memoryMask: null,
  srcKeyPaddingMask: null,
  tgtKeyPaddingMask: null,
  memoryKeyPaddingMask: null,
  srcIsCausal: null,
  tgtIsCausal: null,
  memoryIsCausal: false,
};

/** An encoder and a decoder, without embeddings. Every matrix starts from Xavier's uniform distribution. */
export class Transformer extends Module {
  encoder: Encoder;
  decoder: Decoder;
  dModel: number;
  nhead: number;
  batchFirst: boolean;

  constructor(...args: Arguments<TransformerOptions, Order>) {
    super();
    const options = bindLayer<TransformerOptions>(new.target, args, DEFAULTS);
    const { numEncoderLayers, numDecoderLayers, customEncoder, customDecoder, ...block } = options;
    const { dModel, layerNormEps, bias, device, dtype } = block;
    const norm = (): LayerNorm => new LayerNorm(dModel, layerNormEps, { bias, device, dtype });
    this.encoder =
      customEncoder ?? new TransformerEncoder(new TransformerEncoderLayer(block), numEncoderLayers, norm());
    this.decoder =
      customDecoder ?? new TransformerDecoder(new TransformerDecoderLayer(block), numDecoderLayers, norm());
    this.dModel = dModel;
    this.nhead = block.nhead;
    this.batchFirst = block.batchFirst;
    for (const parameter of this.parameters()) if (parameter.dim() > 1) xavierUniform_(parameter);
  }

  /** The `[sz, sz]` mask that hides the future: −∞ above the diagonal, and 0 elsewhere. */
  static generateSquareSubsequentMask(
    sz: number,
    ...args: Arguments<FactoryOptions, ['device', 'dtype']>
  ): Tensor {
    return causalMask(sz, bindArguments<FactoryOptions>('generateSquareSubsequentMask', args, FACTORY));
  }

  /** Encodes `src`, and decodes `tgt` against it. The result has the shape of `tgt`. */
  override forward(src: Tensor, tgt: Tensor, ...args: Arguments<TransformerMasks, MaskOrder>): Tensor {
    const { srcMask, srcKeyPaddingMask, srcIsCausal, ...masks } = bindLayer<TransformerMasks>(
      this.constructor,
      args,
      MASKS,
    );
    const batchDim = this.batchFirst ? 0 : 1;
    const sameBatch = src.dim() !== 3 || src.size(batchDim) === tgt.size(batchDim);
    if (!sameBatch || src.size(-1) !== this.dModel || tgt.size(-1) !== this.dModel) {
      throw new RangeError(
        `${this.constructor.name}: src and tgt need ${this.dModel} features and one batch size in dimension ` +
          `${batchDim}, received shapes ${describe(src.shape)} and ${describe(tgt.shape)}.`,
      );
    }
    return scopeIfSealed(this, () => {
      const memory = this.encoder.forward(src, { mask: srcMask, srcKeyPaddingMask, isCausal: srcIsCausal });
      return this.decoder.forward(tgt, memory, masks);
    });
  }
}
