// DistilBERT (Sanh et al., 2019): BERT without segments or a pooler, under other names.
import { Dropout, Embedding, LayerNorm, Linear, type Layer } from '../../nn';
import { initOrDefer } from '../../nn/deferred-init';
import * as torch from '../../tensor';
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
import { Encoder } from './bert';

const defaults = {
  vocab_size: 30522,
  max_position_embeddings: 512,
  sinusoidal_pos_embds: false,
  n_layers: 6,
  n_heads: 12,
  dim: 768,
  hidden_dim: 3072,
  dropout: 0.1,
  attention_dropout: 0.1,
  seq_classif_dropout: 0.2,
  activation: 'gelu',
  initializer_range: 0.02,
};

/** The settings of DistilBERT. */
export type DistilBertConfig = PretrainedConfig & typeof defaults;

const family: ModelFamily = {
  modelType: 'distilbert',
  baseModelPrefix: 'distilbert',
  defaults: { ...defaults, pad_token_id: 0 },
  aliases: { hidden_size: 'dim', num_attention_heads: 'n_heads', num_hidden_layers: 'n_layers' },
};

const EPSILON = 1e-12;

/** Fills `table` with the sines and cosines of the first Transformer, in turns. */
function fillSinusoids(table: Tensor): void {
  const [positions, width] = table.shape;
  const [rows, columns] = [positions, width].map((length) => torch.arange(length, { dtype: 'float64' }));
  const isOdd = columns.remainder(2);
  const angles = rows.outer(torch.pow(10000, columns.sub(isOdd).div_(-width)));
  table.detach().copy_(angles.add_(isOdd.mul(Math.PI / 2)).sin_());
}

/** Adds each token's position to its vector. */
export class DistilBertEmbeddings extends ModelPart {
  wordEmbeddings: Embedding;
  positionEmbeddings: Embedding;
  LayerNorm: LayerNorm;
  dropout: Dropout;

  constructor(config: DistilBertConfig) {
    super();
    this.wordEmbeddings = new Embedding(config.vocab_size, config.dim, config.pad_token_id);
    this.positionEmbeddings = new Embedding(config.max_position_embeddings, config.dim);
    this.LayerNorm = new LayerNorm(config.dim, EPSILON);
    this.dropout = new Dropout(config.dropout);
  }

  override forward(words: Tensor, positionIds: Tensor): Tensor {
    return this.dropout.forward(
      this.LayerNorm.forward(words.add(this.positionEmbeddings.forward(positionIds))),
    );
  }
}

/** Attention with its four projections. */
export class DistilBertSelfAttention extends Attention {
  qLin: Linear;
  kLin: Linear;
  vLin: Linear;
  outLin: Linear;

  constructor({ dim, n_heads: heads, attention_dropout: dropout }: DistilBertConfig) {
    super(headSizeOf(dim, heads), dropout);
    this.qLin = new Linear(dim, dim);
    this.kLin = new Linear(dim, dim);
    this.vLin = new Linear(dim, dim);
    this.outLin = new Linear(dim, dim);
  }

  override forward(hidden: Tensor, context: AttentionContext): Tensor {
    const mixed = this.attend(
      this.qLin.forward(hidden),
      this.kLin.forward(hidden),
      this.vLin.forward(hidden),
      context,
    );
    return this.outLin.forward(mixed);
  }
}

/** The feed-forward half of a layer. */
export class DistilBertFFN extends ModelPart {
  lin1: Linear;
  lin2: Linear;
  activation: Layer;
  dropout: Dropout;

  constructor(config: DistilBertConfig) {
    super();
    this.lin1 = new Linear(config.dim, config.hidden_dim);
    this.lin2 = new Linear(config.hidden_dim, config.dim);
    this.activation = getActivation(config.activation);
    this.dropout = new Dropout(config.dropout);
  }

  override forward(hidden: Tensor): Tensor {
    return this.dropout.forward(this.lin2.forward(this.activation.forward(this.lin1.forward(hidden))));
  }
}

/** One layer of DistilBERT. */
export class DistilBertLayer extends ModelPart {
  attention: DistilBertSelfAttention;
  saLayerNorm: LayerNorm;
  ffn: DistilBertFFN;
  outputLayerNorm: LayerNorm;

  constructor(config: DistilBertConfig) {
    super();
    this.attention = new DistilBertSelfAttention(config);
    this.saLayerNorm = new LayerNorm(config.dim, EPSILON);
    this.ffn = new DistilBertFFN(config);
    this.outputLayerNorm = new LayerNorm(config.dim, EPSILON);
  }

  override forward(hidden: Tensor, context: AttentionContext): Tensor {
    const attended = this.saLayerNorm.forward(this.attention.forward(hidden, context).add(hidden));
    return this.outputLayerNorm.forward(this.ffn.forward(attended).add(attended));
  }
}

/** DistilBERT without a head. */
export class DistilBertModel extends BaseModel<DistilBertConfig> {
  static override readonly family = family;

  embeddings = new DistilBertEmbeddings(this.config);
  transformer = new Encoder(new LayerStack(this.config.n_layers, () => new DistilBertLayer(this.config)));

  constructor(config?: Partial<DistilBertConfig>) {
    super(config);
    initNormal(this, this.config.initializer_range);
    const { weight } = this.embeddings.positionEmbeddings;
    if (this.config.sinusoidal_pos_embds) initOrDefer(weight, () => torch.scope(() => fillSinusoids(weight)));
  }

  override getInputEmbeddings(): Embedding {
    return this.embeddings.wordEmbeddings;
  }

  protected compute(inputs: ModelInputs, hiddenStates?: Tensor[]): BaseModelOutput {
    const words = this.embed(inputs);
    const embedded = this.embeddings.forward(
      words,
      this.positionsOf(inputs, words, this.config.max_position_embeddings),
    );
    const context = paddingMask(embedded, inputs.attentionMask);
    return { lastHiddenState: this.transformer.forward(embedded, context, hiddenStates) };
  }
}

/** DistilBERT, with a classifier of its first token. */
export class DistilBertForSequenceClassification extends SequenceClassifier<DistilBertConfig> {
  static override readonly family = family;

  distilbert = new DistilBertModel(this.config);
  preClassifier = initNormal(new Linear(this.config.dim, this.config.dim), this.config.initializer_range);
  classifier = this.labelLayer(this.config.dim);
  dropout = new Dropout(this.config.seq_classif_dropout);

  protected head({ lastHiddenState }: BaseModelOutput): Tensor {
    const pooled = this.preClassifier.forward(lastHiddenState.select(1, 0)).relu();
    return this.classifier.forward(this.dropout.forward(pooled));
  }
}

/** DistilBERT, with a classifier of each token. */
export class DistilBertForTokenClassification extends TokenClassifier<DistilBertConfig> {
  static override readonly family = family;

  distilbert = new DistilBertModel(this.config);
  dropout = new Dropout(this.config.dropout);
  classifier = this.labelLayer(this.config.dim);

  protected head({ lastHiddenState }: BaseModelOutput): Tensor {
    return this.classifier.forward(this.dropout.forward(lastHiddenState));
  }
}
