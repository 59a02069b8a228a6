// ResNet (He et al., 2015), in its version 1.5.
import { checkChoice } from '../../common/arguments';
import * as nn from '../../nn';
import type { Tensor } from '../../tensor';
import { getActivation } from '../blocks/activations';
import { ModelPart } from '../blocks/part';
import { repeat } from '../blocks/stack';
import type { ModelFamily, PretrainedConfig } from '../config';
import { ImageClassifier } from '../heads';
import type { BaseModelOutput, ModelInputs } from '../inputs';
import { BaseModel } from '../pretrained-model';

const defaults = {
  num_channels: 3,
  embedding_size: 64,
  hidden_sizes: [256, 512, 1024, 2048],
  depths: [3, 4, 6, 3],
  layer_type: 'bottleneck',
  hidden_act: 'relu',
  downsample_in_first_stage: false,
  downsample_in_bottleneck: false,
};

/** The settings of ResNet. */
export type ResNetConfig = PretrainedConfig & typeof defaults;

const family: ModelFamily = { modelType: 'resnet', baseModelPrefix: 'resnet', defaults };

/** A convolution, a batch norm and an activation. */
export class ResNetConvLayer extends ModelPart {
  convolution: nn.Conv2d;
  normalization: nn.BatchNorm2d;
  activation: nn.Layer;

  constructor(
    inChannels: number,
    outChannels: number,
    kernelSize: number,
    stride: number,
    activation = 'relu',
  ) {
    super();
    const padding = Math.floor(kernelSize / 2);
    this.convolution = new nn.Conv2d(inChannels, outChannels, kernelSize, { stride, padding, bias: false });
    this.normalization = new nn.BatchNorm2d(outChannels);
    this.activation = getActivation(activation);
    nn.init.kaimingNormal_(this.convolution.weight, { mode: 'fan_out', nonlinearity: 'relu' });
  }

  override forward(input: Tensor): Tensor {
    return this.activation.forward(this.normalization.forward(this.convolution.forward(input)));
  }
}

/** The stem, which divides each side of an image by four. */
export class ResNetEmbeddings extends ModelPart {
  embedder: ResNetConvLayer;
  pooler = new nn.MaxPool2d(3, 2, 1);

  constructor(config: ResNetConfig) {
    super();
    this.embedder = new ResNetConvLayer(config.num_channels, config.embedding_size, 7, 2, config.hidden_act);
  }

  override forward(images: Tensor): Tensor {
    return this.pooler.forward(this.embedder.forward(images.to(this.embedder.convolution.weight.dtype)));
  }
}

function basic(inChannels: number, outChannels: number, stride: number): ResNetConvLayer[] {
  return [
    new ResNetConvLayer(inChannels, outChannels, 3, stride),
    new ResNetConvLayer(outChannels, outChannels, 3, 1, 'linear'),
  ];
}

function bottleneck(
  inChannels: number,
  outChannels: number,
  stride: number,
  stridesFirst: boolean,
): ResNetConvLayer[] {
  const narrow = Math.floor(outChannels / 4);
  return [
    new ResNetConvLayer(inChannels, narrow, 1, stridesFirst ? stride : 1),
    new ResNetConvLayer(narrow, narrow, 3, stridesFirst ? 1 : stride),
    new ResNetConvLayer(narrow, outChannels, 1, 1, 'linear'),
  ];
}

/** One residual block, of either kind. */
export class ResNetLayer extends ModelPart {
  shortcut: nn.Layer;
  layer: nn.Sequential;
  activation: nn.Layer;

  constructor(config: ResNetConfig, inChannels: number, outChannels: number, stride: number) {
    super();
    const kind = checkChoice('ResNetModel', 'layer_type', config.layer_type, ['basic', 'bottleneck']);
    const keepsShape = inChannels === outChannels && stride === 1;
    this.shortcut = keepsShape
      ? new nn.Identity()
      : new ResNetConvLayer(inChannels, outChannels, 1, stride, 'linear');
    const convolutions = { basic, bottleneck }[kind](
      inChannels,
      outChannels,
      stride,
      config.downsample_in_bottleneck,
    );
    this.layer = new nn.Sequential(...convolutions);
    this.activation = getActivation(config.hidden_act);
  }

  override forward(input: Tensor): Tensor {
    return this.activation.forward(this.layer.forward(input).add(this.shortcut.forward(input)));
  }
}

/** The blocks of one resolution. */
export class ResNetStage extends ModelPart {
  layers: nn.Sequential;

  constructor(config: ResNetConfig, index: number) {
    super();
    const [before, channels] = [config.embedding_size, ...config.hidden_sizes].slice(index);
    const stride = index > 0 || config.downsample_in_first_stage ? 2 : 1;
    const make = (depth: number): ResNetLayer =>
      depth === 0
        ? new ResNetLayer(config, before, channels, stride)
        : new ResNetLayer(config, channels, channels, 1);
    this.layers = new nn.Sequential(...repeat(config.depths[index], make));
  }

  override forward(input: Tensor): Tensor {
    return this.layers.forward(input);
  }
}

/** The stages. */
export class ResNetEncoder extends ModelPart {
  stages: nn.ModuleList<ResNetStage>;

  constructor(config: ResNetConfig) {
    super();
    this.stages = new nn.ModuleList(
      repeat(config.hidden_sizes.length, (index) => new ResNetStage(config, index)),
    );
  }

  override forward(hidden: Tensor, hiddenStates?: Tensor[]): Tensor {
    hiddenStates?.push(hidden);
    for (const stage of this.stages) {
      hidden = stage.forward(hidden);
      hiddenStates?.push(hidden);
    }
    return hidden;
  }
}

/** ResNet without a head. */
export class ResNetModel extends BaseModel<ResNetConfig> {
  static override readonly family = family;

  embedder = new ResNetEmbeddings(this.config);
  encoder = new ResNetEncoder(this.config);
  pooler = new nn.AdaptiveAvgPool2d([1, 1]);

  override get inputNames(): readonly (keyof ModelInputs)[] {
    return ['pixelValues', 'outputHiddenStates'];
  }

  protected compute({ pixelValues }: ModelInputs, hiddenStates?: Tensor[]): BaseModelOutput {
    const lastHiddenState = this.encoder.forward(this.embedder.forward(pixelValues!), hiddenStates);
    return { lastHiddenState, poolerOutput: this.pooler.forward(lastHiddenState) };
  }
}

/** ResNet, with a classifier of its pooled features. With no labels, those stand for the logits. */
export class ResNetForImageClassification extends ImageClassifier<ResNetConfig> {
  static override readonly family = family;

  resnet = new ResNetModel(this.config);
  classifier = new nn.Sequential(
    new nn.Flatten(),
    this.config.num_labels > 0
      ? new nn.Linear(this.config.hidden_sizes.at(-1)!, this.config.num_labels)
      : new nn.Identity(),
  );

  protected head({ poolerOutput }: BaseModelOutput): Tensor {
    return this.classifier.forward(poolerOutput!);
  }
}
