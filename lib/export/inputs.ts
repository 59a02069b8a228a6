// Checks a call against what the program was traced with. A graph has its fixed sizes and constants built
// in, so without these checks another input could give a wrong result rather than an error.
import { camelCase } from '../common/names';
import { describe } from '../common/values';
import { Tensor } from '../tensor';
import type { Argument, Program, TensorMeta } from './schema';
import { flatten, type Tree } from './trees';

/** A size that is one symbol. Others, such as `2 * batch`, are left to the operators. */
const SYMBOL = /^(?:Symbol\('(\w+)'[^()]*\)|(\w+))$/;

/** The size that each symbol has in this call, and where it was first seen. */
type Bindings = Map<string, { size: number; where: string }>;

function checkShape(
  shape: number[],
  place: string,
  meta: TensorMeta,
  program: Program,
  seen: Bindings,
): void {
  const fixed = meta.sizes.map(({ as_int }) => as_int);
  if (shape.length !== fixed.length || fixed.some((size, dim) => size !== undefined && size !== shape[dim])) {
    throw new RangeError(
      `${place} must have the shape [${fixed.map((size) => size ?? '*').join(', ')}], received [${shape.join(', ')}]. To let a size vary, export with dynamic_shapes.`,
    );
  }
  meta.sizes.forEach(({ as_expr }, dim) => {
    const match = SYMBOL.exec(as_expr?.expr_str ?? '');
    if (!match) return;
    const [symbol, size, where] = [match[1] ?? match[2], shape[dim], `dimension ${dim} of ${place}`];
    const first = seen.get(symbol) ?? { size, where };
    if (first.size !== size) {
      throw new RangeError(`${where} is ${size}, and must equal ${first.where}, which is ${first.size}.`);
    }
    seen.set(symbol, first);
    const range = program.range_constraints[symbol];
    // Tracing assumes that a size is at least 2, and PyTorch still lets the graph run on 0 and 1.
    const min = range?.min_val && range.min_val > 2 ? range.min_val : 0;
    const max = range?.max_val ?? Infinity;
    if (size < min || size > max) {
      throw new RangeError(`${where} is ${size}, and was exported for ${min} to ${max}.`);
    }
  });
}

function checkConstant(value: unknown, place: string, literal: Argument): void {
  const [[kind, saved]] = Object.entries(literal);
  const expected = kind === 'as_none' ? null : kind === 'as_float' ? Number(saved) : saved;
  if ((value ?? null) !== expected) {
    throw new RangeError(
      `${place} was fixed at ${describe(expected)} by the export, received ${describe(value)}.`,
    );
  }
}

/**
 * The caller's `args` as the graph's flat inputs. `tree` is Python's `(args, kwargs)`, and `expected` the
 * graph's inputs for its leaves.
 */
export function bindInputs(
  args: readonly unknown[],
  tree: Tree,
  expected: readonly Argument[],
  program: Program,
): unknown[] {
  const { graph, module_call_graph } = program.graph_module;
  const [{ children: positional = [] }, keywords] = tree.children!;
  const names = positional.map(
    (_, i) => module_call_graph[0].signature?.forward_arg_names?.[i] ?? `argument ${i}`,
  );
  const named = keywords.keys?.length ? [`{ ${keywords.keys.map(camelCase).join(', ')} }`] : [];
  if (args.length !== names.length + named.length) {
    throw new TypeError(`expected (${[...names, ...named].join(', ')}), received ${describe(args)}.`);
  }
  const leaves = [
    ...positional.flatMap((child, i) => flatten(child, args[i], names[i])),
    ...(named.length > 0 ? flatten(keywords, args.at(-1), 'the last argument') : []),
  ];

  const seen: Bindings = new Map();
  return leaves.map(([value, place], i) => {
    const input = expected[i];
    if (input.as_tensor) {
      if (!(value instanceof Tensor))
        throw new TypeError(`${place} must be a tensor, received ${describe(value)}.`);
      checkShape(value.shape, place, graph.tensor_values[input.as_tensor.name], program, seen);
    } else if (!input.as_sym_int) {
      checkConstant(value, place, input);
    } else if (!Number.isSafeInteger(value)) {
      throw new TypeError(`${place} must be a whole number, received ${describe(value)}.`);
    }
    return value;
  });
}
