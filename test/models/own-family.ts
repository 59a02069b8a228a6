// A family of a user's, and a LightningModule that loads a model where it trains.
import { LightningModule, nn, optim, type Tensor } from 'fulmen';
import {
  Attention,
  AutoModelForCausalLM,
  CausalLM,
  causalMask,
  DecoderModel,
  languageHead,
  LayerStack,
} from 'fulmen/models';
import type { AttentionContext, ModelFamily, ModelInputs, PretrainedConfig } from 'fulmen/models';

const defaults = { vocab_size: 24, width: 8, depth: 2 };
type Config = PretrainedConfig & typeof defaults;
const family: ModelFamily = { modelType: 'mixer', baseModelPrefix: 'body', defaults };

export class Mixer extends Attention {
  static source = __filename;
  inProj: nn.Linear;

  constructor(width: number) {
    super(width / 2, 0);
    this.inProj = new nn.Linear(width, 3 * width);
  }

  override forward(hidden: Tensor, context: AttentionContext): Tensor {
    const [query, key, value] = this.inProj.forward(hidden).chunk(3, -1);
    return hidden.add(this.attend(query, key, value, context));
  }
}

export class MixerModel extends DecoderModel<Config> {
  static source = __filename;
  static override readonly family = family;
  tokenTable = new nn.Embedding(this.config.vocab_size, this.config.width);
  layers = new LayerStack(this.config.depth, () => new Mixer(this.config.width));

  override getInputEmbeddings(): nn.Embedding {
    return this.tokenTable;
  }

  protected decode(inputs: ModelInputs): Tensor {
    const { attentionMask, cache } = inputs;
    const hidden = this.embed(inputs);
    return this.layers.forward(hidden, {
      ...causalMask(hidden, { attentionMask, past: cache?.length }),
      cache,
    });
  }
}

export class MixerForCausalLM extends CausalLM<Config> {
  static source = __filename;
  static override readonly family = family;
  body = new MixerModel(this.config);
  lmHead = languageHead(this.body.tokenTable, false, 0.5);
}

export class LoadedLate extends LightningModule<{ folder: string }> {
  static source = __filename;
  model?: CausalLM;

  override async configureModel(): Promise<void> {
    this.model ??= (await AutoModelForCausalLM.fromPretrained(this.hparams.folder)).train();
  }

  override trainingStep(batch: ModelInputs & { labels: Tensor }): Tensor {
    return this.model!.forward(batch).loss;
  }

  override configureOptimizers() {
    return new optim.SGD(this.parameters(), { lr: 0.1 });
  }
}
