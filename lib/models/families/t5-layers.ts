// The layers of T5, whose encoder and decoder are the same stack apart from one attention.
import { Dropout, Embedding, Linear, ModuleList, RMSNorm, type Layer } from '../../nn';
import * as torch from '../../tensor';
import type { Tensor } from '../../tensor';
import { getActivation } from '../blocks/activations';
import { Attention, type AttentionContext } from '../blocks/attention';
import type { KeysAndValues, KeyValueCache } from '../blocks/cache';
import { causalMask, paddingMask, relativePositions, type AttentionMask } from '../blocks/masks';
import { initNormal, ModelPart } from '../blocks/part';
import { LayerStack } from '../blocks/stack';
import type { PretrainedConfig } from '../config';

/** The settings of T5 that a `config.json` may leave out. */
export const T5_DEFAULTS = {
  vocab_size: 32128,
  d_model: 512,
  d_kv: 64,
  d_ff: 2048,
  num_layers: 6,
  num_decoder_layers: null as number | null,
  num_heads: 8,
  relative_attention_num_buckets: 32,
  relative_attention_max_distance: 128,
  dropout_rate: 0.1,
  classifier_dropout: 0,
  layer_norm_epsilon: 1e-6,
  initializer_factor: 1,
  feed_forward_proj: 'relu',
  tie_word_embeddings: true,
  scale_decoder_outputs: null as boolean | null,
};

/** The settings of T5 and Flan-T5. */
export type T5Config = PretrainedConfig & typeof T5_DEFAULTS;

/** What a decoder attends to beside its own tokens. */
export interface Encoded extends AttentionMask {
  states: Tensor;
}

type Context = AttentionContext & { encoded?: Encoded };

/** A projection without a bias, whose weights start smaller the larger `fanIn` is. */
function projection(config: T5Config, inFeatures: number, outFeatures: number, fanIn = inFeatures): Linear {
  return initNormal(new Linear(inFeatures, outFeatures, false), config.initializer_factor * fanIn ** -0.5);
}

const normOf = (config: T5Config): RMSNorm => new RMSNorm(config.d_model, config.layer_norm_epsilon);

/** Attention whose scores are not scaled. The first of a stack holds the bias for the distances of all. */
export class T5Attention extends Attention {
  q: Linear;
  k: Linear;
  v: Linear;
  o: Linear;
  relativeAttentionBias: Embedding | null = null;

  constructor(config: T5Config, hasBias: boolean) {
    super(config.d_kv, config.dropout_rate, 1);
    const { d_model: width, num_heads: heads } = config;
    const inner = heads * config.d_kv;
    this.q = projection(config, width, inner, width * config.d_kv);
    this.k = projection(config, width, inner);
    this.v = projection(config, width, inner);
    this.o = projection(config, inner, width);
    if (!hasBias) return;
    const table = new Embedding(config.relative_attention_num_buckets, heads);
    this.relativeAttentionBias = initNormal(table, config.initializer_factor * width ** -0.5);
  }

  /** Attends to `encoded` if that is given, and otherwise to `hidden` itself. */
  override forward(hidden: Tensor, context: AttentionContext, encoded?: Encoded): Tensor {
    const query = this.q.forward(hidden);
    if (!encoded)
      return this.o.forward(this.attend(query, this.k.forward(hidden), this.v.forward(hidden), context));
    const project = (): KeysAndValues => [
      this.splitHeads(this.k.forward(encoded.states)),
      this.splitHeads(this.v.forward(encoded.states)),
    ];
    return this.o.forward(
      this.attendTo(this.splitHeads(query), context.cache?.once(this, project) ?? project(), encoded),
    );
  }
}

/** The feed-forward network. Version 1.1 and Flan-T5 gate it. */
export class T5Dense extends ModelPart {
  wi?: Linear;
  wi_0?: Linear;
  wi_1?: Linear;
  wo: Linear;
  act: Layer;
  dropout: Dropout;

  constructor(config: T5Config) {
    super();
    const { d_model: width, d_ff: inner, feed_forward_proj: kind } = config;
    if (kind.startsWith('gated-'))
      [this.wi_0, this.wi_1] = [projection(config, width, inner), projection(config, width, inner)];
    else this.wi = projection(config, width, inner);
    this.wo = projection(config, inner, width);
    this.act = getActivation(kind === 'gated-gelu' ? 'gelu_new' : kind.replace(/^gated-/, ''));
    this.dropout = new Dropout(config.dropout_rate);
  }

  override forward(hidden: Tensor): Tensor {
    const active = this.act.forward((this.wi ?? this.wi_0!).forward(hidden));
    return this.wo.forward(this.dropout.forward(this.wi_1 ? active.mul(this.wi_1.forward(hidden)) : active));
  }
}

