// What a lowered program takes and gives. Each parameter and result has one dimension, and is in the order of the
// host's memory, so that no layout has to be agreed with a device.
import type { DType } from '../../tensor';

/** What is wanted of a lowered program. */
export interface LoweringOptions {
  /** The buffers, other than inputs, that are to be results. */
  keep?: Iterable<number>;
  /** As `setFloat32MatmulPrecision` takes it. The default is `'highest'`. */
  precision?: 'highest' | 'high' | 'medium';
}

/** An array of one dimension. */
export interface Flat {
  dtype: DType;
  length: number;
}

/** All the elements of a buffer. */
export interface BufferArray extends Flat {
  kind: 'buffer';
  buffer: number;
}

/** Where a run finds a number: in an input that is a wrapped number, or in an argument of a call, which may be a list. */
export type NumberSource = { buffer: number } | { call: number; position: number; item?: number };

/** The numbers that may change from run to run: one array of floats, and one of integers and booleans. */
export interface Numbers extends Flat {
  kind: 'numbers';
  dtype: 'float64' | 'int64';
  sources: NumberSource[];
}

/** A `uint64` for each call, from which its random numbers follow. */
export interface Seed extends Flat {
  kind: 'seed';
}

/** Two `float64` for `throwIfFailed`: which check has failed, and the value at fault. */
export interface Report extends Flat {
  kind: 'report';
}

/** Something that must hold of a run's values, such as that an index is in range. */
export interface Check {
  kind: 'IndexError' | 'RuntimeError';
  /** `{}` stands for the value at fault. */
  message: string;
  /** The call's name and the user's line. */
  call: string;
}

/** A program as StableHLO. It has only the parameters and results that it needs. */
export interface Lowered {
  text: string;
  parameters: (BufferArray | Numbers | Seed)[];
  /** The written inputs, each of which takes over the memory of its parameter, then the kept buffers, then the report. */
  results: (BufferArray | Report)[];
  checks: Check[];
  /** The numbers that may change, but that the text holds as they were recorded. Another value needs another text. */
  constants: NumberSource[];
}
