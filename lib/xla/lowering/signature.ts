// What a lowered program takes and gives. Each parameter and result has one dimension, and is in the order of the
// host's memory, so that no layout has to be agreed with a device.
import type { DType } from '../../tensor';

/** What is wanted of a lowered program. */
export interface LoweringOptions {
  /** The buffers, other than inputs, that are to be results. */
  keep?: Iterable<number>;
  /** The input buffers that are passed whole. Of any other, only the stretch that the program uses is. */
  whole?: Iterable<number>;
  /** Whether a written input gives its memory to its result. The default is `true`. */
  donate?: boolean;
  /** As `setFloat32MatmulPrecision` takes it. The default is `'highest'`. */
  precision?: 'highest' | 'high' | 'medium';
}

/** An array of one dimension. */
export interface Flat {
  dtype: DType;
  length: number;
}

/** Elements of a buffer, from element `start` of its storage as that was recorded. */
export interface Stretch extends Flat {
  kind: 'buffer';
  buffer: number;
  start: number;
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

/** An array of `float64` for `readReport`: which check has failed, and the numbers that JavaScript reads. */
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
  parameters: (Stretch | Numbers | Seed)[];
  /** The written inputs, each with the stretch of its parameter, then the kept buffers, then the report. */
  results: (Stretch | Report)[];
  checks: Check[];
  /** The numbers that may change, but that the text holds as they were recorded. Another value needs another text. */
  constants: NumberSource[];
}
