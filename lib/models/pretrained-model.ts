// The classes that every family extends: a model with a `config.json`, and the bare model without a head.
import { camelCase } from '../common/names';
import { checkWhole } from '../common/ranges';
import { Embedding, Linear } from '../nn';
import { replaceTensors } from '../nn/members';
import type { PathLike } from '../serialization';
import * as torch from '../tensor';
import { Parameter, type Device, type DType, type Tensor } from '../tensor';
import { ModelPart } from './blocks/part';
import { LayerStack } from './blocks/stack';
import { isResolved, resolveConfig, type ModelFamily, type PretrainedConfig } from './config';
import { bindInputs, TEXT_INPUTS } from './inputs';
import type { BaseModelOutput, ForwardArguments, ModelInputs } from './inputs';
import { loadModel, type FromPretrainedOptions } from './loading';
import { saveModel, type SavePretrainedOptions } from './saving';

/** A class of models. */
export interface ModelClass<Model> {
  new (config: object): Model;
  readonly family: ModelFamily;
}

/** What the PEFT library calls the task of a model. */
export type TaskType = 'FEATURE_EXTRACTION' | 'SEQ_CLS' | 'TOKEN_CLS' | 'CAUSAL_LM' | 'SEQ_2_SEQ_LM';

/** A model that is built from a `config.json`, and has the state-dict keys that it has in `transformers`. */
export abstract class PreTrainedModel<Config extends PretrainedConfig = PretrainedConfig> extends ModelPart {
  /** The family that the class belongs to. */
  declare static readonly family: ModelFamily;

  readonly config: Config;
  /** The Hugging Face name or the absolute path that the model was loaded from. */
  nameOrPath: string | null = null;
  /** The modules that its checkpoint had no weights for, such as a new head. */
  newModules: string[] = [];

  /** Makes the model with random weights. `config` has the keys of a `config.json`, and may leave out any. */
  constructor(config: Partial<Config> = {}) {
    super();
    const { family, name } = new.target;
    if (!family) throw new TypeError(`new ${name}: the class needs a static family.`);
    this.config = (isResolved(config) ? config : resolveConfig(`new ${name}`, family, config)) as Config;
  }

  /** Loads a folder or a Hugging Face name into a model of this class, which is in evaluation mode. */
  static fromPretrained<Model extends PreTrainedModel>(
    this: ModelClass<Model>,
    source: PathLike,
    options: FromPretrainedOptions = {},
  ): Promise<Model> {
    return loadModel(`${this.name}.fromPretrained`, source, options, () => this);
  }

  /** @internal The family of the model's class. */
  get family(): ModelFamily {
    return (this.constructor as typeof PreTrainedModel).family;
  }

  /** The task that an adapter of this model is saved for. PEFT has none for image classifiers. */
  get taskType(): TaskType | null {
    return null;
  }

  /** The model without its head. */
  get baseModel(): PreTrainedModel<Config> {
    const body: unknown = Reflect.get(this, camelCase(this.family.baseModelPrefix));
    return body instanceof PreTrainedModel ? (body as PreTrainedModel<Config>) : this;
  }

  /** Where the first parameter is. */
  get device(): Device {
    return this.parameters()[0].device;
  }

  /** The dtype of the first parameter. */
  get dtype(): DType {
    return this.parameters()[0].dtype;
  }

  /** The table of tokens. */
  getInputEmbeddings(): Embedding {
    if (this.baseModel !== this) return this.baseModel.getInputEmbeddings();
    throw new Error(`${this.constructor.name} has no table of tokens.`);
  }

  /** The layer that gives a language model's logits. */
  getOutputEmbeddings(): Linear | null {
    return null;
  }

  /** Gives the model `count` tokens. Each new one starts as the mean of the old ones. Make the optimizer afterwards. */
  resizeTokenEmbeddings(count: number): Embedding {
    checkWhole('resizeTokenEmbeddings', 'the number of tokens', count, 1);
    const [input, output] = [this.getInputEmbeddings(), this.getOutputEmbeddings()];
    const tables = new Set([input.weight, output?.weight, output?.bias].filter((table) => table != null));
    const resized = new Map<Tensor, Tensor>([...tables].map((table) => [table, withRows(table, count)]));
    for (const layer of this.modules()) {
      if (layer instanceof Embedding && resized.has(layer.weight)) layer.numEmbeddings = count;
      if (layer instanceof Linear && resized.has(layer.weight)) layer.outFeatures = count;
    }
    replaceTensors(this, resized);
    Object.assign(this.config, { vocab_size: count });
    return input;
  }

