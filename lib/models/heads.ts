// Models with a head. A family gives the layers and `head`; the inputs, outputs and losses are the same for all.
import { Linear } from '../nn';
import * as torch from '../tensor';
import { checkTensor, type Tensor } from '../tensor';
import { initNormal } from './blocks/part';
import type { PretrainedConfig } from './config';
import { bindInputs } from './inputs';
import type { BaseModelOutput, ForwardArguments, ModelInputs, ModelOutput } from './inputs';
import { classLoss, sampleLoss } from './losses';
import { PreTrainedModel, type BaseModel, type TaskType } from './pretrained-model';

/** A bare model, in the field that its family's `baseModelPrefix` names, and layers that turn its output into logits. */
export abstract class ModelWithHead<
  Config extends PretrainedConfig = PretrainedConfig,
> extends PreTrainedModel<Config> {
  /** The inputs that it takes beside `labels`, in their order. */
  get inputNames(): readonly (keyof ModelInputs)[] {
    return (this.baseModel as BaseModel<Config>).inputNames;
  }

  /** The logits of the inputs, and with `labels` their loss. */
  override forward(inputs: ModelInputs & { labels: Tensor }): ModelOutput & { loss: Tensor };
  override forward(...args: ForwardArguments): ModelOutput;
  override forward(...args: ForwardArguments): ModelOutput {
    const call = `${this.constructor.name}.forward`;
    const { labels, ...inputs } = bindInputs(call, args, [...this.inputNames, 'labels']);
    if (labels === undefined) return this.compute(inputs);
    checkTensor(call, 'labels', labels);
    const output = this.compute(inputs, labels);
    return { loss: this.loss(call, output.logits, labels), ...output };
  }

  /** The output without its loss, for inputs that have been checked. */
  protected compute(inputs: ModelInputs, _labels?: Tensor): ModelOutput {
    const body = this.runBody(inputs);
    const logits = this.head(body, inputs);
    return body.hiddenStates ? { logits, hiddenStates: body.hiddenStates } : { logits };
  }

  /** @internal What the model computes before its head. */
  protected runBody(inputs: ModelInputs): BaseModelOutput {
    return (this.baseModel as BaseModel<Config>).forward(inputs);
  }

  /** The logits, from what the bare model made of `inputs`. */
  protected abstract head(body: BaseModelOutput, inputs: ModelInputs): Tensor;

  /** A new layer from `width` features to the labels. */
  protected labelLayer(width: number, bias = true): Linear {
    const { num_labels: count, initializer_range: std } = this.config;
    return initNormal(new Linear(width, count, bias), typeof std === 'number' ? std : 0.02);
  }

  /** The mean loss. `call` opens the message if the labels do not fit. */
  protected loss(call: string, logits: Tensor, labels: Tensor): Tensor {
    return classLoss(call, logits, labels);
  }
}

/** What `AutoModelForSequenceClassification` gives: logits `[batch, numLabels]`. */
export abstract class SequenceClassifier<
  Config extends PretrainedConfig = PretrainedConfig,
> extends ModelWithHead<Config> {
  override get taskType(): TaskType {
    return 'SEQ_CLS';
  }

  protected override loss(call: string, logits: Tensor, labels: Tensor): Tensor {
    return sampleLoss(call, this.config, logits, labels);
  }

  /** @internal The state of each row's last token that is not padding, which in a decoder has seen all the others. */
  protected lastToken(hidden: Tensor, { inputIds, attentionMask }: ModelInputs): Tensor {
    const { pad_token_id: padding } = this.config;
    const isToken = inputIds && padding !== null ? inputIds.ne(padding) : attentionMask?.ne(0);
    return isToken ? lastWhere(hidden, isToken) : hidden.select(1, -1);
  }
}

/** For each row of `hidden`, `[batch, length, width]`, the state at the last position where `isChosen`. */
export function lastWhere(hidden: Tensor, isChosen: Tensor): Tensor {
  return torch.scope(() => {
    const places = torch.arange(hidden.size(1), { dtype: 'int64', device: hidden.device });
    return hidden.takeAlongDim(places.mul(isChosen).argmax(1).view([-1, 1, 1]), 1).squeeze(1);
  });
}

/** What `AutoModelForTokenClassification` gives: logits `[batch, length, numLabels]`. */
export abstract class TokenClassifier<
  Config extends PretrainedConfig = PretrainedConfig,
> extends ModelWithHead<Config> {
  override get taskType(): TaskType {
    return 'TOKEN_CLS';
  }
}

/** What `AutoModelForImageClassification` gives: logits `[batch, numLabels]`. */
export abstract class ImageClassifier<
  Config extends PretrainedConfig = PretrainedConfig,
> extends ModelWithHead<Config> {
  protected override loss(call: string, logits: Tensor, labels: Tensor): Tensor {
    return sampleLoss(call, this.config, logits, labels);
  }
}
