// The buffers of a program that is being lowered. Each is one flat value, which a write replaces.
import { dtypeSize, type DType } from '../../tensor';
import type { Builder } from './builder';
import type { Program, ProgramValue } from './program';
import { countOf } from './shapes';
import type { Stretch } from './signature';
import type { Value } from './value';
import { endOf, readView, writeView } from './views';

interface Contents {
  stretch: Stretch;
  array: Value;
  /** For an input, what the function is given. */
  parameter?: Value;
}

/** A parameter or result of the function, and what it stands for. */
export type Port<Meaning> = [Value, Meaning];

export class Memory {
  readonly #contents = new Map<number, Contents>();
  /** The values of each buffer. */
  readonly #views: ProgramValue[][];

  constructor(
    private readonly builder: Builder,
    private readonly program: Program,
    private readonly whole: ReadonlySet<number>,
  ) {
    this.#views = program.buffers.map(() => []);
    for (const value of program.values) this.#views[value.buffer].push(value);
  }

  /** The dtype of the elements of `buffer`. */
  dtypeOf(buffer: number): DType {
    return this.#views[buffer][0]?.dtype ?? 'uint8';
  }

  read(value: ProgramValue): Value {
    const { array, stretch } = this.#open(value.buffer);
    return readView(array, { ...value, offset: value.offset - stretch.start });
  }

  /** `content` has the dtype and the shape of `value`. */
  write(value: ProgramValue, content: Value): void {
    const contents = this.#open(value.buffer);
    contents.array = writeView(
      contents.array,
      { ...value, offset: value.offset - contents.stretch.start },
      content,
    );
  }

  /** The inputs that have been read or written. */
  inputs(): Port<Stretch>[] {
    return [...this.#contents.values()].flatMap(({ parameter, stretch }) =>
      parameter ? [[parameter, stretch]] : [],
    );
  }

  /** What the written inputs hold now. */
  written(): Port<Stretch>[] {
    const changed = [...this.#contents.values()].filter(
      ({ parameter, array }) => parameter && array.name !== parameter.name,
    );
    return changed.map(({ array, stretch }) => [array, stretch]);
  }

  /** What `buffer` holds now. */
  contentsOf(buffer: number): Port<Stretch> {
    const { array, stretch } = this.#open(buffer);
    return [array, stretch];
  }

  #open(buffer: number): Contents {
    let contents = this.#contents.get(buffer);
    if (!contents) this.#contents.set(buffer, (contents = this.#create(buffer)));
    return contents;
  }

  #create(buffer: number): Contents {
    const { builder } = this;
    const { kind, elements } = this.program.buffers[buffer];
    const stretch = this.#stretchOf(buffer);
    const type = { dtype: stretch.dtype, shape: [stretch.length] };
    if (kind === 'input') {
      const parameter = builder.parameter(type);
      return { stretch, array: parameter, parameter };
    }
    if (elements?.length === 1) return { stretch, array: builder.scalar(elements[0], type.dtype).flatten() };
    return { stretch, array: elements ? builder.constant(elements, type) : builder.full(0, type) };
  }

  #stretchOf(buffer: number): Stretch {
    const { kind, bytes } = this.program.buffers[buffer];
    const dtype = this.dtypeOf(buffer);
    const stretch = {
      kind: 'buffer',
      buffer,
      dtype,
      start: 0,
      length: Math.floor(bytes / dtypeSize(dtype)),
    } as const;
    if (kind !== 'input' || this.whole.has(buffer)) return stretch;
    const views = this.#views[buffer].filter(({ shape }) => countOf(shape) > 0);
    const end = views.reduce((last, view) => Math.max(last, endOf(view)), 0);
    const start = views.reduce((first, { offset }) => Math.min(first, offset), end);
    return { ...stretch, start, length: end - start };
  }
}
