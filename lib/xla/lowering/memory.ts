// The buffers of a program that is being lowered. Each is one flat value, which a write replaces.
import { dtypeSize, type DType } from '../../tensor';
import type { Builder } from './builder';
import type { Program, ProgramValue } from './program';
import type { BufferArray } from './signature';
import type { Value } from './value';
import { readView, writeView } from './views';

interface Contents {
  meaning: BufferArray;
  array: Value;
  /** For an input, what the function is given. */
  parameter?: Value;
}

/** A parameter or result of the function, and what it stands for. */
export type Port<Meaning> = [Value, Meaning];

/** What each buffer holds at the present point of the program. */
export class Memory {
  readonly #contents = new Map<number, Contents>();
  /** The dtype of each buffer's first value. */
  readonly #dtypes: DType[] = [];

  constructor(
    private readonly builder: Builder,
    private readonly program: Program,
  ) {
    for (const { buffer, dtype } of program.values) this.#dtypes[buffer] ??= dtype;
  }

  /** The dtype of the elements of `buffer`. */
  dtypeOf(buffer: number): DType {
    return this.#dtypes[buffer] ?? 'uint8';
  }

  read(value: ProgramValue): Value {
    return readView(this.#open(value.buffer).array, value);
  }

  /** `content` has the dtype and the shape of `value`. */
  write(value: ProgramValue, content: Value): void {
    const contents = this.#open(value.buffer);
    contents.array = writeView(contents.array, value, content);
  }

  /** The inputs that have been read or written. */
  inputs(): Port<BufferArray>[] {
    return [...this.#contents.values()].flatMap(({ parameter, meaning }) =>
      parameter ? [[parameter, meaning]] : [],
    );
  }

  /** What the written inputs hold now. */
  written(): Port<BufferArray>[] {
    const changed = [...this.#contents.values()].filter(
      ({ parameter, array }) => parameter && array.name !== parameter.name,
    );
    return changed.map(({ array, meaning }) => [array, meaning]);
  }

  /** What `buffer` holds now. */
  contentsOf(buffer: number): Port<BufferArray> {
    const { array, meaning } = this.#open(buffer);
    return [array, meaning];
  }

  #open(buffer: number): Contents {
    let contents = this.#contents.get(buffer);
    if (!contents) this.#contents.set(buffer, (contents = this.#create(buffer)));
    return contents;
  }

  #create(buffer: number): Contents {
    const { builder } = this;
    const { kind, bytes, elements } = this.program.buffers[buffer];
    const dtype = this.dtypeOf(buffer);
    const length = Math.floor(bytes / dtypeSize(dtype));
    const meaning: BufferArray = { kind: 'buffer', buffer, dtype, length };
    const type = { dtype, shape: [length] };
    if (kind === 'input') {
      const parameter = builder.parameter(type);
      return { meaning, array: parameter, parameter };
    }
    if (elements?.length === 1) return { meaning, array: builder.scalar(elements[0], dtype).flatten() };
    return { meaning, array: elements ? builder.constant(elements, type) : builder.full(0, type) };
  }
}
