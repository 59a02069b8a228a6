// Models of every family that are small enough to make in a test, and batches for them.
import { torch, type Tensor } from 'fulmen';
import * as models from 'fulmen/models';
import type { ModelInputs, PreTrainedModel } from 'fulmen/models';

export type Config = { model_type: string; [setting: string]: unknown };

export const VOCABULARY = 24;

const sizes = { hidden_size: 16, num_hidden_layers: 2, num_attention_heads: 4, intermediate_size: 20 };
const text = { ...sizes, vocab_size: VOCABULARY, max_position_embeddings: 32 };
const decoder = { ...text, num_key_value_heads: 2, pad_token_id: 0, bos_token_id: 1, eos_token_id: 2 };

/** A config for each family. */
export const TINY = {
  bert: { model_type: 'bert', ...text },
  roberta: { model_type: 'roberta', ...text },
  'xlm-roberta': { model_type: 'xlm-roberta', ...text },
  distilbert: { model_type: 'distilbert', vocab_size: VOCABULARY, dim: 16, n_layers: 2, n_heads: 4, hidden_dim: 20, max_position_embeddings: 32 },
  gpt2: { model_type: 'gpt2', vocab_size: VOCABULARY, n_embd: 16, n_layer: 2, n_head: 4, n_positions: 32, pad_token_id: 0, bos_token_id: 1, eos_token_id: 2 },
  llama: { model_type: 'llama', ...decoder },
  mistral: { model_type: 'mistral', ...decoder, sliding_window: 4, head_dim: 6 },
  qwen2: { model_type: 'qwen2', ...decoder, use_sliding_window: true, sliding_window: 3, max_window_layers: 1, tie_word_embeddings: true },
  t5: { model_type: 't5', vocab_size: VOCABULARY, d_model: 16, d_kv: 6, d_ff: 20, num_layers: 2, num_heads: 3, relative_attention_num_buckets: 8, relative_attention_max_distance: 10 },
  vit: { model_type: 'vit', ...sizes, image_size: 32, patch_size: 8 },
  resnet: { model_type: 'resnet', embedding_size: 8, hidden_sizes: [8, 16], depths: [2, 1] },
} satisfies Record<string, Config>; // prettier-ignore

export type Family = keyof typeof TINY;

/** The Auto classes, by the ends of their names. */
export const AUTO = {
  '': models.AutoModel,
  ForSequenceClassification: models.AutoModelForSequenceClassification,
  ForTokenClassification: models.AutoModelForTokenClassification,
  ForCausalLM: models.AutoModelForCausalLM,
  ForSeq2SeqLM: models.AutoModelForSeq2SeqLM,
  ForImageClassification: models.AutoModelForImageClassification,
};

export type Head = keyof typeof AUTO;

/** The heads that a family has, the one that it is known for first. */
export function headsOf(family: string): Head[] {
  if (['vit', 'resnet'].includes(family)) return ['ForImageClassification', ''];
  const shared: Head[] = ['ForSequenceClassification', 'ForTokenClassification', ''];
  return family.includes('bert') ? shared : [family === 't5' ? 'ForSeq2SeqLM' : 'ForCausalLM', ...shared];
}

/** Moves every weight well away from its start, where biases are 0 and attention is flat, so that all matter. */
export function shaken<Model extends PreTrainedModel>(model: Model): Model {
  torch.noGrad(() => model.parameters().forEach((each) => each.add_(torch.randnLike(each).mul_(0.2))));
  return model;
}

export const ids = (rows: number[] | number[][]): Tensor => torch.tensor(rows, { dtype: 'int64' });

/** Three rows of 7, 4 and 6 tokens, each of which ends with the token 1 in T5. */
export function textBatch({ config }: PreTrainedModel, side: 'left' | 'right' = 'right') {
  const lengths = ids([[7], [4], [6]]);
  const isToken = torch.arange(7).lt(lengths);
  const tokens = torch
    .randint(3, VOCABULARY, [3, 7])
    .maskedFill_(isToken.logicalNot(), config.pad_token_id ?? 0);
  if (config.model_type === 't5') tokens.scatter_(1, lengths.sub(1), 1);
  const placed = (rows: Tensor): Tensor => (side === 'left' ? rows.flip([1]) : rows);
  return { inputIds: placed(tokens), attentionMask: placed(isToken.long()) };
}

/** A padded batch for `model`, with labels if it has a head. */
export function batchFor(model: PreTrainedModel, side: 'left' | 'right' = 'right'): ModelInputs {
  const { model_type: family, num_labels: classes } = model.config;
  const isImage = ['vit', 'resnet'].includes(family);
  const inputs: ModelInputs = isImage ? { pixelValues: torch.randn([3, 3, 32, 32]) } : textBatch(model, side);
  if (family === 'bert') inputs.tokenTypeIds = torch.randint(2, [3, 7]);
  const unpadded = (labels: Tensor): Tensor => labels.maskedFill(inputs.attentionMask!.eq(0), -100);
  if (model instanceof models.CausalLM) return { ...inputs, labels: unpadded(inputs.inputIds!) };
  if (model instanceof models.Seq2SeqLM)
    return {
      ...inputs,
      labels: unpadded(torch.randint(2, VOCABULARY, [3, 7]))
        .narrow(1, 0, 5)
        .contiguous(),
    };
  if (model instanceof models.TokenClassifier)
    return { ...inputs, labels: unpadded(torch.randint(classes, [3, 7])) };
  if (model instanceof models.ModelWithHead) return { ...inputs, labels: torch.randint(classes, [3]) };
  return family === 't5' ? { ...inputs, decoderInputIds: torch.randint(VOCABULARY, [3, 5]) } : inputs;
}
