// Starting from a trained model: its weights and tokenizer, and low-rank adapters to fine-tune it.
import { markBuiltIn } from '../nn/intermediates';
import { registerBuiltIns } from '../serialization';
import { LoraLinear } from './lora';
import { Tokenizer } from './tokenizer/tokenizer';
import { TransposedLinear } from './transposed-linear';

export type { HubOptions } from './hub';
export { applyLora, mergeLora, type AdapterOptions, type AdapterOrigin, type LoraOptions } from './lora';
export { loadLora, saveLora } from './lora-files';
export type { SourceOptions } from './source';
export { loadTokenizer, type TokenizerOptions } from './tokenizer/tokenizer';
export type * from './tokenizer/types';
export {
  loadPretrained,
  loadPretrainedConfig,
  loadPretrainedWeights,
  type LoadPretrainedOptions,
} from './weights';
export { LoraLinear, Tokenizer, TransposedLinear };

[LoraLinear, TransposedLinear].forEach(markBuiltIn);
registerBuiltIns('pretrained', { LoraLinear, Tokenizer, TransposedLinear });
