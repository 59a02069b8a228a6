// The executables that traces have been compiled to, and which of them serves a trace.
import type { Task } from '../common/task';
import { warnOnce } from '../common/warn';
import type { Compiler } from './compiler';
import type { Trace } from './lazy-mode';
import { lower, type Lowered, type Program } from './lowering';
import type { Executable } from './pjrt';

const MAX_PROGRAMS = 256;
/** More than the phases of a run, a short batch and a few branches explain. */
const SUSPICIOUS_PROGRAMS = 64;

/** A trace's program, ready to run. */
export interface Compiled extends Omit<Lowered, 'text'> {
  /** A program with no results has none. */
  executable: Executable | undefined;
}

/** Traces with one key may still differ in which results are held, and in the numbers that became constants. */
interface Variant extends Compiled {
  dropped: number[];
  values: unknown[];
}

/** One run's programs. */
export class Programs {
  readonly #variants = new Map<string, Variant[]>();

  constructor(private readonly compiler: Compiler) {}

  /** An executable for `trace` that computes every result that is still held. */
  find(trace: Trace): Compiled | undefined {
    const storages = trace.storages();
    return this.#like(trace).find(({ dropped }) => dropped.every((buffer) => !storages[buffer]));
  }

  /** Makes one. */
  *add(trace: Trace, occasion: string, blocks: boolean): Task {
    const { key, precision } = trace;
    const [program, storages] = [trace.describe(), trace.storages()];
    const buffers = program.buffers.map((_, buffer) => buffer);
    // A result that the last variant kept is kept again, or results that are held in alternate steps would each need a variant.
    const earlier = new Set(this.#like(trace).at(-1)?.dropped ?? buffers);
    const dropped = buffers.filter((buffer) => !storages[buffer] && earlier.delete(buffer));
    const unwanted = new Set(dropped);
    const keep = buffers.filter((buffer) => !unwanted.has(buffer));
    const { text, ...lowered } = lower(program, { keep, precision });
    const values = trace.numbers(lowered.constants);

    const cause = `${occasion}: ${this.#explain(trace, program)}`;
    if (this.compiler.count === SUSPICIOUS_PROGRAMS) {
      warnOnce(`XLA keeps compiling, this time for ${cause}. Pad the batches to a few shapes.`);
    }
    const source = { text, parameters: lowered.parameters };
    const executable =
      lowered.results.length > 0 ? yield* this.compiler.compile(source, cause, blocks) : undefined;
    const others = (this.#variants.get(key) ?? []).slice(1 - MAX_PROGRAMS);
    this.#variants.set(key, [...others, { ...lowered, executable, dropped, values }]);
    if (this.#variants.size > MAX_PROGRAMS) this.#variants.delete(this.#variants.keys().next().value!);
  }

  #like(trace: Trace): Variant[] {
    return (this.#variants.get(trace.key) ?? []).filter(({ constants, values }) =>
      trace.numbers(constants).every((value, i) => Object.is(value, values[i])),
    );
  }

  /** Why no program so far serves `trace`. */
  #explain(trace: Trace, { nodes, values, calls }: Program): string {
    if (this.#like(trace).length > 0) return 'more of its results are kept than before';
    if (this.#variants.has(trace.key)) return 'a number that must be a constant has changed';
    const parts = trace.key.split(';');
    const agreed = [...this.#variants.keys()].map((key) =>
      key.split(';').findIndex((part, i) => part !== parts[i]),
    );
    const first = Math.max(0, ...agreed);
    if (first >= nodes.length) return `its ${nodes.length} operators begin another program`;
    const shapes = nodes[first].results.flatMap((value) =>
      value === null ? [] : `[${values[value].shape.join(', ')}]`,
    );
    const call = shapes.length > 0 ? `${calls[first]}, giving ${shapes.join(' and ')}` : calls[first];
    return `of its ${nodes.length} operators, the first that is new or has new shapes is ${call}`;
  }
}
