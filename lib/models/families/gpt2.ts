// GPT-2 (Radford et al., 2019).
import { Dropout, Embedding, LayerNorm, type Layer } from '../../nn';
import { TransposedLinear } from '../../pretrained';
import type { Tensor } from '../../tensor';
import { getActivation } from '../blocks/activations';
import { Attention, headSizeOf, type AttentionContext } from '../blocks/attention';
import { causalMask } from '../blocks/masks';
import { initNormal, languageHead, ModelPart } from '../blocks/part';
import { LayerStack } from '../blocks/stack';
import type { ModelFamily, PretrainedConfig } from '../config';
import { SequenceClassifier, TokenClassifier } from '../heads';
import type { BaseModelOutput, ModelInputs } from '../inputs';
import { CausalLM } from '../language-models';
import { DecoderModel } from '../pretrained-model';

const defaults = {
  vocab_size: 50257,
  n_positions: 1024,
  n_embd: 768,
  n_layer: 12,
  n_head: 12,
  n_inner: null as number | null,
  activation_function: 'gelu_new',
  resid_pdrop: 0.1,
  embd_pdrop: 0.1,
  attn_pdrop: 0.1,
  classifier_dropout: null as number | null,
  layer_norm_epsilon: 1e-5,
  initializer_range: 0.02,
  scale_attn_weights: true,
  scale_attn_by_inverse_layer_idx: false,
  tie_word_embeddings: true,
};

/** The settings of GPT-2. */
export type GPT2Config = PretrainedConfig & typeof defaults;

const family: ModelFamily = {
  modelType: 'gpt2',
  baseModelPrefix: 'transformer',
  defaults: { ...defaults, bos_token_id: 50256, eos_token_id: 50256 },
  aliases: {
    hidden_size: 'n_embd',
    max_position_embeddings: 'n_positions',
    num_attention_heads: 'n_head',
    num_hidden_layers: 'n_layer',
  },
  fixed: { add_cross_attention: false, is_causal: true },
  ignoredKeys: /\.attn\.(masked_)?bias$/,
};

/** Attention with one projection for queries, keys and values. */
export class GPT2Attention extends Attention {
  cAttn: TransposedLinear;
  cProj: TransposedLinear;
  residDropout: Dropout;

  constructor({ n_embd: width, ...config }: GPT2Config, index: number) {
    const headSize = headSizeOf(width, config.n_head);
    const scale = config.scale_attn_weights ? headSize ** -0.5 : 1;
    super(headSize, config.attn_pdrop, config.scale_attn_by_inverse_layer_idx ? scale / (index + 1) : scale);
    this.cAttn = new TransposedLinear(width, 3 * width);
    this.cProj = new TransposedLinear(width, width);
    this.residDropout = new Dropout(config.resid_pdrop);
  }

  override forward(hidden: Tensor, context: AttentionContext): Tensor {
    const [query, key, value] = this.cAttn.forward(hidden).chunk(3, -1);
    return this.residDropout.forward(this.cProj.forward(this.attend(query, key, value, context)));
  }
}

/** The feed-forward half of a block. */
export class GPT2MLP extends ModelPart {
  cFc: TransposedLinear;
  cProj: TransposedLinear;
  act: Layer;
  dropout: Dropout;

  constructor(config: GPT2Config) {
    super();
    const inner = config.n_inner ?? 4 * config.n_embd;
    this.cFc = new TransposedLinear(config.n_embd, inner);
    this.cProj = new TransposedLinear(inner, config.n_embd);
    this.act = getActivation(config.activation_function);
    this.dropout = new Dropout(config.resid_pdrop);
  }

  override forward(hidden: Tensor): Tensor {
    return this.dropout.forward(this.cProj.forward(this.act.forward(this.cFc.forward(hidden))));
  }
}

/** One layer of GPT-2. */
export class GPT2Block extends ModelPart {
  ln_1: LayerNorm;
  attn: GPT2Attention;
  ln_2: LayerNorm;
  mlp: GPT2MLP;

  constructor(config: GPT2Config, index: number) {
    super();
    this.ln_1 = new LayerNorm(config.n_embd, config.layer_norm_epsilon);
    this.attn = new GPT2Attention(config, index);
    this.ln_2 = new LayerNorm(config.n_embd, config.layer_norm_epsilon);
    this.mlp = new GPT2MLP(config);
  }

  override forward(hidden: Tensor, context: AttentionContext): Tensor {
    const attended = hidden.add(this.attn.forward(this.ln_1.forward(hidden), context));
    return attended.add(this.mlp.forward(this.ln_2.forward(attended)));
  }
}

/** GPT-2 without a head. */
export class GPT2Model extends DecoderModel<GPT2Config> {
  static override readonly family = family;

  wte = new Embedding(this.config.vocab_size, this.config.n_embd);
  wpe = new Embedding(this.config.n_positions, this.config.n_embd);
  drop = new Dropout(this.config.embd_pdrop);
  h = new LayerStack(this.config.n_layer, (index) => new GPT2Block(this.config, index));
  lnF = new LayerNorm(this.config.n_embd, this.config.layer_norm_epsilon);

  constructor(config?: Partial<GPT2Config>) {
    super(config);
    const { initializer_range: std, n_layer: layers } = this.config;
    initNormal(this, std);
    // The projections that add to the residual stream start smaller, the more of them there are.
    for (const { attn, mlp } of this.h)
      for (const { cProj } of [attn, mlp]) initNormal(cProj, std / Math.sqrt(2 * layers));
  }

  override getInputEmbeddings(): Embedding {
    return this.wte;
  }

  protected decode(inputs: ModelInputs, hiddenStates?: Tensor[]): Tensor {
    const { attentionMask, tokenTypeIds, cache } = inputs;
    const words = this.embed(inputs);
    const placed = words.add(this.wpe.forward(this.positionsOf(inputs, words, this.config.n_positions)));
    const hidden = this.drop.forward(tokenTypeIds ? placed.add(this.wte.forward(tokenTypeIds)) : placed);
    const context = { ...causalMask(hidden, { attentionMask, past: cache?.length }), cache };
    return this.lnF.forward(this.h.forward(hidden, context, hiddenStates));
  }
}

/** GPT-2 as a language model. */
export class GPT2LMHeadModel extends CausalLM<GPT2Config> {
  static override readonly family = family;

  transformer = new GPT2Model(this.config);
  lmHead = languageHead(this.transformer.wte, this.config.tie_word_embeddings, this.config.initializer_range);
}

/** GPT-2, with a classifier of its last token. */
export class GPT2ForSequenceClassification extends SequenceClassifier<GPT2Config> {
  static override readonly family = family;

  transformer = new GPT2Model(this.config);
  score = this.labelLayer(this.config.n_embd, false);

  protected head({ lastHiddenState }: BaseModelOutput, inputs: ModelInputs): Tensor {
    return this.score.forward(this.lastToken(lastHiddenState, inputs));
  }
}

/** GPT-2, with a classifier of each token. */
export class GPT2ForTokenClassification extends TokenClassifier<GPT2Config> {
  static override readonly family = family;

  transformer = new GPT2Model(this.config);
  dropout = new Dropout(this.config.classifier_dropout ?? 0.1);
  classifier = this.labelLayer(this.config.n_embd);

  protected head({ lastHiddenState }: BaseModelOutput): Tensor {
    return this.classifier.forward(this.dropout.forward(lastHiddenState));
  }
}
