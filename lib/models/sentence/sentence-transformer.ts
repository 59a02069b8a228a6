// Embeddings of whole texts, by the settings that the Sentence Transformers library keeps beside a model.
import { setImmediate } from 'node:timers/promises';
import { bindArguments, checkChoice, checkSignal } from '../../common/arguments';
import * as layout from '../../common/layout';
import { checkWhole } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import { Module, Sequential } from '../../nn';
import * as F from '../../nn/functional';
import { readOptionalJson, writeJson } from '../../pretrained/source';
import { readTokenizer } from '../../pretrained/tokenizer/files';
import { Tokenizer } from '../../pretrained/tokenizer/tokenizer';
import type { PathLike } from '../../serialization';
import { checkPath } from '../../serialization/input-file';
import * as torch from '../../tensor';
import type { Tensor } from '../../tensor';
import { AutoModel } from '../auto';
import { refuseUnsupported } from '../config';
import { T5EncoderModel } from '../families/t5';
import type { ModelInputs } from '../inputs';
import { openModel, readModel, type FromPretrainedOptions } from '../loading';
import { DecoderModel, type BaseModel } from '../pretrained-model';
import { readModules, writeModules, type SentenceModules } from './modules';
import { Pooling } from './pooling';

/** What is put before each text, for models that embed queries and documents differently. */
export interface PromptOptions {
  /** The text itself, such as `'query: '`. */
  prompt?: string | null;
  /** The name of one of the model's `prompts`. */
  promptName?: string | null;
}

/** Options of {@link SentenceTransformer.encode}. */
export interface EmbedOptions extends PromptOptions {
  /** The most texts in one pass. Default 32. */
  batchSize?: number;
  /** Gives each embedding the length 1, also where the model's own settings do not. */
  normalizeEmbeddings?: boolean;
  /** Ends the work before the next batch. */
  signal?: AbortSignal | null;
}

/** What the two files of settings hold. */
interface Settings {
  max_seq_length?: number | null;
  do_lower_case?: boolean;
  prompts?: Record<string, string> | null;
  default_prompt_name?: string | null;
  [setting: string]: unknown;
}

const settingsLayout = layout.settings({
  max_seq_length: layout.whole(1),
  do_lower_case: layout.flag,
  prompts: layout.table(layout.optional(layout.text)),
  default_prompt_name: layout.text,
});

const TEXT_FILE = 'sentence_bert_config.json';
const MODEL_FILE = 'config_sentence_transformers.json';
const NO_PROMPT = { prompt: null, promptName: null };
const FIXED = {
  model_type: 'SentenceTransformer',
  transformer_task: 'feature-extraction',
  processing_kwargs: {},
  truncate_dim: null,
};

function checkTexts(call: string, texts: unknown): readonly string[] {
  if (isArray(texts) && texts.every((text) => typeof text === 'string')) return texts;
  throw new TypeError(`${call}: expected a text or an array of texts, received ${describe(texts)}.`);
}

/**
 * Turns texts into vectors, with the model's own tokenizer, length, prompts, pooling and normalisation.
 *
 * @example
 * const model = await SentenceTransformer.fromPretrained('sentence-transformers/all-MiniLM-L6-v2');
 * const vectors = await model.encode(['A fine film.', 'A good movie.']);
 */
export class SentenceTransformer extends Module {
  transformer: BaseModel;
  pooling: Pooling;
  /** The dense and normalising layers after the pooling. */
  head: Sequential;
  readonly tokenizer: Tokenizer;
  /** Texts are cut to this many tokens. */
  maxSeqLength: number;
  /** The model's prompts, by name. */
  prompts: Record<string, string>;
  /** The prompt for a call that names none. */
  defaultPromptName: string | null;
  private readonly lowersCase: boolean;

  private constructor(
    transformer: BaseModel,
    tokenizer: Tokenizer,
    [pooling, ...head]: SentenceModules,
    settings: Settings,
  ) {
    super();
    this.transformer = transformer;
    this.pooling = pooling;
    this.head = new Sequential(...head).to(transformer.device, transformer.dtype);
    this.tokenizer = tokenizer;
    const positions = Number(transformer.config.max_position_embeddings ?? Infinity);
    this.maxSeqLength = settings.max_seq_length ?? Math.min(tokenizer.modelMaxLength, positions);
    this.prompts = { ...settings.prompts };
    this.defaultPromptName = settings.default_prompt_name ?? null;
    this.lowersCase = settings.do_lower_case ?? false;
  }

  /** Loads a folder or a Hugging Face name. Without settings, an encoder is pooled by the mean and a decoder by its last token. */
  static async fromPretrained(
    source: PathLike,
    options: FromPretrainedOptions = {},
  ): Promise<SentenceTransformer> {
    const call = 'SentenceTransformer.fromPretrained';
    const [files, others] = await openModel(call, source, options);
    const settings = {
      ...(await readOptionalJson<Settings>(files, TEXT_FILE, settingsLayout)),
      ...(await readOptionalJson<Settings>(files, MODEL_FILE, settingsLayout)),
    };
    refuseUnsupported(call, `${TEXT_FILE} or ${MODEL_FILE}`, settings, FIXED);
    const listed = await readModules(files);
    const transformer = await readModel<BaseModel>(files, checkPath(call, source), others, (type) =>
      type === 't5' ? T5EncoderModel : AutoModel.classFor(call, type),
    );
    const tokenizer = new Tokenizer(...(await readTokenizer(files, {})));
    tokenizer.padToken ??= tokenizer.eosToken;
    const byDefault = {
      word_embedding_dimension: transformer.getInputEmbeddings().embeddingDim,
      pooling_mode: transformer instanceof DecoderModel ? 'lasttoken' : 'mean',
    };
    return new SentenceTransformer(
      transformer,
      tokenizer,
      listed ?? [new Pooling(byDefault)],
      settings,
    ).eval();
  }

