// Mistral (Jiang et al., 2023): Llama whose layers may see only a window of tokens.
import type { ModelFamily } from '../config';
import { LlamaForCausalLM, LlamaForSequenceClassification, LlamaForTokenClassification } from './llama';
import { LlamaModel, SHARED_DEFAULTS, type LayerOptions } from './llama';

const family: ModelFamily = {
  modelType: 'mistral',
  baseModelPrefix: 'model',
  defaults: {
    ...SHARED_DEFAULTS,
    intermediate_size: 14336,
    num_key_value_heads: 8,
    max_position_embeddings: 131072,
    sliding_window: 4096,
    bos_token_id: 1,
    eos_token_id: 2,
  },
  fixed: { is_causal: true, layer_types: null },
};

/** Mistral without a head. */
export class MistralModel extends LlamaModel {
  static override readonly family = family;

  /** @internal */
  protected override layerOptions(_index: number): LayerOptions {
    return {
      inputBias: false,
      outputBias: false,
      mlpBias: false,
      window: this.config.sliding_window as number | null,
    };
  }
}

/** Mistral as a language model. */
export class MistralForCausalLM extends LlamaForCausalLM {
  static override readonly family = family;
  static override readonly Body = MistralModel;
}

/** Mistral, with a classifier of its last token. */
export class MistralForSequenceClassification extends LlamaForSequenceClassification {
  static override readonly family = family;
  static override readonly Body = MistralModel;
}

/** Mistral, with a classifier of each token. */
export class MistralForTokenClassification extends LlamaForTokenClassification {
  static override readonly family = family;
  static override readonly Body = MistralModel;
}
