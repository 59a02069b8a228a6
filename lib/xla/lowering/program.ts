// A captured program as plain data. `native/capture/description.cpp` writes it from `native/capture/program.h`.
import type { DType } from '../../tensor';

/** A float, an integer or a boolean. */
export type Literal = number | bigint | boolean;

/** One storage. */
export interface ProgramBuffer {
  /** The caller's, a number that libtorch made a tensor of, a node's result, or bare memory that nodes write. */
  kind: 'input' | 'constant' | 'result' | 'scratch';
  bytes: number;
  /** For an input, which of the caller's tensors lies in it. Otherwise -1. */
  input: number;
  /** The byte at which that tensor lay in the recording. The buffer's values move with it. */
  origin: number;
  /** Those of a constant. */
  elements?: Literal[];
}

/** A tensor: where its elements lie in a buffer. `strides` and `offset` count elements. */
export interface ProgramValue {
  buffer: number;
  dtype: DType;
  shape: number[];
  strides: number[];
  offset: number;
  /** Whether it stands for a plain number, and so gives way to tensors when dtypes are promoted. */
  isWrappedNumber: boolean;
}

/**
 * What an operator is given. A tensor is the index of its `value`, and a `Scalar` or a float is a `number`. Dtypes go by
 * their codes, and what has no plain form by the name of its type.
 */
export type Argument =
  null | boolean | number | string | { value: number } | { number: Literal } | Argument[];

/** An argument under the name that the operator's schema gives it. */
export interface NodeArgument {
  name: string;
  given: Argument;
  /** Whether it is the schema's default, or `null` where there is none. */
  isDefault: boolean;
  /** Whether each run takes it anew from JavaScript's call. */
  changes: boolean;
}

/** One operator. Views have no nodes. */
export interface ProgramNode {
  /** Such as `aten::add_`. */
  op: string;
  /** Such as `Tensor`. It may be empty. */
  overload: string;
  arguments: NodeArgument[];
  /** The value of each tensor that it returns, with lists spread out, or `null` for one that is undefined. */
  results: (number | null)[];
  /** Which of JavaScript's calls it is a part of. */
  call: number;
}

/** A list of operators below autograd, which must run in order. */
export interface Program {
  buffers: ProgramBuffer[];
  values: ProgramValue[];
  nodes: ProgramNode[];
  /** For each of JavaScript's calls, its name and the user's line. */
  calls: string[];
}
