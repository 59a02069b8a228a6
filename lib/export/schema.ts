// The JSON of a `.pt2` archive, as far as Fulmen reads it, and the meaning of its numeric codes.
import { describe } from '../common/values';
import { FileFormatError } from '../serialization';
import type { Device, DType, MemoryFormat } from '../tensor';

/** A change of the minor version only adds to the format, and what is added is refused by name when met. */
export const SCHEMA_MAJOR = 8;

/** An object with exactly one of the fields of `T`. */
type OneOf<T> = Partial<T>;

/** {@link parseJson} leaves as a string each number that JavaScript's JSON would lose. */
export type Numeral = number | string;

/** A value that a graph computes, or a literal. */
export type Argument = OneOf<{
  as_tensor: { name: string };
  as_graph: { graph: Graph };
}> &
  Record<string, unknown>;

/** One call. The fields from `owner` on, and the target `layer`, are not in the file: `ownership.ts` puts them there. */
export interface Node {
  target: string;
  inputs: { name: string; arg: Argument; kind: number | null }[];
  outputs: Argument[];
  metadata?: { nn_module_stack?: string };
  /** The dotted name of the module that made the call. */
  owner?: string;
  /** The calls of modules that it is part of, outermost first, each as the module's name and the call's number. */
  calls?: [name: string, number: number][];
  /** Whether its owner is a layer of `torch.nn`, which takes every dtype from its tensors. */
  isGeneric?: boolean;
  /** The argument that depends on the owner's training mode, and its literal in each mode. */
  modal?: { name: string; train: Argument; eval: Argument };
}

/** A size that is fixed, or an expression in SymPy's notation. */
export type Size = OneOf<{ as_int: number; as_expr: { expr_str: string } }>;

/** A device. */
export interface DeviceEntry {
  type: string;
  index: number | null;
}

/** All about a tensor but its values. */
export interface TensorMeta {
  dtype: number;
  sizes: Size[];
  strides: Size[];
  storage_offset: Size;
  requires_grad: boolean;
  device: DeviceEntry;
}

/** Calls, in the order that they run. */
export interface Graph {
  inputs: Argument[];
  outputs: Argument[];
  nodes: Node[];
  tensor_values: Record<string, TensorMeta>;
}

/** Where one input of the top graph comes from. */
export type InputSpec = OneOf<{
  parameter: { parameter_name: string };
  buffer: { buffer_name: string; persistent: boolean };
  tensor_constant: { tensor_constant_name: string };
  user_input: object;
  constant_input: { name: string; value: Argument };
}>;

/** Where one output of the top graph goes. */
export type OutputSpec = OneOf<{
  user_output: object;
  buffer_mutation: { buffer_name: string };
  parameter_mutation: { parameter_name: string };
  user_input_mutation: { user_input_name: string };
}>;

/** The record `models/model.json`. */
export interface Program {
  schema_version: { major: number; minor: number };
  torch_version?: string;
  /** Not in the file: the modules that are no native layers, parents first. */
  submodules?: string[];
  range_constraints: Record<string, { min_val: number | null; max_val: number | null }>;
  graph_module: {
    graph: Graph;
    signature: { input_specs: InputSpec[]; output_specs: OutputSpec[] };
    module_call_graph: {
      fqn: string;
      signature: { in_spec: string; out_spec: string; forward_arg_names: string[] | null } | null;
    }[];
    treespec_namedtuple_fields?: Record<string, { field_names: string[] }>;
  };
}

/** The index of the weights or of the constants. */
export interface PayloadConfig {
  config: Record<string, { path_name: string; use_pickle: boolean; tensor_meta?: TensorMeta | null }>;
}

const STRING_OR_LOSSY_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?Infinity|NaN|(?<![\d.])-?\d{16,}(?![\d.eE])/g;

/** Parses Python's JSON, whose integers have 64 bits and whose floats may be infinite. */
export function parseJson<T>(text: string): T {
  return JSON.parse(
    text.replace(STRING_OR_LOSSY_NUMBER, (token) => (token.startsWith('"') ? token : `"${token}"`)),
  ) as T;
}

/** The error for a part of the format that Fulmen does not run. */
export function unsupported(what: string): FileFormatError {
  return new FileFormatError(`it uses ${what}, which Fulmen cannot run.`);
}

function codes<T>(what: string, table: Record<number, T>): (code: unknown) => T {
  return (code) => {
    if (typeof code !== 'number' || !(code in table)) throw unsupported(`the ${what} ${describe(code)}`);
    return table[code];
  };
}

/** The dtype with the format's code, which is not libtorch's. */
export const dtypeOf = codes<DType>('dtype code', {
  1: 'uint8',
  2: 'int8',
  3: 'int16',
  4: 'int32',
  5: 'int64',
  6: 'float16',
  7: 'float32',
  8: 'float64',
  9: 'complex32',
  10: 'complex64',
  11: 'complex128',
  12: 'bool',
  13: 'bfloat16',
  28: 'uint16',
  29: 'float8_e4m3fn',
  30: 'float8_e5m2',
  34: 'uint32',
  35: 'uint64',
});

/** The memory format with the format's code. */
export const memoryFormatOf = codes<MemoryFormat>('memory format code', {
  1: 'contiguous_format',
  2: 'channels_last',
  3: 'channels_last_3d',
  4: 'preserve_format',
});

/** The layout with the format's code. */
export const layoutOf = codes('sparse layout', { 7: 'strided' });

/** A device by name. */
export function deviceOf({ type, index }: DeviceEntry): Device {
  return (index === null ? type : `${type}:${index}`) as Device;
}

/** The dotted name of the module's tensor that `spec` stands for, unless it is the caller's input. */
export function stateNameOf(spec: InputSpec): string | undefined {
  return (
    spec.parameter?.parameter_name ?? spec.buffer?.buffer_name ?? spec.tensor_constant?.tensor_constant_name
  );
}

const ITEM_KINDS = new Map([
  ['as_nested_tensors', 'as_tensors'],
  ['as_int_lists', 'as_ints'],
  ['as_float_lists', 'as_floats'],
]);

/** The kind of the items in a list of the kind `kind`, which is mostly their plural. */
export function itemKindOf(kind: string): string {
  return ITEM_KINDS.get(kind) ?? kind.slice(0, -1);
}

/** The names of the values in `argument`, in order, with `null` for each literal. */
export function namesIn(argument: unknown): (string | null)[] {
  if (Array.isArray(argument)) return argument.flatMap(namesIn);
  if (typeof argument !== 'object' || argument === null) return [null];
  const { name, as_name } = argument as { name?: string; as_name?: string };
  const found = name ?? as_name;
  return found === undefined ? namesIn(Object.values(argument)[0]) : [found];
}
