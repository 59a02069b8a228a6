// Counts the floating-point operations of matrix products, convolutions and attention, from their operands' shapes.
// A multiplication and its addition count as two. All other operators count as none, as is the custom.
import { checkFunction } from '../common/arguments';
import { product } from '../common/shapes';
import type { Module } from '../nn';
import { checkModule } from '../nn/members';
import { runSynchronously, type Tensor } from '../tensor';
import { profiling, type ObservedCall } from '../tensor/profiling';

type Shape = readonly number[];
type Formula = (call: ObservedCall) => number;

/** The operands are the inputs `first` and the next, with or without a batch dimension. */
const matrixProduct =
  (first: number): Formula =>
  ({ inputs }) =>
    2 * product(inputs[first]) * inputs[first + 1].at(-1)!;

/** Each weight is used once at each position of each sample. A transposed convolution's positions are its input's. */
function convolution(input: Shape, weight: Shape, output: Shape, isTransposed: boolean): number {
  const [batch, , ...positions] = isTransposed ? input : output;
  return 2 * batch * product(positions) * product(weight);
}

const convolutionForward: Formula = ({ inputs, outputs }) =>
  outputs.length > 0 ? convolution(inputs[0], inputs[1], outputs[0], inputs[6][0] === 1) : 0;

/** The gradients of the input and of the weight each cost as much as the forward pass. */
const convolutionBackward: Formula = ({ inputs }) => {
  const [[output, input, weight], [forInput, forWeight]] = [inputs, inputs[10]];
  return (forInput + forWeight) * convolution(input, weight, output, inputs[7][0] === 1);
};

/** The query is the input `first`. The counts are of the products that have the width of a key, and of a value. */
const attention =
  (first: number, withKeys: number, withValues: number): Formula =>
  ({ inputs }) => {
    const [query, key, value] = inputs.slice(first);
    const scores = product(query.slice(0, -1)) * key.at(-2)!;
    return 2 * scores * (withKeys * query.at(-1)! + withValues * value.at(-1)!);
  };

/** One direction of one layer of a fused LSTM multiplies each position by both of its matrices, `passes` times. */
const recurrent =
  (passes: number): Formula =>
  ({ inputs: [input, forInput, forHidden] }) =>
    2 * passes * product(input.slice(0, -1)) * (product(forInput) + product(forHidden));

const FORMULAS: Record<string, Formula> = {
  'aten::mm': matrixProduct(0),
  'aten::bmm': matrixProduct(0),
  'aten::_scaled_mm': matrixProduct(0),
  'aten::addmm': matrixProduct(1),
  'aten::baddbmm': matrixProduct(1),
  'aten::convolution': convolutionForward,
  'aten::_convolution': convolutionForward,
  'aten::convolution_backward': convolutionBackward,
  'aten::mkldnn_rnn_layer': recurrent(1),
  'aten::mkldnn_rnn_layer_backward': recurrent(2),
  // These count what PyTorch counts for the same model on the meta device, where attention is not fused.
  'aten::_scaled_dot_product_flash_attention_for_cpu': attention(0, 1, 1),
  'aten::_scaled_dot_product_flash_attention_for_cpu_backward': attention(1, 2, 2),
};

// A GPU's kernels compute the scores again in the backward pass.
for (const kind of ['flash', 'efficient', 'cudnn']) {
  FORMULAS[`aten::_scaled_dot_product_${kind}_attention`] = attention(0, 1, 1);
  FORMULAS[`aten::_scaled_dot_product_${kind}_attention_backward`] = attention(1, 3, 2);
}

/**
 * The floating-point operations of `forwardFn`, and with a `lossFn` also of the backward pass from its loss. That
 * pass adds to the gradients, as any other does.
 *
 * @example
 * const flops = measureFlops(model, () => model.forward(x), (y) => y.sum());
 */
export function measureFlops<Output>(
  model: Module,
  forwardFn: () => Output,
  lossFn?: ((output: Output) => Tensor) | null | { lossFn?: ((output: Output) => Tensor) | null },
): number {
  const call = 'measureFlops';
  const toLoss = typeof lossFn === 'object' && lossFn ? lossFn.lossFn : lossFn;
  checkModule(call, model);
  checkFunction(call, 'forwardFn', forwardFn);
  if (lossFn != null && toLoss !== null) checkFunction(call, 'lossFn', toLoss);
  const calls = profiling.observeOperators(Object.keys(FORMULAS), () => {
    const output = runSynchronously(call, forwardFn);
    toLoss?.(output).backward();
  });
  return calls.reduce((sum, each) => {
    const count = FORMULAS[each.name](each);
    if (!Number.isNaN(count)) return sum + count;
    throw new TypeError(`${call}: cannot count ${each.name} of nested tensors, which have no shape.`);
  }, 0);
}
