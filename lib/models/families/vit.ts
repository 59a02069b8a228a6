// The Vision Transformer (Dosovitskiy et al., 2020).
import { Conv2d, Dropout, Identity, init, LayerNorm, Linear, type Layer } from '../../nn';
import * as F from '../../nn/functional';
import { emptyParameter, expandSize } from '../../nn/layers/common';
import * as torch from '../../tensor';
import type { Parameter, Tensor } from '../../tensor';
import { getActivation } from '../blocks/activations';
import { headSizeOf, ProjectedAttention, type AttentionContext } from '../blocks/attention';
import { paddingMask } from '../blocks/masks';
import { initNormal, ModelPart } from '../blocks/part';
import { LayerStack } from '../blocks/stack';
import type { ModelFamily, PretrainedConfig } from '../config';
import { ImageClassifier } from '../heads';
import type { BaseModelOutput, ModelInputs } from '../inputs';
import { BaseModel } from '../pretrained-model';
import { DenseActivation, hasPooler, type PoolerArguments } from './bert';

const defaults = {
  hidden_size: 768,
  num_hidden_layers: 12,
  num_attention_heads: 12,
  intermediate_size: 3072,
  hidden_act: 'gelu',
  hidden_dropout_prob: 0,
  attention_probs_dropout_prob: 0,
  initializer_range: 0.02,
  layer_norm_eps: 1e-12,
  image_size: 224 as number | number[],
  patch_size: 16 as number | number[],
  num_channels: 3,
  qkv_bias: true,
  pooler_output_size: null as number | null,
  pooler_act: 'tanh',
};

/** The settings of ViT. */
export type ViTConfig = PretrainedConfig & typeof defaults & { head_dim?: number };

const family: ModelFamily = {
  modelType: 'vit',
  baseModelPrefix: 'vit',
  defaults,
  // Files keep the names that every release of `transformers` reads.
  renames: [
    ['encoder.layer.', 'layers.'],
    ['attention.attention.query', 'attention.q_proj'],
    ['attention.attention.key', 'attention.k_proj'],
    ['attention.attention.value', 'attention.v_proj'],
    ['attention.output.dense', 'attention.o_proj'],
    ['intermediate.dense', 'mlp.fc1'],
    ['output.dense', 'mlp.fc2'],
  ],
};

/** Turns each patch of an image into a vector. */
export class ViTPatchEmbeddings extends ModelPart {
  projection: Conv2d;

  constructor({ num_channels: channels, hidden_size: width, patch_size: patch }: ViTConfig) {
    super();
    this.projection = new Conv2d(channels, width, patch, patch);
  }

  /** From images to `[batch, width, rows, columns]`. */
  override forward(images: Tensor): Tensor {
    return this.projection.forward(images);
  }
}

/** The patches after a class token, each with its position added. */
export class ViTEmbeddings extends ModelPart {
  clsToken: Parameter;
  positionEmbeddings: Parameter;
  patchEmbeddings: ViTPatchEmbeddings;
  dropout: Dropout;
  private readonly imageSize: number[];
  /** The rows and columns of patches in an image of that size. */
  private readonly grid: number[];

  constructor(config: ViTConfig) {
    super();
    const patch = expandSize(new.target, 'patch_size', config.patch_size, 2, 1);
    this.imageSize = expandSize(new.target, 'image_size', config.image_size, 2, 1);
    this.grid = this.imageSize.map((side, i) => Math.floor(side / patch[i]));
    const table = (length: number): Parameter =>
      init.truncNormal_(emptyParameter([1, length, config.hidden_size], {}), 0, config.initializer_range);
    this.clsToken = table(1);
    this.positionEmbeddings = table(1 + this.grid[0] * this.grid[1]);
    this.patchEmbeddings = new ViTPatchEmbeddings(config);
    this.dropout = new Dropout(config.hidden_dropout_prob);
  }

  override forward(images: Tensor, interpolates = false): Tensor {
    const size = images.shape.slice(2);
    const fits = size.every((side, i) => side === this.imageSize[i]);
    if (!fits && !interpolates) {
      throw new RangeError(
        `ViTModel: the images are ${size.join(' × ')}, and the model takes ${this.imageSize.join(' × ')}. Resize them, or pass interpolatePosEncoding: true.`,
      );
    }
    const patches = this.patchEmbeddings.forward(images.to(this.clsToken.dtype));
    const tokens = torch.cat(
      [this.clsToken.expand([images.size(0), -1, -1]), patches.flatten(2).transpose(1, 2)],
      1,
    );
    return this.dropout.forward(
      tokens.add(fits ? this.positionEmbeddings : this.positionsFor(patches.shape.slice(2))),
    );
  }

