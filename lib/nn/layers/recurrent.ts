// Recurrent layers over whole sequences: `[T, N, inputSize]`, `[N, T, inputSize]` with `batchFirst`,
// `[T, inputSize]`, or packed. States are `[numLayers · directions, N, size]` and default to zeros.
// All weights start from U(±1/√hiddenSize).
import { checkChoice, required, type Arguments } from '../../common/arguments';
import { snakeCase } from '../../common/names';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import * as torch from '../../tensor';
import type { Parameter, Tensor } from '../../tensor';
import { keyOf, onNewMemory } from '../members';
import { Module } from '../module';
import { settings, unless } from '../printing';
import { PackedSequence } from '../utils/rnn';
import {
  bindLayer,
  checkCount,
  checkProbability,
  checkRank,
  emptyParameter,
  FACTORY,
  type FactoryOptions,
} from './common';
import { GATES, initialStates, resetRecurrent, type LSTMState, type RecurrentMode } from './recurrent-state';

/** Arguments of {@link GRU}, and those that all recurrent layers share. */
export interface RecurrentOptions extends FactoryOptions {
  inputSize: number;
  hiddenSize: number;
  numLayers?: number;
  bias?: boolean;
  /** Applies to the input and output, not to the states. */
  batchFirst?: boolean;
  /** The dropout on the output of every layer but the last. */
  dropout?: number;
  bidirectional?: boolean;
}

/** Arguments of {@link RNN}. */
export interface RNNOptions extends RecurrentOptions {
  nonlinearity?: 'tanh' | 'relu';
}

/** Arguments of {@link LSTM}. */
export interface LSTMOptions extends RecurrentOptions {
  /** If not 0, the hidden state is projected down to this size at each step. */
  projSize?: number;
}

type Start = ['inputSize', 'hiddenSize', 'numLayers'];
type Middle = ['bias', 'batchFirst', 'dropout', 'bidirectional'];
type Initial<State> = Arguments<{ hx?: State | null }, ['hx']>;
type WeightName = `${'weight' | 'bias'}${'Ih' | 'Hh' | 'Hr'}L${string}`;

const START = { inputSize: required, hiddenSize: required, numLayers: 1 };
const MIDDLE = { bias: true, batchFirst: false, dropout: 0, bidirectional: false };
const KERNELS = { RNN_TANH: torch.rnnTanh, RNN_RELU: torch.rnnRelu, GRU: torch.gru };
const CUDNN_DTYPES = ['float16', 'bfloat16', 'float32', 'float64'];
const CUDNN_MODES: RecurrentMode[] = ['RNN_RELU', 'RNN_TANH', 'LSTM', 'GRU'];

/** The base of {@link RNN}, {@link LSTM} and {@link GRU}. */
export abstract class RNNBase<State = Tensor | LSTMState> extends Module {
  /** `weightIhL0`, `biasHhL1Reverse` and so on, saved as `weight_ih_l0` and `bias_hh_l1_reverse`. */
  [name: WeightName]: Parameter;
  inputSize: number;
  hiddenSize: number;
  numLayers: number;
  bias: boolean;
  batchFirst: boolean;
  dropout: number;
  bidirectional: boolean;
  projSize: number;
  /** For each layer and direction, the fields of its weights in the order that the kernels take them. */
  private readonly weightNames: WeightName[][] = [];

  constructor(
    readonly mode: RecurrentMode,
    options: Required<RecurrentOptions> & { projSize?: number },
  ) {
    super();
    const type = new.target;
    this.inputSize = checkCount(type, 'inputSize', options.inputSize, 1);
    this.hiddenSize = checkCount(type, 'hiddenSize', options.hiddenSize, 1);
    this.numLayers = checkCount(type, 'numLayers', options.numLayers, 1);
    this.bias = options.bias;
    this.batchFirst = options.batchFirst;
    this.dropout = checkProbability(type, 'dropout', options.dropout);
    this.bidirectional = options.bidirectional;
    this.projSize = checkCount(type, 'projSize', options.projSize ?? 0);
    if (this.projSize >= this.hiddenSize) {
      throw new RangeError(
        `${type.name}: projSize (${this.projSize}) must be less than hiddenSize (${this.hiddenSize}).`,
      );
    }
    if (this.dropout > 0 && this.numLayers === 1) {
      warn(`${type.name}: dropout applies between layers, so it does nothing with numLayers 1.`);
    }
    this.makeWeights(options);
    this.resetParameters();
    this.flattenParameters();
  }

