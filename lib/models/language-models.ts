// Models whose logits are over tokens, and which can therefore write text.
import { checkWhole } from '../common/ranges';
import type { Linear } from '../nn';
import * as F from '../nn/functional';
import { checkIndices, checkRank } from '../nn/functional/checks';
import { scope, type Tensor } from '../tensor';
import type { PretrainedConfig } from './config';
import { CausalDecoder, Seq2SeqDecoder, type Decoder } from './generation/decoders';
import { Generation, type TokenStream } from './generation/generation';
import { generationConfigOf, type GenerateOptions, type StreamOptions } from './generation/options';
import type { GenerateInputs, Prompts } from './generation/prompts';
import type { Detokenizer } from './generation/text';
import { ModelWithHead } from './heads';
import type { BaseModelOutput, ModelInputs, ModelOutput } from './inputs';
import { IGNORED_LABEL, nextTokenLoss } from './losses';
import type { TaskType } from './pretrained-model';

/** What causal and sequence-to-sequence language models share. */
export abstract class LanguageModel<
  Config extends PretrainedConfig = PretrainedConfig,
> extends ModelWithHead<Config> {
  /** @internal The method that a Predictor streams from. */
  static readonly streamMethod: string = 'stream';
  /** @internal The methods that compute after they have returned, under the autocast that they were called in. */
  static readonly lazyMethods: readonly PropertyKey[] = ['generate', 'stream', 'streamText'];

  /** The contents of `generation_config.json` under its own keys, which are the defaults of {@link generate}. */
  generationConfig: Record<string, unknown> = generationConfigOf(this.config);

  /** Turns hidden states into logits. */
  abstract lmHead: Linear;

  override get inputNames(): readonly (keyof ModelInputs)[] {
    return [...super.inputNames, 'logitsToKeep'];
  }

  override getOutputEmbeddings(): Linear {
    return this.lmHead;
  }

  /**
   * Writes tokens until each row has ended or is long enough, and gives the rows as int64, filled up with the padding
   * token. Those of a causal model start with their prompt. The event loop gets a turn after each token.
   *
   * @example
   * const ids = await model.generate(tokenizer.batch(['Once upon']), { maxNewTokens: 40 });
   */
  async generate(inputs: GenerateInputs, options: GenerateOptions = {}): Promise<Tensor> {
    return new Generation(this, 'generate', inputs, options).run();
  }

  /** As {@link generate}, but yields at each step the new token of every row. Leaving the loop ends the work. */
  stream(inputs: GenerateInputs, options: StreamOptions = {}): TokenStream<number[]> {
    return new Generation(this, 'stream', inputs, options).tokens();
  }

  /** As {@link stream} for one prompt, but yields pieces of text, without special tokens. */
  streamText(
    inputs: GenerateInputs,
    options: StreamOptions & { tokenizer: Detokenizer },
  ): TokenStream<string> {
    return new Generation(this, 'streamText', inputs, options).text();
  }

  /** @internal Starts to decode `copies` rows for each of `prompts`. */
  abstract openDecoder(call: string, prompts: Prompts, copies: number, startTokenId: number | null): Decoder;

  /** @internal */
  protected override runBody({ logitsToKeep: _, ...inputs }: ModelInputs): BaseModelOutput {
    return super.runBody(inputs);
  }

  protected head({ lastHiddenState: hidden }: BaseModelOutput, { logitsToKeep = 0 }: ModelInputs): Tensor {
    const count = checkWhole(`${this.constructor.name}.forward`, 'logitsToKeep', logitsToKeep);
    return this.lmHead.forward(
      count > 0 && count < hidden.size(1) ? hidden.narrow(1, -count, count) : hidden,
    );
  }
}

/** What `AutoModelForCausalLM` gives. Its `labels` are aligned with `inputIds`, and it shifts them itself. */
export abstract class CausalLM<
  Config extends PretrainedConfig = PretrainedConfig,
> extends LanguageModel<Config> {
  override get taskType(): TaskType {
    return 'CAUSAL_LM';
  }

  /** @internal */
  openDecoder(_call: string, prompts: Prompts, copies: number): Decoder {
    return new CausalDecoder(this, prompts, copies);
  }

  protected override loss(call: string, logits: Tensor, labels: Tensor): Tensor {
    return nextTokenLoss(call, logits, labels);
  }
}

/** What `AutoModelForSeq2SeqLM` gives. Its `labels` are the text to write. */
export abstract class Seq2SeqLM<
  Config extends PretrainedConfig = PretrainedConfig,
> extends LanguageModel<Config> {
  override get taskType(): TaskType {
    return 'SEQ_2_SEQ_LM';
  }

  /** The encoder's last hidden state, which `forward` takes as `encoderOutputs`. */
  abstract encode(inputs: ModelInputs): Tensor;

  /** @internal */
  openDecoder(call: string, prompts: Prompts, copies: number, startTokenId: number | null): Decoder {
    return new Seq2SeqDecoder(this, prompts, copies, startTokenId ?? startTokenOf(call, this.config));
  }

  protected override compute(inputs: ModelInputs, labels?: Tensor): ModelOutput {
    const call = `${this.constructor.name}.forward`;
    const decoderInputIds = inputs.decoderInputIds ?? (labels && shiftRight(call, labels, this.config));
    return super.compute({ ...inputs, decoderInputIds });
  }
}

function startTokenOf(call: string, config: PretrainedConfig): number {
  return checkWhole(
    call,
    "the config's decoder_start_token_id",
    config.decoder_start_token_id ?? config.pad_token_id,
  );
}

/** What a decoder reads in order to write `ids`: its start token, and then all but their last. */
export function shiftRight(call: string, ids: Tensor, config: PretrainedConfig): Tensor {
  checkRank(call, 'labels', ids, [2]);
  checkIndices(call, 'labels', ids);
  const start = startTokenOf(call, config);
  return scope(() => {
    const shifted = F.pad(ids, [1, 0], 'constant', start).narrow(1, 0, ids.size(1));
    return shifted.maskedFill(shifted.eq(IGNORED_LABEL), config.pad_token_id ?? start);
  });
}
