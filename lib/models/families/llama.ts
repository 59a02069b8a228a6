// Llama (Touvron et al., 2023), which SmolLM and TinyLlama are too. Mistral and Qwen2 differ only in their `LayerOptions`.
import { Dropout, Embedding, Linear, RMSNorm, type Layer } from '../../nn';
import { checkDivisible } from '../../nn/layers/common';
import type { Tensor } from '../../tensor';
import { getActivation } from '../blocks/activations';
import { headSizeOf, ProjectedAttention, type AttentionContext } from '../blocks/attention';
import { causalMask, type AttentionMask } from '../blocks/masks';
import { initNormal, languageHead, ModelPart } from '../blocks/part';
import { RotaryEmbedding, type RopeParameters } from '../blocks/rotary';
import { LayerStack } from '../blocks/stack';
import type { ModelFamily, PretrainedConfig } from '../config';
import { SequenceClassifier, TokenClassifier } from '../heads';
import type { BaseModelOutput, ModelInputs } from '../inputs';
import { CausalLM } from '../language-models';
import { DecoderModel } from '../pretrained-model';

/** The defaults that the relatives of Llama share with it. */
export const SHARED_DEFAULTS = {
  vocab_size: 32000,
  hidden_size: 4096,
  intermediate_size: 11008,
  num_hidden_layers: 32,
  num_attention_heads: 32,
  num_key_value_heads: null as number | null,
  hidden_act: 'silu',
  max_position_embeddings: 2048,
  initializer_range: 0.02,
  rms_norm_eps: 1e-6,
  tie_word_embeddings: false,
  rope_theta: 10000,
  rope_scaling: null as RopeParameters | null,
  rope_parameters: null as RopeParameters | null,
  attention_dropout: 0 as number | null,
  classifier_dropout: null as number | null,
};

/** The settings of Llama, Mistral and Qwen2. */
export type LlamaConfig = PretrainedConfig & typeof SHARED_DEFAULTS & { head_dim?: number | null };

/** What tells the layers of Llama's relatives apart. */
export interface LayerOptions {
  /** Whether the projections of queries, keys and values have a bias. */
  inputBias: boolean;
  outputBias: boolean;
  mlpBias: boolean;
  /** The most tokens that a query sees. */
  window: number | null;
}

const family: ModelFamily = {
  modelType: 'llama',
  baseModelPrefix: 'model',
  defaults: { ...SHARED_DEFAULTS, attention_bias: false, mlp_bias: false, bos_token_id: 1, eos_token_id: 2 },
  fixed: { is_causal: true, rope_interleaved: false },
};

const headSize = (config: LlamaConfig): number =>
  config.head_dim ?? headSizeOf(config.hidden_size, config.num_attention_heads);

/** Attention in which groups of heads share their keys and values. */
export class LlamaAttention extends ProjectedAttention {
  qProj: Linear;
  kProj: Linear;
  vProj: Linear;
  oProj: Linear;

  constructor(config: LlamaConfig, { inputBias, outputBias }: LayerOptions) {
    super(headSize(config), config.attention_dropout ?? 0);
    const { hidden_size: width, num_attention_heads: heads } = config;
    const groups = config.num_key_value_heads ?? heads;
    checkDivisible(new.target, ['num_attention_heads', heads], ['num_key_value_heads', groups]);
    this.qProj = new Linear(width, heads * this.headSize, inputBias);
    this.kProj = new Linear(width, groups * this.headSize, inputBias);
    this.vProj = new Linear(width, groups * this.headSize, inputBias);
    this.oProj = new Linear(heads * this.headSize, width, outputBias);
  }
}

/** The gated feed-forward half of a layer. */
export class LlamaMLP extends ModelPart {
  gateProj: Linear;
  upProj: Linear;
  downProj: Linear;
  actFn: Layer;

  constructor(
    { hidden_size: width, intermediate_size: inner, hidden_act: activation }: LlamaConfig,
    bias: boolean,
  ) {
    super();
    this.gateProj = new Linear(width, inner, bias);
    this.upProj = new Linear(width, inner, bias);
    this.downProj = new Linear(inner, width, bias);
    this.actFn = getActivation(activation);
  }

  override forward(hidden: Tensor): Tensor {
    return this.downProj.forward(
      this.actFn.forward(this.gateProj.forward(hidden)).mul(this.upProj.forward(hidden)),
    );
  }
}

/** The context of attention, with what is visible to the layers that have a window. */
type Context = AttentionContext & { windowed?: AttentionMask };