  private makeWeights(options: FactoryOptions): void {
    const rows = GATES[this.mode] * this.hiddenSize;
    const outputSize = this.projSize || this.hiddenSize;
    const directions = this.bidirectional ? ['', 'Reverse'] : [''];
    for (let layer = 0; layer < this.numLayers; layer++) {
      const shapes = {
        weightIh: [rows, layer === 0 ? this.inputSize : outputSize * directions.length],
        weightHh: [rows, outputSize],
        ...(this.bias && { biasIh: [rows], biasHh: [rows] }),
        ...(this.projSize > 0 && { weightHr: [this.projSize, this.hiddenSize] }),
      };
      for (const direction of directions) {
        const names = Object.entries(shapes).map(([stem, shape]) => {
          const name = `${stem}L${layer}${direction}` as WeightName;
          this[name] = emptyParameter(shape, options);
          return name;
        });
        this.weightNames.push(names);
      }
    }
  }

  /** The weights of each layer and direction. */
  get allWeights(): Parameter[][] {
    return this.weightNames.map((names) => names.map((name) => this[name]));
  }

  /** Draws the initial weights again. */
  resetParameters(): void {
    resetRecurrent(this.allWeights.flat(), this.hiddenSize);
  }

  /** @internal */
  override [onNewMemory](): void {
    this.flattenParameters();
  }

  /**
   * Where cuDNN runs the layer, moves the weights into one block, which spares it a copy on every call. A move, a
   * cast or a copy of the module does so too, so it is needed only after weights have been assigned.
   */
  flattenParameters(): void {
    // A parametrized weight is computed afresh for each call.
    if ('parametrizations' in this) return;
    const weights = this.allWeights.flat();
    const { device, dtype, isCuda } = weights[0];
    const areAlike = weights.every((weight) => weight.device === device && weight.dtype === dtype);
    const areDistinct = new Set(weights).size === weights.length;
    if (
      !isCuda ||
      !torch.backends.cudnn.enabled ||
      !CUDNN_DTYPES.includes(dtype) ||
      !areAlike ||
      !areDistinct
    )
      return;
    const flatten = torch.ops.aten._cudnn_rnn_flatten_weight;
    const { inputSize, hiddenSize, projSize, numLayers, batchFirst, bidirectional } = this;
    const layout = [
      this.weightNames[0].length,
      inputSize,
      CUDNN_MODES.indexOf(this.mode),
      hiddenSize,
      projSize,
    ];
    torch.noGrad(() => flatten(weights, ...layout, numLayers, batchFirst, bidirectional).dispose());
  }

  /** Returns the last layer's output at every step, and every layer's state after the last step. */
  override forward(input: PackedSequence, ...args: Initial<State>): [output: PackedSequence, state: State];
  override forward(input: Tensor, ...args: Initial<State>): [output: Tensor, state: State];
  override forward(
    input: Tensor | PackedSequence,
    ...args: Initial<State>
  ): [Tensor | PackedSequence, State] {
    const { hx } = bindLayer<{ hx?: unknown }>(this.constructor, args, { hx: null });
    const packed = input instanceof PackedSequence;
    const [data, ...states] = torch.scope(() =>
      packed ? this.runPacked(input, hx) : this.runPadded(input, hx),
    );
    const output = packed
      ? new PackedSequence(data, input.batchSizes, input.sortedIndices, input.unsortedIndices)
      : data;
    return [output, (this.mode === 'LSTM' ? states : states[0]) as State];
  }

  private runPadded(input: Tensor, hx: unknown): Tensor[] {
    const batchDim = this.batchFirst ? 0 : 1;
    if (checkRank(this, input, [2, 3]) === 3)
      return this.run(input, this.startFrom(hx, input, [input.size(batchDim)]));
    const states = this.startFrom(hx, input, []).map((state) => state.unsqueeze(1));
    return this.run(input.unsqueeze(batchDim), states).map((result, i) =>
      result.squeeze(i === 0 ? batchDim : 1),
    );
  }

