// One step of a recurrent layer, on `[N, inputSize]` or `[inputSize]`. The state defaults to zeros, and all
// weights start from U(±1/√hiddenSize).
import { checkChoice, required, type Arguments } from '../../common/arguments';
import * as torch from '../../tensor';
import type { Parameter, Tensor } from '../../tensor';
import { scopeIfSealed } from '../intermediates';
import { keyOf } from '../members';
import { Module } from '../module';
import { settings, unless } from '../printing';
import {
  bindLayer,
  checkCount,
  checkRank,
  emptyParameter,
  FACTORY,
  pytorchKey,
  type FactoryOptions,
} from './common';
import { GATES, initialStates, resetRecurrent, type LSTMState } from './recurrent-state';

/** Arguments of {@link LSTMCell} and {@link GRUCell}. */
export interface CellOptions extends FactoryOptions {
  inputSize: number;
  hiddenSize: number;
  bias?: boolean;
}

/** Arguments of {@link RNNCell}. */
export interface RNNCellOptions extends CellOptions {
  nonlinearity?: 'tanh' | 'relu';
}

type Start = ['inputSize', 'hiddenSize', 'bias'];
type Weights = [weightIh: Tensor, weightHh: Tensor, biasIh: Tensor | null, biasHh: Tensor | null];

const START = { inputSize: required, hiddenSize: required, bias: true };

abstract class Cell<State> extends Module {
  inputSize: number;
  hiddenSize: number;
  bias: boolean;
  weightIh: Parameter;
  weightHh: Parameter;
  biasIh: Parameter | null;
  biasHh: Parameter | null;

  constructor(
    private readonly gates: number,
    options: Required<CellOptions>,
  ) {
    super();
    this.inputSize = checkCount(new.target, 'inputSize', options.inputSize);
    this.hiddenSize = checkCount(new.target, 'hiddenSize', options.hiddenSize, 1);
    this.bias = options.bias;
    const rows = gates * this.hiddenSize;
    this.weightIh = emptyParameter([rows, this.inputSize], options);
    this.weightHh = emptyParameter([rows, this.hiddenSize], options);
    this.biasIh = this.bias ? emptyParameter([rows], options) : null;
    this.biasHh = this.bias ? emptyParameter([rows], options) : null;
    this.resetParameters();
  }

  /** The next states of a batch. */
  protected abstract step(input: Tensor, states: Tensor[], weights: Weights): Tensor[];

  private weights(): Weights {
    return [this.weightIh, this.weightHh, this.biasIh, this.biasHh];
  }

  /** Draws the initial weights again. */
  resetParameters(): void {
    resetRecurrent(this.weights(), this.hiddenSize);
  }

  /** Returns the next state. */
  override forward(input: Tensor, ...args: Arguments<{ hx?: State | null }, ['hx']>): State;
  override forward(input: Tensor, ...args: unknown[]): unknown {
    const { hx } = bindLayer<{ hx?: unknown }>(this.constructor, args, { hx: null });
    const batched = checkRank(this, input, [1, 2]) === 2;
    const shape = [...input.shape.slice(0, -1), this.hiddenSize];
    const next = scopeIfSealed(this, () => {
      const states = initialStates(this, hx, input, this.gates === GATES.LSTM ? [shape, shape] : [shape]);
      if (batched) return this.step(input, states, this.weights());
      const batch = states.map((state) => state.unsqueeze(0));
      return this.step(input.unsqueeze(0), batch, this.weights()).map((state) => state.squeeze(0));
    });
    return next.length > 1 ? next : next[0];
  }

  override extraRepr(): string {
    return settings([this.inputSize, this.hiddenSize], { bias: unless(this.bias, true) });
  }

  override [keyOf](field: string): string {
    return pytorchKey(field, ['weightIh', 'weightHh', 'biasIh', 'biasHh']);
  }
}

/** One step of an `RNN`. */
export class RNNCell extends Cell<Tensor> {
  nonlinearity: 'tanh' | 'relu';

  constructor(...args: Arguments<RNNCellOptions, [...Start, 'nonlinearity', 'device', 'dtype']>) {
    const options = bindLayer<RNNCellOptions>(new.target, args, {
      ...START,
      nonlinearity: 'tanh',
      ...FACTORY,
    });
    super(GATES.RNN_TANH, options);
    this.nonlinearity = checkChoice(new.target.name, 'nonlinearity', options.nonlinearity, ['tanh', 'relu']);
  }

  protected step(input: Tensor, [h]: Tensor[], weights: Weights): Tensor[] {
    return [(this.nonlinearity === 'tanh' ? torch.rnnTanhCell : torch.rnnReluCell)(input, h, ...weights)];
  }

  override extraRepr(): string {
    return settings([super.extraRepr()], { nonlinearity: unless(this.nonlinearity, 'tanh') });
  }
}

/** One step of an `LSTM`. Its state is `[h, c]`. */
export class LSTMCell extends Cell<LSTMState> {
  constructor(...args: Arguments<CellOptions, [...Start, 'device', 'dtype']>) {
    super(GATES.LSTM, bindLayer<CellOptions>(new.target, args, { ...START, ...FACTORY }));
  }

  protected step(input: Tensor, states: Tensor[], weights: Weights): Tensor[] {
    return torch.lstmCell(input, states, ...weights);
  }
}

/** One step of a `GRU`. */
export class GRUCell extends Cell<Tensor> {
  constructor(...args: Arguments<CellOptions, [...Start, 'device', 'dtype']>) {
    super(GATES.GRU, bindLayer<CellOptions>(new.target, args, { ...START, ...FACTORY }));
  }

  protected step(input: Tensor, [h]: Tensor[], weights: Weights): Tensor[] {
    return [torch.gruCell(input, h, ...weights)];
  }
}
