// What a graph may call: ATen operators, arithmetic on sizes, and the operators that run a subgraph.
import { describe, isArray } from '../common/values';
import { screenIds } from '../nn/functional/id-range';
import { FileFormatError } from '../serialization';
import { corrupt } from '../serialization/input-file';
import { autocast, ops, setGradEnabled, Tensor, type AutocastOptions } from '../tensor';
import { unsupported } from './schema';

/** Takes positional arguments, and named ones in a last object. */
export type Operator = (...args: never[]) => unknown;

/** A subgraph, as its operator receives it. */
export type Subgraph = (operands: readonly unknown[]) => unknown[];

/** The ATen operators that reach outside tensors. None reaches the network. */
const FORBIDDEN = ['from_file', 'save', '_print'];

const arithmetic: Record<string, (...operands: number[]) => number | boolean> = {
  '_operator.add': (a, b) => a + b,
  '_operator.sub': (a, b) => a - b,
  '_operator.mul': (a, b) => a * b,
  '_operator.truediv': (a, b) => a / b,
  '_operator.floordiv': (a, b) => Math.floor(a / b),
  '_operator.mod': (a, b) => a - b * Math.floor(a / b),
  '_operator.pow': (a, b) => a ** b,
  '_operator.lshift': (a, b) => a * 2 ** b,
  '_operator.rshift': (a, b) => Math.floor(a / 2 ** b),
  '_operator.neg': (a) => -a,
  '_operator.pos': (a) => a,
  '_operator.eq': (a, b) => a === b,
  '_operator.ne': (a, b) => a !== b,
  '_operator.lt': (a, b) => a < b,
  '_operator.le': (a, b) => a <= b,
  '_operator.gt': (a, b) => a > b,
  '_operator.ge': (a, b) => a >= b,
  '_operator.and_': (a, b) => a & b,
  '_operator.or_': (a, b) => a | b,
  'math.trunc': Math.trunc,
  'math.floor': Math.floor,
  'math.ceil': Math.ceil,
  'torch.sym_int': Math.trunc,
  'torch.sym_float': (a) => a,
  'torch.sym_max': Math.max,
  'torch.sym_min': Math.min,
  'torch.sym_not': (a) => !a,
  'torch.sym_ite': (condition, a, b) => (condition ? a : b),
  'torch._sym_sqrt': Math.sqrt,
  'torch.sym_sqrt': Math.sqrt,
};

/** `value`, which a damaged graph may have replaced by anything. */
function tensorIn(value: unknown): Tensor {
  if (value instanceof Tensor) return value;
  throw corrupt(`the graph asks for a size of ${describe(value)}`);
}

function runSubgraph(body: unknown, operands: unknown): unknown[] {
  if (typeof body === 'function' && isArray(operands)) return (body as Subgraph)(operands);
  throw corrupt(`the graph runs ${describe(body)} as a subgraph of ${describe(operands)}`);
}

const special: Record<string, Operator> = {
  'torch.ops.aten.sym_size.int': (tensor, dim: number) => tensorIn(tensor).size(dim),
  'torch.ops.aten.sym_stride.int': (tensor, dim: number) => tensorIn(tensor).stride().at(dim),
  'torch.ops.aten.sym_numel.default': (tensor) => tensorIn(tensor).numel(),
  'torch.ops.aten.sym_storage_offset.default': (tensor) => tensorIn(tensor).storageOffset(),
  'torch.ops.aten.embedding.default': (weight, ids, ...rest) => {
    screenIds('aten.embedding', tensorIn(ids), tensorIn(weight));
    return ops.aten.embedding.default(weight, ids, ...rest);
  },
  // It pins the dtype and device of the trace, which `to` and autocast are meant to change.
  'torch.ops.aten._assert_tensor_metadata.default': () => undefined,

  'torch.ops.higher_order.wrap_with_set_grad_enabled': (enabled: boolean, body: Subgraph, ...operands) =>
    setGradEnabled(enabled, () => runSubgraph(body, operands)),
  'torch.ops.higher_order.wrap_with_autocast': (
    deviceType: AutocastOptions['deviceType'],
    dtype: AutocastOptions['dtype'] | null,
    enabled: boolean,
    _cacheEnabled,
    body: Subgraph,
    ...operands
  ) =>
    autocast({ deviceType, enabled, dtype: (enabled && dtype) || undefined }, () =>
      runSubgraph(body, operands),
    ),
  'torch.ops.higher_order.cond': (test: Tensor | boolean, yes: Subgraph, no: Subgraph, operands: unknown[]) =>
    runSubgraph((test instanceof Tensor ? test.item() : test) ? yes : no, operands),
};

/** The function for a node's `target`. Throws, naming it, if there is none or it may not run. */
export function operatorFor(target: string): Operator {
  if (Object.hasOwn(special, target)) return special[target];
  if (Object.hasOwn(arithmetic, target)) {
    const compute = arithmetic[target];
    return (...operands: unknown[]) => compute(...operands.map(Number));
  }
  const [, name, overload] = /^torch\.ops\.aten\.(\w+)\.(\w+)$/.exec(target) ?? [];
  if (FORBIDDEN.includes(name)) {
    throw new FileFormatError(`it calls ${target}, and a program may only compute with tensors.`);
  }
  if (name in ops.aten && Object.keys(ops.aten[name]).includes(overload)) return ops.aten[name][overload];
  throw unsupported(`the operator ${target.length > 200 ? describe(target) : target}`);
}
