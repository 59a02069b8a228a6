// BERT (Devlin et al., 2018), which MiniLM, E5 and many others are too.
import { bindArguments, type Arguments } from '../../common/arguments';
import { Dropout, Embedding, LayerNorm, Linear, type Layer } from '../../nn';
import type { Tensor } from '../../tensor';
import { getActivation } from '../blocks/activations';
import { Attention, headSizeOf, type AttentionContext } from '../blocks/attention';
import { paddingMask } from '../blocks/masks';
import { initNormal, ModelPart } from '../blocks/part';
import { LayerStack } from '../blocks/stack';
import type { ModelFamily, PretrainedConfig } from '../config';
import { SequenceClassifier, TokenClassifier } from '../heads';
import type { BaseModelOutput, ModelInputs } from '../inputs';
import { BaseModel } from '../pretrained-model';

const defaults = {
  vocab_size: 30522,
  hidden_size: 768,
  num_hidden_layers: 12,
  num_attention_heads: 12,
  intermediate_size: 3072,
  hidden_act: 'gelu',
  hidden_dropout_prob: 0.1,
  attention_probs_dropout_prob: 0.1,
  classifier_dropout: null as number | null,
  max_position_embeddings: 512,
  type_vocab_size: 2,
  initializer_range: 0.02,
  layer_norm_eps: 1e-12,
};

/** The settings of BERT, RoBERTa and XLM-R. */
export type BertConfig = PretrainedConfig & typeof defaults;

const family: ModelFamily = {
  modelType: 'bert',
  baseModelPrefix: 'bert',
  defaults: { ...defaults, pad_token_id: 0 },
  fixed: { position_embedding_type: 'absolute', is_decoder: false, add_cross_attention: false },
};

/** Adds each token's segment and position to its vector. */
export class BertEmbeddings extends ModelPart {
  wordEmbeddings: Embedding;
  positionEmbeddings: Embedding;
  tokenTypeEmbeddings: Embedding;
  LayerNorm: LayerNorm;
  dropout: Dropout;

  constructor(config: BertConfig, paddingPosition: number | null) {
    super();
    const { hidden_size: width } = config;
    this.wordEmbeddings = new Embedding(config.vocab_size, width, config.pad_token_id);
    this.positionEmbeddings = new Embedding(config.max_position_embeddings, width, paddingPosition);
    this.tokenTypeEmbeddings = new Embedding(config.type_vocab_size, width);
    this.LayerNorm = new LayerNorm(width, config.layer_norm_eps);
    this.dropout = new Dropout(config.hidden_dropout_prob);
  }

  override forward(words: Tensor, positionIds: Tensor, tokenTypeIds?: Tensor): Tensor {
    const segments = this.tokenTypeEmbeddings.forward(tokenTypeIds ?? positionIds.newZeros([1, 1]));
    const sum = words.add(segments).add_(this.positionEmbeddings.forward(positionIds));
    return this.dropout.forward(this.LayerNorm.forward(sum));
  }
}

/** Attention, without its last projection. */
export class BertSelfAttention extends Attention {
  query: Linear;
  key: Linear;
  value: Linear;

  constructor({ hidden_size: width, ...config }: BertConfig) {
    super(headSizeOf(width, config.num_attention_heads), config.attention_probs_dropout_prob);
    this.query = new Linear(width, width);
    this.key = new Linear(width, width);
    this.value = new Linear(width, width);
  }

  override forward(hidden: Tensor, context: AttentionContext): Tensor {
    return this.attend(
      this.query.forward(hidden),
      this.key.forward(hidden),
      this.value.forward(hidden),
      context,
    );
  }
}

/** Ends each half of a layer: a projection, the residual, and a norm. */
export class BertOutput extends ModelPart {
  dense: Linear;
  LayerNorm: LayerNorm;
  dropout: Dropout;

  constructor(config: BertConfig, inFeatures: number) {
    super();
    this.dense = new Linear(inFeatures, config.hidden_size);
    this.LayerNorm = new LayerNorm(config.hidden_size, config.layer_norm_eps);
    this.dropout = new Dropout(config.hidden_dropout_prob);
  }

  override forward(hidden: Tensor, residual: Tensor): Tensor {
    return this.LayerNorm.forward(this.dropout.forward(this.dense.forward(hidden)).add(residual));
  }
}

/** The first half of a layer. */
export class BertAttention extends ModelPart {
  self: BertSelfAttention;
  output: BertOutput;

  constructor(config: BertConfig) {
    super();
    this.self = new BertSelfAttention(config);
    this.output = new BertOutput(config, config.hidden_size);
  }

  override forward(hidden: Tensor, context: AttentionContext): Tensor {
    return this.output.forward(this.self.forward(hidden, context), hidden);
  }
}