  /** Makes each layer run again in the backward pass, in place of keeping its activations. */
  gradientCheckpointingEnable(): this {
    if (this.stacks.length === 0)
      throw new Error(`${this.constructor.name} does not support gradient checkpointing.`);
    for (const stack of this.stacks) stack.gradientCheckpointing = true;
    return this;
  }

  /** Undoes {@link gradientCheckpointingEnable}. */
  gradientCheckpointingDisable(): this {
    for (const stack of this.stacks) stack.gradientCheckpointing = false;
    return this;
  }

  /**
   * Writes `config.json` and the weights into `folder`, for `fromPretrained` here or in `transformers`. What is
   * written has any LoRA adapters merged in, and the model keeps them.
   */
  savePretrained(folder: PathLike, options: SavePretrainedOptions = {}): Promise<void> {
    return saveModel(this, folder, options);
  }

  private get stacks(): LayerStack[] {
    return this.modules().filter((module): module is LayerStack => module instanceof LayerStack);
  }
}

function withRows(table: Parameter, count: number): Parameter {
  const resize = (): Parameter => {
    const kept = Math.min(count, table.size(0));
    const added = table.mean(0, true).expand([count - kept, ...table.shape.slice(1)]);
    return new Parameter(torch.cat([table.narrow(0, 0, kept), added]), table.requiresGrad);
  };
  return torch.noGrad(() => torch.scope(resize));
}

/** A model without a head, which is what `AutoModel` gives. A family implements {@link compute}. */
export abstract class BaseModel<
  Config extends PretrainedConfig = PretrainedConfig,
> extends PreTrainedModel<Config> {
  override get taskType(): TaskType {
    return 'FEATURE_EXTRACTION';
  }

  /** The inputs that it takes, in their order. */
  get inputNames(): readonly (keyof ModelInputs)[] {
    return TEXT_INPUTS;
  }

  /** The hidden states of the inputs. */
  override forward(...args: ForwardArguments): BaseModelOutput {
    const inputs = bindInputs(`${this.constructor.name}.forward`, args, this.inputNames);
    if (!inputs.outputHiddenStates) return this.compute(inputs);
    const hiddenStates: Tensor[] = [];
    return { ...this.compute(inputs, hiddenStates), hiddenStates };
  }

  /** The output for inputs that have been checked. When `hiddenStates` is given, it is filled. */
  protected abstract compute(inputs: ModelInputs, hiddenStates?: Tensor[]): BaseModelOutput;

  /** The vectors of the tokens of `inputs`. */
  protected embed({ inputIds, inputsEmbeds }: ModelInputs): Tensor {
    return inputsEmbeds ?? this.getInputEmbeddings().forward(inputIds!);
  }

  /**
   * The positions of the tokens `embedded`: those in `inputs`, or else their places after what is cached. A model
   * with a table of positions gives its size as `limit`.
   */
  protected positionsOf({ positionIds, cache }: ModelInputs, embedded: Tensor, limit = Infinity): Tensor {
    if (positionIds && !cache) return positionIds;
    const past = cache?.length ?? 0;
    const length = past + embedded.size(1);
    if (length > limit) {
      throw new RangeError(
        `${this.constructor.name}: the text has ${length} tokens, and the model has positions for ${limit}. Truncate it.`,
      );
    }
    return (
      positionIds ?? torch.arange(past, length, { dtype: 'int64', device: embedded.device }).unsqueeze(0)
    );
  }
}

/** A bare model in which each token sees only those before it, so that it can go on from a cache. */
export abstract class DecoderModel<
  Config extends PretrainedConfig = PretrainedConfig,
> extends BaseModel<Config> {
  override get inputNames(): readonly (keyof ModelInputs)[] {
    return [...TEXT_INPUTS, 'cache'];
  }

  protected compute(inputs: ModelInputs, hiddenStates?: Tensor[]): BaseModelOutput {
    const lastHiddenState = this.decode(inputs, hiddenStates);
    if (inputs.cache) inputs.cache.length += lastHiddenState.size(1);
    hiddenStates?.splice(-1, 1, lastHiddenState);
    return { lastHiddenState };
  }

  /** The last hidden state after the final norm, which also takes the last place in `hiddenStates`. */
  protected abstract decode(inputs: ModelInputs, hiddenStates?: Tensor[]): Tensor;
}
