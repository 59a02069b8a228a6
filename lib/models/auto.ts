// The Auto classes, which choose a model's class by the `model_type` of its `config.json`.
import { Registry } from '../common/registry';
import { describe } from '../common/values';
import type { Class, PathLike } from '../serialization';
import { ImageClassifier, SequenceClassifier, TokenClassifier } from './heads';
import { CausalLM, Seq2SeqLM } from './language-models';
import { loadModel, makeModel, type FromConfigOptions, type FromPretrainedOptions } from './loading';
import { BaseModel, type ModelClass, type PreTrainedModel } from './pretrained-model';

/** Makes the models for one task, of whichever family a config names. */
export class AutoClass<Model extends PreTrainedModel> {
  readonly #classes: Registry<Model>;

  /** @internal Its models extend `base`. */
  constructor(
    private readonly name: string,
    private readonly base: Class<Model>,
  ) {
    this.#classes = new Registry(name, 'model_type');
  }

  /**
   * Loads a folder or a Hugging Face name. The model is in evaluation mode. A head that the checkpoint lacks is
   * new, with a warning.
   *
   * @example
   * const model = await AutoModelForSequenceClassification.fromPretrained(name, { numLabels: 3 });
   */
  fromPretrained(source: PathLike, options: FromPretrainedOptions = {}): Promise<Model> {
    const call = `${this.name}.fromPretrained`;
    return loadModel(call, source, options, (type) => this.classFor(call, type));
  }

  /** A model with random weights, in training mode, from the contents of a `config.json`. */
  fromConfig(
    config: { model_type: string; [setting: string]: unknown },
    options: FromConfigOptions = {},
  ): Model {
    const call = `${this.name}.fromConfig`;
    return makeModel(call, config, options, (type) => this.classFor(call, type));
  }

  /** Makes `model` the class for the `modelType` of its family. With `override`, it replaces one that is there. */
  register(model: ModelClass<Model>, options: { override?: boolean } = {}): void {
    if (!this.accepts(model) || typeof model.family?.modelType !== 'string') {
      throw new TypeError(
        `${this.name}.register: expected a class that extends ${this.base.name} and has a static family, received ${describe(model)}.`,
      );
    }
    this.#classes.register(model.family.modelType, model, options);
  }

  /** @internal Whether `model` is a class for this task. */
  accepts(model: unknown): boolean {
    return typeof model === 'function' && model.prototype instanceof this.base;
  }

  /** @internal The class for the `model_type` of a config. */
  classFor(call: string, type: unknown): ModelClass<Model> {
    const serves = (auto: AutoClass<PreTrainedModel>): boolean => auto.#classes.has(type as string);
    if (serves(this)) return this.#classes.entry(type as string).plugin as ModelClass<Model>;
    const problem =
      type === undefined ? 'the config has no model_type' : `there is no model of the type ${describe(type)}`;
    const others = AUTO_CLASSES.filter(serves).map(({ name }) => name);
    const advice =
      others.length > 0
        ? `That type has ${others.join(', ')}.`
        : `Add yours with ${this.name}.register, or export it from Python for torch.export.load.`;
    throw new Error(`${call}: ${problem}. The types are ${this.#classes.names().join(', ')}. ${advice}`);
  }
}

/** Models without a head, which give hidden states. */
export const AutoModel: AutoClass<BaseModel> = new AutoClass<BaseModel>('AutoModel', BaseModel);

/** Models that classify or score a text, or a pair of texts. */
export const AutoModelForSequenceClassification = new AutoClass<SequenceClassifier>(
  'AutoModelForSequenceClassification',
  SequenceClassifier,
);

/** Models that classify each token. */
export const AutoModelForTokenClassification = new AutoClass<TokenClassifier>(
  'AutoModelForTokenClassification',
  TokenClassifier,
);

/** Models that continue a text. */
export const AutoModelForCausalLM = new AutoClass<CausalLM>('AutoModelForCausalLM', CausalLM);

/** Models that read one text and write another. */
export const AutoModelForSeq2SeqLM = new AutoClass<Seq2SeqLM>('AutoModelForSeq2SeqLM', Seq2SeqLM);

/** Models that classify an image. */
export const AutoModelForImageClassification = new AutoClass<ImageClassifier>(
  'AutoModelForImageClassification',
  ImageClassifier,
);

/** @internal */
export const AUTO_CLASSES: readonly AutoClass<PreTrainedModel>[] = [
  AutoModel,
  AutoModelForSequenceClassification,
  AutoModelForTokenClassification,
  AutoModelForCausalLM,
  AutoModelForSeq2SeqLM,
  AutoModelForImageClassification,
];
