// Qwen2 and Qwen2.5 (Yang et al., 2024): Llama with biases in attention, whose upper layers may have a window.
import { checkChoice } from '../../common/arguments';
import { isArray } from '../../common/values';
import type { ModelFamily } from '../config';
import { LlamaForCausalLM, LlamaForSequenceClassification, LlamaForTokenClassification } from './llama';
import { LlamaModel, SHARED_DEFAULTS, type LayerOptions } from './llama';

const windows = {
  use_sliding_window: false,
  sliding_window: 4096 as number | null,
  max_window_layers: 28,
  layer_types: null as string[] | null,
};

const family: ModelFamily = {
  modelType: 'qwen2',
  baseModelPrefix: 'model',
  defaults: {
    ...SHARED_DEFAULTS,
    ...windows,
    vocab_size: 151936,
    intermediate_size: 22016,
    num_key_value_heads: 32,
    max_position_embeddings: 32768,
  },
  fixed: { is_causal: true },
};

const LAYER_TYPES = ['full_attention', 'sliding_attention'] as const;

/** Qwen2 without a head. */
export class Qwen2Model extends LlamaModel {
  static override readonly family = family;

  /** @internal */
  protected override layerOptions(index: number): LayerOptions {
    const config = this.config as typeof this.config & typeof windows;
    const slides = isArray(config.layer_types)
      ? checkChoice('Qwen2Model', 'layer type', config.layer_types[index], LAYER_TYPES) ===
        'sliding_attention'
      : index >= config.max_window_layers;
    const window = slides && config.use_sliding_window ? config.sliding_window : null;
    return { inputBias: true, outputBias: false, mlpBias: false, window };
  }
}

/** Qwen2 as a language model. */
export class Qwen2ForCausalLM extends LlamaForCausalLM {
  static override readonly family = family;
  static override readonly Body = Qwen2Model;
}

/** Qwen2, with a classifier of its last token. */
export class Qwen2ForSequenceClassification extends LlamaForSequenceClassification {
  static override readonly family = family;
  static override readonly Body = Qwen2Model;
}

/** Qwen2, with a classifier of each token. */
export class Qwen2ForTokenClassification extends LlamaForTokenClassification {
  static override readonly family = family;
  static override readonly Body = Qwen2Model;
}
