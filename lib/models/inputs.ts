// What the models take and give.
import { nameArguments } from '../common/arguments';
import { describe } from '../common/values';
import { checkIndices, checkRank } from '../nn/functional/checks';
import type { Tensor } from '../tensor';
import type { KeyValueCache } from './blocks/cache';

/** The inputs of `forward`. Each model takes those that it has a use for, and refuses the others by name. */
export interface ModelInputs {
  /** Token ids, `[batch, length]`. */
  inputIds?: Tensor;
  /** 1 for a token and 0 for padding, `[batch, length]`. With a cache it covers the earlier tokens too. */
  attentionMask?: Tensor;
  /** Which text of a pair each token belongs to. DistilBERT, Llama and T5 do not distinguish them. */
  tokenTypeIds?: Tensor;
  /** The position of each token, where it is not its place in the row. */
  positionIds?: Tensor;
  /** Vectors in place of `inputIds`, `[batch, length, width]`. */
  inputsEmbeds?: Tensor;
  /** What the decoder of a sequence-to-sequence model reads. By default, `labels` shifted right. */
  decoderInputIds?: Tensor;
  decoderAttentionMask?: Tensor;
  /** The encoder's last hidden state, where it has been computed before. */
  encoderOutputs?: Tensor;
  /** Images, `[batch, channels, height, width]`. */
  pixelValues?: Tensor;
  /** Lets a ViT take images of another size than it was trained on. */
  interpolatePosEncoding?: boolean;
  /** The keys and values of earlier tokens, to which this call adds its own. */
  cache?: KeyValueCache;
  /** How many of the last positions a language model gives logits for. By default, all. */
  logitsToKeep?: number;
  /** Also give the input of the first layer and the output of each. */
  outputHiddenStates?: boolean;
  /** Targets, which add a `loss` to the output. A target of -100 counts for nothing. */
  labels?: Tensor;
}

/** The inputs by name, or the ids and their mask (or the images) by position. */
export type ForwardArguments =
  | [inputs: ModelInputs]
  | [input: Tensor, others?: ModelInputs]
  | [inputIds: Tensor, attentionMask: Tensor | undefined, others?: ModelInputs];

/** What a model without a head gives. */
export interface BaseModelOutput {
  /** `[batch, length, width]`, or a ResNet's `[batch, channels, height, width]`. */
  lastHiddenState: Tensor;
  /** A vector for each sample, from the models that have a pooler. */
  poolerOutput?: Tensor;
  /** The encoder's output, from a model that also has a decoder. */
  encoderLastHiddenState?: Tensor;
  hiddenStates?: Tensor[];
}

/** What a model with a head gives. */
export interface ModelOutput {
  /** The mean loss, when `labels` were given. */
  loss?: Tensor;
  logits: Tensor;
  hiddenStates?: Tensor[];
}

/** The inputs of models that read text. */
export const TEXT_INPUTS = [
  'inputIds',
  'attentionMask',
  'tokenTypeIds',
  'positionIds',
  'inputsEmbeds',
  'outputHiddenStates',
] as const;

const ID_INPUTS = ['inputIds', 'tokenTypeIds', 'positionIds', 'decoderInputIds'] as const;

/** Names and checks the arguments of a `forward` that takes `names`. It reads no elements, so no device is awaited. */
export function bindInputs(
  call: string,
  args: readonly unknown[],
  names: readonly (keyof ModelInputs)[],
): ModelInputs {
  const inputs = nameArguments<ModelInputs>(call, args, names);
  if (names.includes('pixelValues')) {
    checkRank(call, 'pixelValues', inputs.pixelValues, [4]);
    return inputs;
  }
  for (const name of ID_INPUTS) {
    const ids = inputs[name];
    if (ids === undefined) continue;
    checkRank(call, name, ids, [2]);
    checkIndices(call, name, ids);
  }
  const { inputIds, inputsEmbeds, encoderOutputs, attentionMask, cache } = inputs;
  const text = encoderOutputs ?? inputIds ?? inputsEmbeds;
  if (!text || (inputIds && inputsEmbeds))
    throw new TypeError(`${call}: give either inputIds or inputsEmbeds.`);
  if (text !== inputIds) checkRank(call, encoderOutputs ? 'encoderOutputs' : 'inputsEmbeds', text, [3]);
  const [batch, length] = text.shape;
  if (batch === 0 || length === 0) throw new RangeError(`${call}: there are no tokens in ${describe(text)}.`);
  if (attentionMask === undefined) return inputs;

  checkRank(call, 'attentionMask', attentionMask, [2]);
  // The cache of a sequence-to-sequence model is its decoder's, and this mask its encoder's.
  const covered = length + (cache && !names.includes('decoderInputIds') ? cache.length : 0);
  if (attentionMask.size(0) === batch && attentionMask.size(1) === covered) return inputs;
  throw new RangeError(
    `${call}: 'attentionMask' must have shape [${batch}, ${covered}], received ${describe(attentionMask.shape)}.`,
  );
}
