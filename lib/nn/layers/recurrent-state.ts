// What recurrent layers and their single-step cells share: initial weights and initial states.
import { sameShape } from '../../common/shapes';
import { describe, isArray } from '../../common/values';
import { Tensor, zeros } from '../../tensor';
import { uniform_ } from '../init';

/** The hidden and cell states of an LSTM. */
export type LSTMState = [h: Tensor, c: Tensor];

/** How many gates each kind of layer stacks in its weights. */
export const GATES = { RNN_TANH: 1, RNN_RELU: 1, GRU: 3, LSTM: 4 };

/** The kinds of recurrent layer, by PyTorch's names. */
export type RecurrentMode = keyof typeof GATES;

/** Draws each of `weights` from U(±1/√hiddenSize). */
export function resetRecurrent(weights: readonly (Tensor | null)[], hiddenSize: number): void {
  const bound = 1 / Math.sqrt(hiddenSize);
  for (const weight of weights) if (weight) uniform_(weight, -bound, bound);
}

/** The states `hx` as a list, or zeros for `null`. The kernels trust their shapes, so they are checked here. */
export function initialStates(layer: object, hx: unknown, input: Tensor, shapes: number[][]): Tensor[] {
  if (hx === null) return shapes.map((shape) => zeros(shape, { dtype: input.dtype, device: input.device }));
  const states = shapes.length > 1 && isArray(hx) ? hx : [hx];
  const fits = (state: unknown, i: number): boolean =>
    state instanceof Tensor && sameShape(state.shape, shapes[i]);
  if (states.length === shapes.length && states.every(fits)) return states as Tensor[];
  const wanted = shapes.length > 1 ? 'a pair [h, c] of shapes' : 'a tensor of shape';
  const received = states.map((state) => describe(state instanceof Tensor ? state.shape : state));
  throw new RangeError(
    `${layer.constructor.name}: hx must be ${wanted} ${shapes.map((shape) => describe(shape)).join(' and ')}, ` +
      `received ${received.slice(0, 3).join(' and ')}.`,
  );
}
