// One direction of one layer of an LSTM, which libtorch hands to oneDNN whole. It is unrolled over time, as libtorch
// itself unrolls the other recurrent layers.
import { widen } from '../promotion';
import type { Call, Rules } from '../rule';
import { range } from '../shapes';
import type { Value } from '../value';
import { matmul } from './products';

interface Arguments
  extends
    Record<'input' | `weight${0 | 1 | 2 | 3 | 4}` | 'hx_' | 'cx_' | 'cxTmp', Value>,
    Record<'gradOutput' | 'gradHy' | 'gradCy', Value | null>,
    Record<'reverse' | 'hasBiases', boolean> {
  mode: number;
  batchSizes: number[];
}

/** libtorch's code for an LSTM. */
const LSTM = 2;

interface State {
  hidden: Value;
  cell: Value;
}

/** One step of time, with the gates in PyTorch's order: input, forget, candidate and output. */
interface Step extends State {
  time: number;
  before: State;
  gates: Value[];
}

const rowsOf = (sequence: Value): Value => sequence.reshape([sequence.countAlong([0, 1]), sequence.shape[2]]);

/** The rows of each step, one after the other in the order of time. */
function inOrder(steps: readonly Step[], rows: (step: Step) => Value): Value {
  const [first, ...rest] = steps.toSorted((a, b) => a.time - b.time).map(rows);
  return first.concat(0, ...rest);
}

function unroll(args: Arguments, [inner, recurrent, ...biases]: Value[], cell: Value, call: Call): Step[] {
  // These describe the whole network, of which the tensors are one layer's already.
  call.implied('hiddenSize', 'numLayers', 'bidirectional', 'batchFirst', 'train');
  const { input, hx_: hidden, reverse, hasBiases, mode, batchSizes } = args;
  if (mode !== LSTM || batchSizes.length > 0)
    call.refuse('with a packed sequence, or for another cell than an LSTM');
  const [length, batch] = input.shape;
  const size = recurrent.shape[1];
  const product = matmul(rowsOf(input), inner.transpose(), call.precision);
  const driven = hasBiases ? product.add(biases[0]).add(biases[1]) : product;
  let state = { hidden: widen(hidden).reshape([batch, size]), cell: widen(cell).reshape([batch, size]) };
  return (reverse ? range(0, length).reverse() : range(0, length)).map((time) => {
    const before = state;
    const fedBack = matmul(before.hidden.to(input.dtype), recurrent.transpose(), call.precision);
    const sums = driven.narrow(0, time * batch, batch).add(fedBack);
    const gates = range(0, 4).map((i) => sums.narrow(1, i * size, size).map(i === 2 ? 'tanh' : 'logistic'));
    const [entry, forget, candidate, exit] = gates;
    const next = forget.mul(before.cell).add(entry.mul(candidate));
    state = { hidden: exit.mul(next.tanh()), cell: next };
    return { ...state, time, before, gates };
  });
}

/** The gradients of the sums that enter the gates of `step`, and that of its cell, from those of its state. */
function throughGates({ gates, cell, before }: Step, grad: State): { sums: Value; cell: Value } {
  const [entry, forget, candidate, exit] = gates;
  const slope = (gate: Value): Value => gate.mul(gate.rsub(1));
  const total = grad.cell.add(grad.hidden.mul(exit).mul(cell.tanh().square().rsub(1)));
  const sums = total
    .mul(candidate)
    .mul(slope(entry))
    .concat(
      1,
      total.mul(before.cell).mul(slope(forget)),
      total.mul(entry).mul(candidate.square().rsub(1)),
      grad.hidden.mul(cell.tanh()).mul(slope(exit)),
    );
  return { sums, cell: total.mul(forget) };
}

export const recurrent: Rules<Arguments> = {
  mkldnn_rnn_layer(args, call) {
    const steps = unroll(args, [args.weight0, args.weight1, args.weight2, args.weight3], args.cx_, call);
    const { hidden, cell } = steps.at(-1)!;
    // The last result is oneDNN's workspace. The derivative computes the steps again instead.
    return [inOrder(steps, (step) => step.hidden), hidden, cell, hidden.like(0)];
  },
  mkldnn_rnn_layer_backward(args, call) {
    call.implied('output', 'hy_', 'cy_', 'workspace');
    const { input, weight1: inner, weight2: recurrent, gradOutput, gradHy, gradCy } = args;
    const steps = unroll(args, [inner, recurrent, args.weight3, args.weight4], args.cxTmp, call);
    const times = (left: Value, right: Value): Value => matmul(left.to(input.dtype), right, call.precision);
    const like = steps[0].hidden;
    const given = (grad?: Value | null): Value =>
      grad ? like.like(grad).reshape(like.shape) : like.builder.full(0, like);

    let grad = { hidden: given(gradHy), cell: given(gradCy) };
    const gradSums = new Map<Step, Value>();
    for (const step of steps.toReversed()) {
      const hidden = grad.hidden.add(given(gradOutput?.narrow(0, step.time, 1)));
      const { sums, cell } = throughGates(step, { ...grad, hidden });
      gradSums.set(step, sums);
      grad = { hidden: times(sums, recurrent), cell };
    }
    const sums = inOrder(steps, (step) => gradSums.get(step)!);
    const earlier = inOrder(steps, (step) => step.before.hidden);
    const gradWeights = [rowsOf(input), earlier].map((rows) => times(sums.transpose(), rows));
    return [times(sums, inner), ...gradWeights, sums.sum(0), sums.sum(0), grad.hidden, grad.cell];
  },
};