/** One of the three kinds of sublayer, between a norm and the residual. */
export class T5Sublayer extends ModelPart {
  SelfAttention?: T5Attention;
  EncDecAttention?: T5Attention;
  DenseReluDense?: T5Dense;
  layerNorm: RMSNorm;
  dropout: Dropout;

  constructor(
    config: T5Config,
    inner: Pick<T5Sublayer, 'SelfAttention' | 'EncDecAttention' | 'DenseReluDense'>,
  ) {
    super();
    Object.assign(this, inner);
    this.layerNorm = normOf(config);
    this.dropout = new Dropout(config.dropout_rate);
  }

  override forward(hidden: Tensor, context: Context): Tensor {
    const normed = this.layerNorm.forward(hidden);
    const update =
      this.SelfAttention?.forward(normed, context) ??
      this.EncDecAttention?.forward(normed, context, context.encoded) ??
      this.DenseReluDense!.forward(normed);
    return hidden.add(this.dropout.forward(update));
  }
}

/** One layer of T5's encoder or decoder. */
export class T5Block extends ModelPart {
  layer = new ModuleList<T5Sublayer>();

  constructor(config: T5Config, isDecoder: boolean, isFirst: boolean) {
    super();
    this.layer.append(new T5Sublayer(config, { SelfAttention: new T5Attention(config, isFirst) }));
    if (isDecoder)
      this.layer.append(new T5Sublayer(config, { EncDecAttention: new T5Attention(config, false) }));
    this.layer.append(new T5Sublayer(config, { DenseReluDense: new T5Dense(config) }));
  }

  override forward(hidden: Tensor, context: Context): Tensor {
    for (const sublayer of this.layer) hidden = sublayer.forward(hidden, context);
    return hidden;
  }
}

/** What a {@link T5Stack} reads beside the vectors of its tokens. */
export interface StackInputs {
  attentionMask?: Tensor;
  cache?: KeyValueCache;
  encoded?: Encoded;
}

/** T5's encoder or decoder. */
export class T5Stack extends ModelPart {
  embedTokens: Embedding;
  block: LayerStack<T5Block>;
  finalLayerNorm: RMSNorm;
  dropout: Dropout;
  private readonly maxDistance: number;

  constructor(
    config: T5Config,
    { weight, numEmbeddings, embeddingDim }: Embedding,
    private readonly isDecoder: boolean,
  ) {
    super();
    const layers = (isDecoder ? config.num_decoder_layers : null) ?? config.num_layers;
    this.embedTokens = Object.assign(new Embedding(numEmbeddings, embeddingDim, { device: 'meta' }), {
      weight,
    });
    this.block = new LayerStack(layers, (index) => new T5Block(config, isDecoder, index === 0));
    this.finalLayerNorm = normOf(config);
    this.dropout = new Dropout(config.dropout_rate);
    this.maxDistance = config.relative_attention_max_distance;
  }

  override forward(embedded: Tensor, { attentionMask, cache, encoded }: StackInputs): Tensor {
    const past = cache?.length ?? 0;
    const { mask } = this.isDecoder
      ? causalMask(embedded, { attentionMask, past, explicit: true })
      : paddingMask(embedded, attentionMask);
    const table = this.block[0].layer[0].SelfAttention!.relativeAttentionBias!;
    const buckets = torch.scope(() => this.bucketsOf(relativePositions(embedded, past), table.numEmbeddings));
    const bias = table.forward(buckets).permute([2, 0, 1]).contiguous().unsqueeze(0);
    const context: Context = { mask: mask ? bias.add(mask) : bias, isCausal: false, cache, encoded };
    const hidden = this.block.forward(this.dropout.forward(embedded), context);
    if (cache) cache.length += embedded.size(1);
    return this.dropout.forward(this.finalLayerNorm.forward(hidden));
  }

  /** Near keys have a bucket each, and far ones share buckets that widen. An encoder has a set for each direction. */
  private bucketsOf(ahead: Tensor, total: number): Tensor {
    const count = this.isDecoder ? total : Math.floor(total / 2);
    const exact = Math.floor(count / 2);
    const distances = this.isDecoder ? ahead.neg().clampMin_(0) : ahead.abs();
    const shares = distances
      .clampMin(exact)
      .float()
      .div_(exact)
      .log_()
      .div_(Math.log(this.maxDistance / exact));
    const far = shares
      .mul_(count - exact)
      .long()
      .add_(exact)
      .clampMax_(count - 1);
    const buckets = torch.where(distances.lt(exact), distances, far);
    return this.isDecoder ? buckets : buckets.add_(ahead.gt(0).long().mul_(count));
  }
}
