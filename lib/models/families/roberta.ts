// RoBERTa (Liu et al., 2019) and XLM-R: BERT with positions that skip padding, and another head.
import { Linear, type Dropout } from '../../nn';
import type { Tensor } from '../../tensor';
import { initNormal, ModelPart } from '../blocks/part';
import type { ModelFamily } from '../config';
import { SequenceClassifier, TokenClassifier } from '../heads';
import type { BaseModelOutput, ModelInputs } from '../inputs';
import { BertModel, headDropout, type BertConfig } from './bert';

const tokens = { pad_token_id: 1, bos_token_id: 0, eos_token_id: 2 };

const family: ModelFamily = {
  ...BertModel.family,
  modelType: 'roberta',
  baseModelPrefix: 'roberta',
  defaults: { ...BertModel.family.defaults, ...tokens, vocab_size: 50265 },
};

const multilingual: ModelFamily = {
  ...family,
  modelType: 'xlm-roberta',
  defaults: { ...BertModel.family.defaults, ...tokens },
};

/** RoBERTa without a head. */
export class RobertaModel extends BertModel {
  static override readonly family = family;

  /** @internal */
  protected override get paddingPosition(): number {
    return this.config.pad_token_id ?? tokens.pad_token_id;
  }

  /** Tokens are counted from the position after that of padding. */
  protected override positionsOf(inputs: ModelInputs, embedded: Tensor, limit: number): Tensor {
    if (inputs.positionIds) return inputs.positionIds;
    const padding = this.embeddings.positionEmbeddings.paddingIdx!;
    const places = super.positionsOf(inputs, embedded, limit - padding - 1);
    const isToken = inputs.inputIds?.ne(padding);
    return isToken ? isToken.cumsum(1).mul_(isToken).add_(padding) : places.add_(padding + 1);
  }
}

/** Classifies one vector for each sample, through a hidden layer. */
export class ClassificationHead extends ModelPart {
  dense: Linear;
  outProj: Linear;

  constructor(
    width: number,
    numLabels: number,
    public dropout: Dropout,
  ) {
    super();
    this.dense = new Linear(width, width);
    this.outProj = new Linear(width, numLabels);
  }

  override forward(features: Tensor): Tensor {
    const hidden = this.dense.forward(this.dropout.forward(features)).tanh();
    return this.outProj.forward(this.dropout.forward(hidden));
  }
}

/** RoBERTa, with a classifier of its first token. */
export class RobertaForSequenceClassification extends SequenceClassifier<BertConfig> {
  static override readonly family = family;

  roberta = new RobertaModel(this.config, { addPoolingLayer: false });
  classifier = initNormal(
    new ClassificationHead(this.config.hidden_size, this.config.num_labels, headDropout(this.config)),
    this.config.initializer_range,
  );

  protected head({ lastHiddenState }: BaseModelOutput): Tensor {
    return this.classifier.forward(lastHiddenState.select(1, 0));
  }
}

/** RoBERTa, with a classifier of each token. */
export class RobertaForTokenClassification extends TokenClassifier<BertConfig> {
  static override readonly family = family;

  roberta = new RobertaModel(this.config, { addPoolingLayer: false });
  dropout = headDropout(this.config);
  classifier = this.labelLayer(this.config.hidden_size);

  protected head({ lastHiddenState }: BaseModelOutput): Tensor {
    return this.classifier.forward(this.dropout.forward(lastHiddenState));
  }
}

/** XLM-R without a head. */
export class XLMRobertaModel extends RobertaModel {
  static override readonly family = multilingual;
}

/** XLM-R, with a classifier of its first token. */
export class XLMRobertaForSequenceClassification extends RobertaForSequenceClassification {
  static override readonly family = multilingual;
}

/** XLM-R, with a classifier of each token. */
export class XLMRobertaForTokenClassification extends RobertaForTokenClassification {
  static override readonly family = multilingual;
}
