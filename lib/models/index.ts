/**
 * Pretrained models by name, with the weights, outputs and files that they have in `transformers`.
 *
 * @module fulmen/models
 */
import { registerBuiltIns } from '../serialization';
import { Attention } from './blocks/attention';
import { DataCollator, DataCollatorForLanguageModeling, DataCollatorForSeq2Seq } from './collators';
import { DataCollatorForTokenClassification, DataCollatorWithPadding } from './collators';
import { DataCollatorForCausalLM } from './collators-causal';
import { FineTuner } from './fine-tuner';
import { ImageClassifier, ModelWithHead, SequenceClassifier, TokenClassifier } from './heads';
import { CausalLM, LanguageModel, Seq2SeqLM } from './language-models';
import { BaseModel, DecoderModel, PreTrainedModel } from './pretrained-model';
import { Dense, Normalize } from './sentence/modules';
import { Pooling } from './sentence/pooling';
import { SentenceTransformer } from './sentence/sentence-transformer';

export {
  AutoModel,
  AutoModelForCausalLM,
  AutoModelForImageClassification,
  AutoModelForSeq2SeqLM,
  AutoModelForSequenceClassification,
  AutoModelForTokenClassification,
  type AutoClass,
} from './auto';
export { AutoTokenizer } from './auto-tokenizer';
export { getActivation } from './blocks/activations';
export type { AttentionContext } from './blocks/attention';
export { KeyValueCache } from './blocks/cache';
export { causalMask, paddingMask } from './blocks/masks';
export { initNormal, languageHead, ModelPart } from './blocks/part';
export { RotaryEmbedding } from './blocks/rotary';
export { LayerStack } from './blocks/stack';
export type { DataCollatorForLanguageModelingOptions, DataCollatorWithPaddingOptions } from './collators';
export type { LabelledBatch, SequenceCollatorOptions, SequenceSample } from './collators';
export type { CausalSample, DataCollatorForCausalLMOptions } from './collators-causal';
export type { ConfigOverrides, ModelFamily, PretrainedConfig, ProblemType } from './config';
export * from './families';
export type { FineTunerOptions } from './fine-tuner';
export type { TokenStream } from './generation/generation';
export type { GenerateOptions, LogitsProcessor, StreamOptions } from './generation/options';
export type { GenerateInputs } from './generation/prompts';
export { TextStreamer, type Streamer, type TextStreamerOptions } from './generation/text';
export type { BaseModelOutput, ModelInputs, ModelOutput } from './inputs';
export type { FromConfigOptions, FromPretrainedOptions } from './loading';
export type { SavePretrainedOptions } from './saving';
export type { EmbedOptions, PromptOptions } from './sentence/sentence-transformer';
export { Attention, BaseModel, DecoderModel, PreTrainedModel };
export {
  CausalLM,
  ImageClassifier,
  LanguageModel,
  ModelWithHead,
  Seq2SeqLM,
  SequenceClassifier,
  TokenClassifier,
};
export {
  DataCollator,
  DataCollatorForCausalLM,
  DataCollatorForLanguageModeling,
  DataCollatorForSeq2Seq,
  DataCollatorForTokenClassification,
  DataCollatorWithPadding,
};
export { FineTuner, SentenceTransformer };

registerBuiltIns('models', { Attention, BaseModel, DecoderModel, PreTrainedModel, FineTuner });
registerBuiltIns('models', {
  CausalLM,
  ImageClassifier,
  LanguageModel,
  ModelWithHead,
  Seq2SeqLM,
  SequenceClassifier,
  TokenClassifier,
});
registerBuiltIns('models', {
  DataCollator,
  DataCollatorForCausalLM,
  DataCollatorForLanguageModeling,
  DataCollatorForSeq2Seq,
  DataCollatorForTokenClassification,
  DataCollatorWithPadding,
});
registerBuiltIns('models', { Dense, Normalize, Pooling, SentenceTransformer });
