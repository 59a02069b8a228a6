// The built-in families. Each of their classes can travel, and each model is known to the Auto class of its task.
import { Module } from '../../nn';
import { markBuiltIn } from '../../nn/intermediates';
import { registerBuiltIns } from '../../serialization';
import { AUTO_CLASSES } from '../auto';
import { NewGELU, QuickGELU } from '../blocks/activations';
import { ModelPart } from '../blocks/part';
import { RotaryEmbedding } from '../blocks/rotary';
import { LayerStack } from '../blocks/stack';
import * as bert from './bert';
import * as distilbert from './distilbert';
import * as gpt2 from './gpt2';
import * as llama from './llama';
import * as mistral from './mistral';
import * as qwen2 from './qwen2';
import * as resnet from './resnet';
import * as roberta from './roberta';
import * as t5 from './t5';
import * as t5Layers from './t5-layers';
import * as vit from './vit';

const blocks = { LayerStack, ModelPart, NewGELU, QuickGELU, RotaryEmbedding };
const files: object[] = [
  blocks,
  bert,
  roberta,
  distilbert,
  gpt2,
  llama,
  mistral,
  qwen2,
  t5,
  t5Layers,
  vit,
  resnet,
];

for (const [name, type] of files.flatMap((file) =>
  Object.entries<unknown>(file as Record<string, unknown>),
)) {
  if (typeof type !== 'function' || !(type.prototype instanceof Module)) continue;
  markBuiltIn(type);
  registerBuiltIns('models', { [name]: type });
  if (type !== t5.T5EncoderModel) AUTO_CLASSES.find((each) => each.accepts(type))?.register(type as never);
}

export {
  BertForSequenceClassification,
  BertForTokenClassification,
  BertLayer,
  BertModel,
  type BertConfig,
} from './bert';
export {
  DistilBertForSequenceClassification,
  DistilBertForTokenClassification,
  DistilBertLayer,
  DistilBertModel,
  type DistilBertConfig,
} from './distilbert';
export {
  GPT2Block,
  GPT2ForSequenceClassification,
  GPT2ForTokenClassification,
  GPT2LMHeadModel,
  GPT2Model,
  type GPT2Config,
} from './gpt2';
export {
  LlamaDecoderLayer,
  LlamaForCausalLM,
  LlamaForSequenceClassification,
  LlamaForTokenClassification,
  LlamaModel,
  type LlamaConfig,
} from './llama';
export * from './mistral';
export * from './qwen2';
export { ResNetForImageClassification, ResNetLayer, ResNetModel, type ResNetConfig } from './resnet';
export {
  RobertaForSequenceClassification,
  RobertaForTokenClassification,
  RobertaModel,
  XLMRobertaForSequenceClassification,
  XLMRobertaForTokenClassification,
  XLMRobertaModel,
} from './roberta';
export * from './t5';
export { T5Block, type T5Config } from './t5-layers';
export { ViTForImageClassification, ViTLayer, ViTModel, type ViTConfig } from './vit';
