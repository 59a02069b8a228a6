/**
 * Pretrained models by name, with the weights, outputs and files that they have in `transformers`.
 *
 * @module fulmen/models
 */
import '../runtime/bundled';
import { registerBuiltIns } from '../serialization';
import { Attention } from './blocks/attention';
import * as collators from './collators';
import { DataCollatorForCausalLM } from './collators-causal';
import { FineTuner } from './fine-tuner';
import * as heads from './heads';
import * as languageModels from './language-models';
import * as bases from './pretrained-model';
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
export { causalMask, paddingMask, type AttentionMask, type CausalMaskOptions } from './blocks/masks';
export { initNormal, languageHead, ModelPart } from './blocks/part';
export { RotaryEmbedding, type RopeParameters, type RotaryConfig, type Rotation } from './blocks/rotary';
export { LayerStack } from './blocks/stack';
export { DataCollator, DataCollatorForLanguageModeling, DataCollatorForSeq2Seq } from './collators';
export { DataCollatorForTokenClassification, DataCollatorWithPadding } from './collators';
export type { DataCollatorForLanguageModelingOptions, DataCollatorWithPaddingOptions } from './collators';
export type { LabelledBatch, SequenceCollatorOptions, SequenceSample } from './collators';
export type { CausalSample, DataCollatorForCausalLMOptions } from './collators-causal';
export type { ConfigOverrides, ModelFamily, PretrainedConfig, ProblemType } from './config';
export * from './families';
export type { FineTunerOptions } from './fine-tuner';
export type { TokenStream } from './generation/generation';
export type {
  GenerateOptions,
  GenerationSettings,
  LogitsProcessor,
  StreamOptions,
} from './generation/options';
export type { GenerateInputs } from './generation/prompts';
export { TextStreamer, type Detokenizer, type Streamer, type TextStreamerOptions } from './generation/text';
export { ImageClassifier, ModelWithHead, SequenceClassifier, TokenClassifier } from './heads';
export type { BaseModelOutput, ForwardArguments, ModelInputs, ModelOutput } from './inputs';
export { CausalLM, LanguageModel, Seq2SeqLM } from './language-models';
export type { FromConfigOptions, FromPretrainedOptions } from './loading';
export { BaseModel, DecoderModel, PreTrainedModel, type ModelClass, type TaskType } from './pretrained-model';
export type { SavePretrainedOptions } from './saving';
export type { EmbedOptions, PromptOptions } from './sentence/sentence-transformer';
export { Attention, DataCollatorForCausalLM, FineTuner, SentenceTransformer };

registerBuiltIns('models', { Attention, FineTuner, ...bases, ...heads, ...languageModels });
registerBuiltIns('models', { ...collators, DataCollatorForCausalLM });
registerBuiltIns('models', { Dense, Normalize, Pooling, SentenceTransformer });