  /**
   * The embeddings `[batch, width]` of texts, or of a tokenizer's batch, in one pass that can be trained. A batch's
   * texts must start with the prompt already, and `options` only tell the pooling which tokens that is.
   */
  override forward(inputs: readonly string[] | ModelInputs, options: PromptOptions = {}): Tensor {
    const call = 'SentenceTransformer.forward';
    const prompt = this.promptOf(call, bindArguments<PromptOptions>(call, [options], NO_PROMPT));
    const batch = isArray(inputs)
      ? this.tokenize(checkTexts(call, inputs).map((text) => prompt + text))
      : inputs;
    const { lastHiddenState } = this.transformer.forward(batch);
    return this.head.forward(
      this.pooling.forward(lastHiddenState, batch.attentionMask, this.lengthOf(prompt)),
    );
  }

  /**
   * The embeddings of any number of texts, without dropout or gradients: `[texts, width]`, or `[width]` for one
   * string. Texts of like length share a batch, and the event loop gets a turn after each batch.
   */
  async encode(texts: string | readonly string[], options: EmbedOptions = {}): Promise<Tensor> {
    const call = 'SentenceTransformer.encode';
    const defaults = { ...NO_PROMPT, batchSize: 32, normalizeEmbeddings: false, signal: null };
    const { batchSize, normalizeEmbeddings, signal, ...prompting } = bindArguments<EmbedOptions>(
      call,
      [options],
      defaults,
    );
    checkWhole(call, 'batchSize', batchSize, 1);
    const all = typeof texts === 'string' ? [texts] : [...checkTexts(call, texts)];
    const prompt = this.promptOf(call, prompting);
    const embed = (batch: string[]): Tensor =>
      torch.noGrad(() => this.inEvalMode(() => this.forward(batch, { prompt })));
    if (all.length === 0) return embed(['.']).narrow(0, 0, 0);

    const order = [...all.keys()].sort((a, b) => all[b].length - all[a].length);
    let embeddings: Tensor | undefined;
    for (let start = 0; start < order.length; start += batchSize) {
      checkSignal(call, signal)?.throwIfAborted();
      const rows = order.slice(start, start + batchSize);
      const batch = embed(rows.map((row) => all[row]));
      embeddings ??= batch.newEmpty([all.length, batch.size(1)]);
      embeddings.set([rows], normalizeEmbeddings ? F.normalize(batch) : batch);
      torch.endStep();
      await setImmediate();
    }
    return typeof texts === 'string' ? embeddings!.squeeze(0) : embeddings!;
  }

  /** Writes the model, its tokenizer and its settings into `folder`, for `fromPretrained` or Sentence Transformers. */
  async savePretrained(folder: PathLike): Promise<void> {
    const call = 'SentenceTransformer.savePretrained';
    const target = checkPath(call, folder);
    await this.transformer.savePretrained(target);
    await this.tokenizer.save(target);
    await writeModules(call, target, [this.pooling, ...this.head]);
    await writeJson(call, target, TEXT_FILE, {
      max_seq_length: this.maxSeqLength,
      do_lower_case: this.lowersCase,
    });
    await writeJson(call, target, MODEL_FILE, {
      prompts: this.prompts,
      default_prompt_name: this.defaultPromptName,
    });
  }

  private tokenize(texts: readonly string[]): ModelInputs {
    const cased = this.lowersCase ? texts.map((text) => text.toLowerCase()) : texts;
    const cut = Number.isFinite(this.maxSeqLength) && { truncation: true, maxLength: this.maxSeqLength };
    const { device } = this.transformer;
    return torch.mapTensors(this.tokenizer.batch(cased, { padding: true, ...cut }), (rows) =>
      rows.to(device),
    );
  }

  private promptOf(call: string, { prompt, promptName }: Required<PromptOptions>): string {
    if (prompt !== null) return checkTexts(call, [prompt])[0];
    const name = promptName ?? this.defaultPromptName;
    return name === null
      ? ''
      : this.prompts[checkChoice(call, 'promptName', name, Object.keys(this.prompts))];
  }

  /** The tokens that `prompt` puts before a text's own. */
  private lengthOf(prompt: string): number {
    if (prompt === '' || this.pooling.config.include_prompt !== false) return 0;
    const ids = this.tokenizer.encode(this.lowersCase ? prompt.toLowerCase() : prompt);
    return ids.length - Number(this.tokenizer.allSpecialIds.includes(ids.at(-1)!));
  }

  private inEvalMode<T>(body: () => T): T {
    const training = this.modules().filter((module) => module.training);
    for (const module of training) module.training = false;
    try {
      return body();
    } finally {
      for (const module of training) module.training = true;
    }
  }
}
