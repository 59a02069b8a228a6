// Checks that the JSON of a `.pt2` archive has the layout of `schema.ts`, so that the rest can trust those types.
// Fields and kinds that Fulmen does not read pass: a later version of the format may add them.
import { faultIn, fields, flag, is, isTooDeep, keyed, list, optional, table, text } from '../common/layout';
import type { Layout } from '../common/layout';
import { MAX_DEPTH } from '../common/tree';
import { isArray, isPlainObject } from '../common/values';
import { corrupt } from '../serialization/input-file';
import { itemKindOf, parseJson } from './schema';

const integer = is(
  'an integer',
  (value) => Number.isInteger(value) || (typeof value === 'string' && /^-?\d+$/.test(value)),
);
const numeral = is('a number', (value) => typeof value === 'number' || typeof value === 'string');
const single = is(
  'an object of one field',
  (value) => isPlainObject(value) && Object.keys(value).length === 1,
);

/** An object of one field, whose name is its kind. */
function oneOf(kinds: Record<string, Layout>): Layout {
  const layoutOf = (kind: string): Layout =>
    Object.hasOwn(kinds, kind)
      ? kinds[kind]
      : (value) => (isArray(value) ? list(layoutOf(itemKindOf(kind)))(value) : undefined);
  const field = keyed(layoutOf);
  return (value) => single(value) ?? field(value);
}

const device = fields({ type: text, index: optional(integer) });
const size = oneOf({ as_int: integer, as_expr: fields({ expr_str: text }) });
const tensorMeta = fields({
  sizes: list(size),
  strides: list(size),
  storage_offset: size,
  requires_grad: flag,
  device,
});

const innerArgument: Layout = (value) => argument(value);
const argument = oneOf({
  as_tensor: fields({ name: text }),
  as_graph: fields({ graph: (value) => graph(value) }),
  as_optional_tensor: innerArgument,
  as_sym_int: innerArgument,
  as_sym_float: innerArgument,
  as_sym_bool: innerArgument,
  as_name: text,
  as_string: text,
  as_bool: flag,
  as_int: integer,
  as_float: numeral,
  as_complex: fields({ real: numeral, imag: numeral }),
  as_device: device,
});

const node = fields({
  // These two are for `ownership.ts` to set.
  target: is("an operator's name", (value) => typeof value === 'string' && value !== 'layer'),
  modal: is('absent', (value) => value === undefined),
  inputs: list(fields({ name: text, arg: argument })),
  outputs: list(argument),
  metadata: optional(fields({ nn_module_stack: optional(text) })),
});

const graph = fields({
  inputs: list(argument),
  outputs: list(argument),
  nodes: list(node),
  tensor_values: table(tensorMeta),
});

const inputSpec = oneOf({
  parameter: fields({ parameter_name: text }),
  buffer: fields({ buffer_name: text, persistent: flag }),
  tensor_constant: fields({ tensor_constant_name: text }),
});
const outputSpec = oneOf({
  buffer_mutation: fields({ buffer_name: text }),
  parameter_mutation: fields({ parameter_name: text }),
  user_input_mutation: fields({ user_input_name: text }),
});
const moduleSignature = fields({ in_spec: text, out_spec: text, forward_arg_names: optional(list(text)) });
const treeSpec: Layout = fields({ type: optional(text), children_spec: list((value) => treeSpec(value)) });

/** What every version of `models/model.json` has. */
export const versioned = fields({ schema_version: fields({ major: integer, minor: integer }) });

/** A `Program`. */
export const program = fields({
  range_constraints: table(fields({ min_val: optional(numeral), max_val: optional(numeral) })),
  graph_module: fields({
    graph,
    signature: fields({ input_specs: list(inputSpec), output_specs: list(outputSpec) }),
    module_call_graph: list(fields({ fqn: text, signature: optional(moduleSignature) })),
    treespec_namedtuple_fields: optional(table(fields({ field_names: list(text) }))),
  }),
});

/** A `PayloadConfig`. What is pickled has no `tensor_meta`. */
export const payloadConfig = fields({
  config: table(fields({ path_name: text, tensor_meta: optional(tensorMeta) })),
});

/** A tree of inputs or outputs, after its protocol number. */
export const tree: Layout = (value) => treeSpec(isArray(value) ? value[1] : undefined);

/** Throws unless `value`, which messages call `name`, has `layout`. */
export function checkLayout(name: string, value: unknown, layout: Layout): void {
  const fault = faultIn(value, layout);
  if (fault !== undefined) throw corrupt(`in ${name}, ${fault}`);
}

/** The value of the JSON `json`, once it is known to have `layout`. */
export function parseAs<T>(name: string, json: string, layout: Layout): T {
  const value = parseJson<T>(json);
  if (isTooDeep(value)) throw corrupt(`${name} is nested past the limit of ${MAX_DEPTH} levels`);
  checkLayout(name, value, layout);
  return value;
}