/** One layer of Llama, Mistral or Qwen2. */
export class LlamaDecoderLayer extends ModelPart {
  selfAttn: LlamaAttention;
  mlp: LlamaMLP;
  inputLayernorm: RMSNorm;
  postAttentionLayernorm: RMSNorm;
  /** @internal The most tokens that a query sees. */
  readonly window: number | null;

  constructor(config: LlamaConfig, options: LayerOptions) {
    super();
    this.selfAttn = new LlamaAttention(config, options);
    this.mlp = new LlamaMLP(config, options.mlpBias);
    this.inputLayernorm = new RMSNorm(config.hidden_size, config.rms_norm_eps);
    this.postAttentionLayernorm = new RMSNorm(config.hidden_size, config.rms_norm_eps);
    this.window = options.window;
  }

  override forward(hidden: Tensor, context: Context): Tensor {
    const own = this.window === null ? context : { ...context, ...context.windowed };
    const attended = hidden.add(this.selfAttn.forward(this.inputLayernorm.forward(hidden), own));
    return attended.add(this.mlp.forward(this.postAttentionLayernorm.forward(attended)));
  }
}

/** Llama without a head. */
export class LlamaModel extends DecoderModel<LlamaConfig> {
  static override readonly family = family;

  embedTokens = new Embedding(this.config.vocab_size, this.config.hidden_size, this.config.pad_token_id);
  layers = new LayerStack(
    this.config.num_hidden_layers,
    (index) => new LlamaDecoderLayer(this.config, this.layerOptions(index)),
  );
  norm = new RMSNorm(this.config.hidden_size, this.config.rms_norm_eps);
  rotaryEmb = new RotaryEmbedding(this.config, headSize(this.config));

  constructor(config?: Partial<LlamaConfig>) {
    super(config);
    initNormal(this, this.config.initializer_range);
  }

  override getInputEmbeddings(): Embedding {
    return this.embedTokens;
  }

  /** @internal How the layer at an index is built. Those with a window all have the same. */
  protected layerOptions(_index: number): LayerOptions {
    const bias = this.config.attention_bias === true;
    return { inputBias: bias, outputBias: bias, mlpBias: this.config.mlp_bias === true, window: null };
  }

  protected decode(inputs: ModelInputs, hiddenStates?: Tensor[]): Tensor {
    const { attentionMask, cache } = inputs;
    const hidden = this.embed(inputs);
    const past = cache?.length ?? 0;
    const rotation = this.rotaryEmb.forward(hidden, this.positionsOf(inputs, hidden), past + hidden.size(1));
    const window = [...this.layers].find((layer) => layer.window !== null)?.window;
    const windowed = window ? causalMask(hidden, { attentionMask, past, window }) : undefined;
    const context: Context = { ...causalMask(hidden, { attentionMask, past }), rotation, cache, windowed };
    return this.norm.forward(this.layers.forward(hidden, context, hiddenStates));
  }
}

/** The bare model for a head whose class names its class as `Body`. */
function bodyOf({ constructor, config }: { constructor: object; config: LlamaConfig }): LlamaModel {
  return new (constructor as { Body: typeof LlamaModel }).Body(config);
}

/** Llama as a language model. */
export class LlamaForCausalLM extends CausalLM<LlamaConfig> {
  static override readonly family = family;
  /** The class of the bare model, which a relative replaces. */
  static readonly Body = LlamaModel;

  model = bodyOf(this);
  lmHead = languageHead(
    this.model.embedTokens,
    this.config.tie_word_embeddings,
    this.config.initializer_range,
  );
}

/** Llama, with a classifier of its last token. */
export class LlamaForSequenceClassification extends SequenceClassifier<LlamaConfig> {
  static override readonly family = family;
  /** The class of the bare model, which a relative replaces. */
  static readonly Body = LlamaModel;

  model = bodyOf(this);
  score = this.labelLayer(this.config.hidden_size, false);

  protected head({ lastHiddenState }: BaseModelOutput, inputs: ModelInputs): Tensor {
    return this.score.forward(this.lastToken(lastHiddenState, inputs));
  }
}

/** Llama, with a classifier of each token. */
export class LlamaForTokenClassification extends TokenClassifier<LlamaConfig> {
  static override readonly family = family;
  /** The class of the bare model, which a relative replaces. */
  static readonly Body = LlamaModel;

  model = bodyOf(this);
  dropout = new Dropout(this.config.classifier_dropout ?? 0.1);
  score = this.labelLayer(this.config.hidden_size, this.config.token_classification_bias !== false);

  protected head({ lastHiddenState }: BaseModelOutput): Tensor {
    return this.score.forward(this.dropout.forward(lastHiddenState));
  }
}
