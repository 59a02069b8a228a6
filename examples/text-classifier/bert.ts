// BERT, of which MiniLM is a small one. Fields have the names that `transformers` uses.
import { F, loadPretrained, loadPretrainedConfig, nn, torch, type Tensor } from 'fulmen';
import { group } from '../support/group';

/** The part of `config.json` that shapes the model. */
export interface BertConfig {
  vocab_size: number;
  max_position_embeddings: number;
  type_vocab_size: number;
  hidden_size: number;
  intermediate_size: number;
  num_attention_heads: number;
  num_hidden_layers: number;
  layer_norm_eps: number;
  hidden_dropout_prob: number;
  attention_probs_dropout_prob: number;
}

const layerNorm = (config: BertConfig) =>
  new nn.LayerNorm(config.hidden_size, { eps: config.layer_norm_eps });

/** Projects an update to the model's width, adds it to `x` and normalises. */
class Output extends nn.Module {
  dense;
  dropout;
  LayerNorm;

  constructor(width: number, config: BertConfig) {
    super();
    this.dense = new nn.Linear(width, config.hidden_size);
    this.dropout = new nn.Dropout(config.hidden_dropout_prob);
    this.LayerNorm = layerNorm(config);
  }

  override forward(update: Tensor, x: Tensor): Tensor {
    return this.LayerNorm.forward(x.add(this.dropout.forward(this.dense.forward(update))));
  }
}

class Layer extends nn.Module {
  static override scoped = true;
  attention;
  intermediate;
  output;

  constructor(readonly config: BertConfig) {
    super();
    const { hidden_size: width, intermediate_size: inner } = config;
    const [query, key, value] = [0, 1, 2].map(() => new nn.Linear(width, width));
    this.attention = group({ self: group({ query, key, value }), output: new Output(width, config) });
    this.intermediate = group({ dense: new nn.Linear(width, inner) });
    this.output = new Output(inner, config);
  }

  override forward(x: Tensor, attnMask: Tensor): Tensor {
    const { query, key, value } = this.attention.self;
    const [q, k, v] = [query, key, value].map((layer) =>
      layer.forward(x).unflatten(2, [this.config.num_attention_heads, -1]).transpose(1, 2),
    );
    const dropoutP = this.training ? this.config.attention_probs_dropout_prob : 0;
    const attended = F.scaledDotProductAttention(q, k, v, { attnMask, dropoutP });
    x = this.attention.output.forward(attended.transpose(1, 2).flatten(2), x);
    return this.output.forward(F.gelu(this.intermediate.dense.forward(x)), x);
  }
}

export class Bert extends nn.Module {
  embeddings;
  encoder;

  constructor(readonly config: BertConfig) {
    super();
    const table = (size: number) => new nn.Embedding(size, config.hidden_size);
    this.embeddings = group({
      word_embeddings: table(config.vocab_size),
      position_embeddings: table(config.max_position_embeddings),
      token_type_embeddings: table(config.type_vocab_size),
      LayerNorm: layerNorm(config),
    });
    this.encoder = group({
      layer: Array.from({ length: config.num_hidden_layers }, () => new Layer(config)),
    });
  }

  /** The model of a folder or a Hugging Face name, without its pooler or head. */
  static async fromPretrained(source: string): Promise<Bert> {
    const model = new Bert(await loadPretrainedConfig<BertConfig>(source));
    const keyMap = { pooler: null, classifier: null, 'embeddings.position_ids': null };
    await loadPretrained(model, source, { keyMap });
    return model;
  }

  /** A vector for each token of `ids`. `mask` is false at the padding. */
  override forward(ids: Tensor, mask: Tensor): Tensor {
    const { word_embeddings, position_embeddings, token_type_embeddings, LayerNorm } = this.embeddings;
    const embedded = word_embeddings
      .forward(ids)
      .add(token_type_embeddings.forward(torch.zerosLike(ids)))
      .add(position_embeddings.forward(torch.arange(ids.size(1), { device: ids.device })));
    const x = F.dropout(LayerNorm.forward(embedded), this.config.hidden_dropout_prob, this.training);
    const attnMask = mask.get(':', null, null);
    return this.encoder.layer.reduce((hidden, layer) => layer.forward(hidden, attnMask), x);
  }
}