/** A projection and an activation. */
export class DenseActivation extends ModelPart {
  dense: Linear;
  activation: Layer;

  constructor(inFeatures: number, outFeatures: number, activation: string) {
    super();
    this.dense = new Linear(inFeatures, outFeatures);
    this.activation = getActivation(activation);
  }

  override forward(hidden: Tensor): Tensor {
    return this.activation.forward(this.dense.forward(hidden));
  }
}

/** One layer of BERT, RoBERTa or XLM-R. */
export class BertLayer extends ModelPart {
  attention: BertAttention;
  intermediate: DenseActivation;
  output: BertOutput;

  constructor(config: BertConfig) {
    super();
    this.attention = new BertAttention(config);
    this.intermediate = new DenseActivation(config.hidden_size, config.intermediate_size, config.hidden_act);
    this.output = new BertOutput(config, config.intermediate_size);
  }

  override forward(hidden: Tensor, context: AttentionContext): Tensor {
    const attended = this.attention.forward(hidden, context);
    return this.output.forward(this.intermediate.forward(attended), attended);
  }
}

/** The layers, under the name that checkpoints give them. */
export class Encoder<Layer extends ModelPart> extends ModelPart {
  constructor(public layer: LayerStack<Layer>) {
    super();
  }

  override forward(hidden: Tensor, context: AttentionContext, hiddenStates?: Tensor[]): Tensor {
    return this.layer.forward(hidden, context, hiddenStates);
  }
}

/** What the constructor of a bare model with a pooler takes after its config. The default is `true`. */
export type PoolerArguments = Arguments<{ addPoolingLayer?: boolean }, ['addPoolingLayer']>;

/** Whether `args` ask for the pooler. */
export const hasPooler = (type: { name: string }, args: PoolerArguments): boolean =>
  bindArguments(`new ${type.name}`, args, { addPoolingLayer: true }).addPoolingLayer;

/** BERT without a head. */
export class BertModel extends BaseModel<BertConfig> {
  static override readonly family = family;

  embeddings: BertEmbeddings;
  encoder: Encoder<BertLayer>;
  pooler: DenseActivation | null;

  constructor(settings?: Partial<BertConfig>, ...args: PoolerArguments) {
    super(settings);
    const { config } = this;
    this.embeddings = new BertEmbeddings(config, this.paddingPosition);
    this.encoder = new Encoder(new LayerStack(config.num_hidden_layers, () => new BertLayer(config)));
    this.pooler = hasPooler(new.target, args)
      ? new DenseActivation(config.hidden_size, config.hidden_size, 'tanh')
      : null;
    initNormal(this, config.initializer_range);
  }

  override getInputEmbeddings(): Embedding {
    return this.embeddings.wordEmbeddings;
  }

  /** @internal The position that padding has, if it has one of its own. */
  protected get paddingPosition(): number | null {
    return null;
  }

  protected compute(inputs: ModelInputs, hiddenStates?: Tensor[]): BaseModelOutput {
    const words = this.embed(inputs);
    const positionIds = this.positionsOf(inputs, words, this.config.max_position_embeddings);
    const embedded = this.embeddings.forward(words, positionIds, inputs.tokenTypeIds);
    const lastHiddenState = this.encoder.forward(
      embedded,
      paddingMask(embedded, inputs.attentionMask),
      hiddenStates,
    );
    if (!this.pooler) return { lastHiddenState };
    return { lastHiddenState, poolerOutput: this.pooler.forward(lastHiddenState.select(1, 0)) };
  }
}

/** The dropout before a classifier. */
export const headDropout = (config: BertConfig): Dropout =>
  new Dropout(config.classifier_dropout ?? config.hidden_dropout_prob);

/** BERT, with a classifier of its pooled output. */
export class BertForSequenceClassification extends SequenceClassifier<BertConfig> {
  static override readonly family = family;

  bert = new BertModel(this.config);
  dropout = headDropout(this.config);
  classifier = this.labelLayer(this.config.hidden_size);

  protected head({ poolerOutput }: BaseModelOutput): Tensor {
    return this.classifier.forward(this.dropout.forward(poolerOutput!));
  }
}

/** BERT, with a classifier of each token. */
export class BertForTokenClassification extends TokenClassifier<BertConfig> {
  static override readonly family = family;

  bert = new BertModel(this.config, { addPoolingLayer: false });
  dropout = headDropout(this.config);
  classifier = this.labelLayer(this.config.hidden_size);

  protected head({ lastHiddenState }: BaseModelOutput): Tensor {
    return this.classifier.forward(this.dropout.forward(lastHiddenState));
  }
}
