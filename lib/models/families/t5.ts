// T5 (Raffel et al., 2019), with version 1.1 and Flan-T5.
import { Dropout, Embedding } from '../../nn';
import type { Tensor } from '../../tensor';
import { paddingMask } from '../blocks/masks';
import { initNormal, languageHead } from '../blocks/part';
import type { ModelFamily } from '../config';
import { lastWhere, SequenceClassifier, TokenClassifier } from '../heads';
import type { BaseModelOutput, ModelInputs } from '../inputs';
import { Seq2SeqLM, shiftRight } from '../language-models';
import { BaseModel } from '../pretrained-model';
import { ClassificationHead } from './roberta';
import { T5_DEFAULTS, T5Stack, type T5Config } from './t5-layers';

const family: ModelFamily = {
  modelType: 't5',
  baseModelPrefix: 'transformer',
  defaults: { ...T5_DEFAULTS, pad_token_id: 0, eos_token_id: 1, decoder_start_token_id: 0 },
  aliases: {
    hidden_size: 'd_model',
    head_dim: 'd_kv',
    num_attention_heads: 'num_heads',
    num_hidden_layers: 'num_layers',
  },
  ignoredKeys: /EncDecAttention\.relative_attention_bias/,
};

const ENCODER_INPUTS = ['inputIds', 'attentionMask', 'tokenTypeIds', 'inputsEmbeds'] as const;
const INPUTS = [
  ...ENCODER_INPUTS,
  'decoderInputIds',
  'decoderAttentionMask',
  'encoderOutputs',
  'cache',
] as const;

function sharedTable(config: T5Config): Embedding {
  return initNormal(new Embedding(config.vocab_size, config.d_model), config.initializer_factor);
}

function encode(encoder: T5Stack, { inputIds, inputsEmbeds, attentionMask }: ModelInputs): Tensor {
  return encoder.forward(inputsEmbeds ?? encoder.embedTokens.forward(inputIds!), { attentionMask });
}

function encodeAndDecode(model: T5Model | T5ForConditionalGeneration, inputs: ModelInputs): BaseModelOutput {
  const { decoderInputIds, decoderAttentionMask: attentionMask, cache } = inputs;
  if (!decoderInputIds) {
    throw new TypeError(
      `${model.constructor.name}.forward: the decoder needs decoderInputIds, or a language model's labels. For the encoder alone, use T5EncoderModel.`,
    );
  }
  const states = inputs.encoderOutputs ?? encode(model.encoder, inputs);
  const encoded = { states, ...paddingMask(states, inputs.attentionMask) };
  const embedded = model.decoder.embedTokens.forward(decoderInputIds);
  const lastHiddenState = model.decoder.forward(embedded, { attentionMask, cache, encoded });
  return { lastHiddenState, encoderLastHiddenState: states };
}

/** T5's encoder alone. */
export class T5EncoderModel extends BaseModel<T5Config> {
  static override readonly family = family;

  shared = sharedTable(this.config);
  encoder = new T5Stack(this.config, this.shared, false);

  override get inputNames(): readonly (keyof ModelInputs)[] {
    return ENCODER_INPUTS;
  }

  override getInputEmbeddings(): Embedding {
    return this.shared;
  }

  protected compute(inputs: ModelInputs): BaseModelOutput {
    return { lastHiddenState: encode(this.encoder, inputs) };
  }
}

/** T5 without a head. */
export class T5Model extends T5EncoderModel {
  decoder = new T5Stack(this.config, this.shared, true);

  override get inputNames(): readonly (keyof ModelInputs)[] {
    return INPUTS;
  }

  protected override compute(inputs: ModelInputs): BaseModelOutput {
    return encodeAndDecode(this, inputs);
  }
}

/** T5 as a language model. Its checkpoints have no prefix, so it holds the stacks itself. */
export class T5ForConditionalGeneration extends Seq2SeqLM<T5Config> {
  static override readonly family = family;

  shared = sharedTable(this.config);
  encoder = new T5Stack(this.config, this.shared, false);
  decoder = new T5Stack(this.config, this.shared, true);
  lmHead = languageHead(this.shared, this.config.tie_word_embeddings, this.config.initializer_factor);

  constructor(config?: Partial<T5Config>) {
    super(config);
    // Older files imply the scaling by tied weights. Record it, because merging an adapter can untie them.
    this.config.scale_decoder_outputs ??= this.config.tie_word_embeddings;
  }

  override get inputNames(): readonly (keyof ModelInputs)[] {
    return [...INPUTS, 'logitsToKeep'];
  }

  override getInputEmbeddings(): Embedding {
    return this.shared;
  }

  encode(inputs: ModelInputs): Tensor {
    return encode(this.encoder, inputs);
  }

  /** @internal */
  protected override runBody(inputs: ModelInputs): BaseModelOutput {
    const { lastHiddenState } = encodeAndDecode(this, inputs);
    const { scale_decoder_outputs: isScaled, d_model: width } = this.config;
    return { lastHiddenState: isScaled ? lastHiddenState.mul(width ** -0.5) : lastHiddenState };
  }
}

/** T5, whose decoder reads the same text as its encoder, with a classifier of the last stop token. */
export class T5ForSequenceClassification extends SequenceClassifier<T5Config> {
  static override readonly family = family;

  transformer = new T5Model(this.config);
  classificationHead = initNormal(
    new ClassificationHead(
      this.config.d_model,
      this.config.num_labels,
      new Dropout(this.config.classifier_dropout),
    ),
    this.config.initializer_factor * this.config.d_model ** -0.5,
  );

  override get inputNames(): readonly (keyof ModelInputs)[] {
    return ['inputIds', 'attentionMask', 'tokenTypeIds', 'decoderInputIds', 'decoderAttentionMask'];
  }

  /** @internal */
  protected override runBody(inputs: ModelInputs): BaseModelOutput {
    const call = `${this.constructor.name}.forward`;
    const decoderInputIds = inputs.decoderInputIds ?? shiftRight(call, inputs.inputIds!, this.config);
    return super.runBody({ ...inputs, decoderInputIds });
  }

  protected head({ lastHiddenState }: BaseModelOutput, { inputIds }: ModelInputs): Tensor {
    const [stopToken] = [this.config.eos_token_id ?? 1].flat();
    return this.classificationHead.forward(lastWhere(lastHiddenState, inputIds!.eq(stopToken)));
  }
}

/** T5's encoder, with a classifier of each token. */
export class T5ForTokenClassification extends TokenClassifier<T5Config> {
  static override readonly family = family;

  transformer = new T5EncoderModel(this.config);
  dropout = new Dropout(this.config.classifier_dropout);
  classifier = initNormal(this.labelLayer(this.config.d_model), this.config.initializer_factor);

  protected head({ lastHiddenState }: BaseModelOutput): Tensor {
    return this.classifier.forward(this.dropout.forward(lastHiddenState));
  }
}