  private runPacked(
    { data, batchSizes, sortedIndices, unsortedIndices }: PackedSequence,
    hx: unknown,
  ): Tensor[] {
    checkRank(this, data, [2], 'input.data');
    const reorder = (states: Tensor[], order: Tensor | null) =>
      order ? states.map((state) => state.indexSelect(1, order)) : states;
    const initial = this.startFrom(hx, data, [Number(batchSizes.select(0, 0).item())]);
    const [output, ...states] = this.run(data, reorder(initial, sortedIndices), batchSizes);
    return [output, ...reorder(states, unsortedIndices)];
  }

  private startFrom(hx: unknown, input: Tensor, batch: number[]): Tensor[] {
    if (input.size(-1) !== this.inputSize) {
      throw new RangeError(
        `${this.constructor.name}: expected ${this.inputSize} features, received shape ${describe(input.shape)}.`,
      );
    }
    const sizes =
      this.mode === 'LSTM' ? [this.projSize || this.hiddenSize, this.hiddenSize] : [this.hiddenSize];
    return initialStates(
      this,
      hx,
      input,
      sizes.map((size) => [this.weightNames.length, ...batch, size]),
    );
  }

  private run(input: Tensor, states: Tensor[], batchSizes?: Tensor): Tensor[] {
    const { mode, batchFirst } = this;
    const setup = [
      this.allWeights.flat(),
      this.bias,
      this.numLayers,
      this.dropout,
      this.training,
      this.bidirectional,
    ] as const;
    if (mode === 'LSTM') {
      return batchSizes
        ? torch.lstm(input, batchSizes, states, ...setup)
        : torch.lstm(input, states, ...setup, batchFirst);
    }
    const kernel = KERNELS[mode];
    return batchSizes
      ? kernel(input, batchSizes, states[0], ...setup)
      : kernel(input, states[0], ...setup, batchFirst);
  }

  override extraRepr(): string {
    return settings([this.inputSize, this.hiddenSize], {
      projSize: unless(this.projSize, 0),
      numLayers: unless(this.numLayers, 1),
      bias: unless(this.bias, true),
      batchFirst: unless(this.batchFirst, false),
      dropout: unless(this.dropout, 0),
      bidirectional: unless(this.bidirectional, false),
    });
  }

  override [keyOf](field: string): string {
    return this.weightNames.some((names) => names.includes(field as WeightName)) ? snakeCase(field) : field;
  }
}

/** Elman's network: `h' = tanh(Wᵢ x + bᵢ + Wₕ h + bₕ)`, or the same with a ReLU. */
export class RNN extends RNNBase<Tensor> {
  readonly nonlinearity: 'tanh' | 'relu';

  constructor(...args: Arguments<RNNOptions, [...Start, 'nonlinearity', ...Middle, 'device', 'dtype']>) {
    const options = bindLayer<RNNOptions>(new.target, args, {
      ...START,
      nonlinearity: 'tanh',
      ...MIDDLE,
      ...FACTORY,
    });
    const nonlinearity = checkChoice(new.target.name, 'nonlinearity', options.nonlinearity, ['tanh', 'relu']);
    super(nonlinearity === 'tanh' ? 'RNN_TANH' : 'RNN_RELU', options);
    this.nonlinearity = nonlinearity;
  }
}

/** Long short-term memory. Its state is `[h, c]`, and its weights stack the input, forget, cell and output gates. */
export class LSTM extends RNNBase<LSTMState> {
  constructor(...args: Arguments<LSTMOptions, [...Start, ...Middle, 'projSize', 'device', 'dtype']>) {
    super('LSTM', bindLayer<LSTMOptions>(new.target, args, { ...START, ...MIDDLE, projSize: 0, ...FACTORY }));
  }
}

/** Gated recurrent units. Its weights stack the reset, update and new gates. */
export class GRU extends RNNBase<Tensor> {
  constructor(...args: Arguments<RecurrentOptions, [...Start, ...Middle, 'device', 'dtype']>) {
    super('GRU', bindLayer<RecurrentOptions>(new.target, args, { ...START, ...MIDDLE, ...FACTORY }));
  }
}