  private positionsFor(grid: number[]): Tensor {
    const trained = this.positionEmbeddings.get(':', '1:').transpose(1, 2).unflatten(2, this.grid);
    const resized = F.interpolate(trained, { size: grid, mode: 'bicubic', alignCorners: false });
    return torch.cat([this.positionEmbeddings.narrow(1, 0, 1), resized.flatten(2).transpose(1, 2)], 1);
  }
}

/** Attention with its four projections. */
export class ViTAttention extends ProjectedAttention {
  qProj: Linear;
  kProj: Linear;
  vProj: Linear;
  oProj: Linear;

  constructor({ hidden_size: width, num_attention_heads: heads, qkv_bias: bias, ...config }: ViTConfig) {
    super(config.head_dim ?? headSizeOf(width, heads), config.attention_probs_dropout_prob);
    this.qProj = new Linear(width, heads * this.headSize, bias);
    this.kProj = new Linear(width, heads * this.headSize, bias);
    this.vProj = new Linear(width, heads * this.headSize, bias);
    this.oProj = new Linear(heads * this.headSize, width);
  }
}

/** The feed-forward half of a layer. */
export class ViTMLP extends ModelPart {
  fc1: Linear;
  fc2: Linear;
  activationFn: Layer;

  constructor(config: ViTConfig) {
    super();
    this.fc1 = new Linear(config.hidden_size, config.intermediate_size);
    this.fc2 = new Linear(config.intermediate_size, config.hidden_size);
    this.activationFn = getActivation(config.hidden_act);
  }

  override forward(hidden: Tensor): Tensor {
    return this.fc2.forward(this.activationFn.forward(this.fc1.forward(hidden)));
  }
}

/** One layer of ViT. */
export class ViTLayer extends ModelPart {
  attention: ViTAttention;
  layernormBefore: LayerNorm;
  layernormAfter: LayerNorm;
  mlp: ViTMLP;
  dropout: Dropout;

  constructor(config: ViTConfig) {
    super();
    this.attention = new ViTAttention(config);
    this.layernormBefore = new LayerNorm(config.hidden_size, config.layer_norm_eps);
    this.layernormAfter = new LayerNorm(config.hidden_size, config.layer_norm_eps);
    this.mlp = new ViTMLP(config);
    this.dropout = new Dropout(config.hidden_dropout_prob);
  }

  override forward(hidden: Tensor, context: AttentionContext): Tensor {
    const attended = hidden.add(
      this.dropout.forward(this.attention.forward(this.layernormBefore.forward(hidden), context)),
    );
    return attended.add(this.dropout.forward(this.mlp.forward(this.layernormAfter.forward(attended))));
  }
}

/** ViT without a head. */
export class ViTModel extends BaseModel<ViTConfig> {
  static override readonly family = family;

  embeddings = new ViTEmbeddings(this.config);
  layers = new LayerStack(this.config.num_hidden_layers, () => new ViTLayer(this.config));
  layernorm = new LayerNorm(this.config.hidden_size, this.config.layer_norm_eps);
  pooler: DenseActivation | null;

  constructor(config?: Partial<ViTConfig>, ...args: PoolerArguments) {
    super(config);
    const { hidden_size: width, pooler_output_size: pooled, pooler_act: activation } = this.config;
    this.pooler = hasPooler(new.target, args)
      ? new DenseActivation(width, pooled ?? width, activation)
      : null;
    initNormal(this, this.config.initializer_range);
  }

  override get inputNames(): readonly (keyof ModelInputs)[] {
    return ['pixelValues', 'interpolatePosEncoding', 'outputHiddenStates'];
  }

  protected compute(inputs: ModelInputs, hiddenStates?: Tensor[]): BaseModelOutput {
    const embedded = this.embeddings.forward(inputs.pixelValues!, inputs.interpolatePosEncoding);
    const lastHiddenState = this.layernorm.forward(
      this.layers.forward(embedded, paddingMask(embedded), hiddenStates),
    );
    if (!this.pooler) return { lastHiddenState };
    return { lastHiddenState, poolerOutput: this.pooler.forward(lastHiddenState.select(1, 0)) };
  }
}

/** ViT, with a classifier of its class token. With no labels, that token's state stands for the logits. */
export class ViTForImageClassification extends ImageClassifier<ViTConfig> {
  static override readonly family = family;

  vit = new ViTModel(this.config, { addPoolingLayer: false });
  classifier: Layer = this.config.num_labels > 0 ? this.labelLayer(this.config.hidden_size) : new Identity();

  protected head({ lastHiddenState }: BaseModelOutput): Tensor {
    return this.classifier.forward(lastHiddenState.select(1, 0));
  }
}
