// Runs a function that is called again and again, such as a training step, by replaying what it did before.
// `native/capture/session.cpp` does the work.
import { addon, hasGpu } from '../tensor/cuda/addon';
import { native, type Session } from './native';
import { beginStep, finishStep, isCompiling } from './step';

/** `'exact'` gives eager mode's bits. `'default'` also uses Fulmen's own CPU kernels, which round differently. */
export type CompileMode = 'default' | 'exact';

/** What `compile` has made of a Trainer's or a Fabric's steps. */
export interface CompileStats {
  /** Training steps that were replayed. */
  replayed: number;
  /** Training steps that ran eagerly, wholly or in part. The first two or three of each kind always do. */
  eager: number;
  /** The different steps, of training or evaluation, that are being replayed. */
  programs: number;
  /** Why steps of either kind ran eagerly, apart from being new, each with the line of your code. */
  reasons: string[];
}

const MAX_REASONS = 32;

/** `mode`, unless `FULMEN_COMPILE=0` turns compiling off. */
export function unlessTurnedOff(mode: CompileMode | undefined): CompileMode | undefined {
  return process.env.FULMEN_COMPILE === '0' ? undefined : mode;
}

/** Frees the GPU memory that this thread's CUDA Graphs hold. Steps that go on running are captured again. */
export function releaseGraphs(): void {
  native.releaseGraphs();
}

/** Runs the synchronous `body` eagerly, with the kernels of the mode `'default'`. A compiled step keeps its own. */
export function withOwnKernels<T>(body: () => T): T {
  if (isCompiling() || !unlessTurnedOff('default')) return body();
  native.useOwnKernels(true);
  try {
    return body();
  } finally {
    native.useOwnKernels(false);
  }
}

/** One stream of similar steps. */
export class StepCompiler {
  readonly #session: Session;
  readonly #reasons = new Set<string>();
  #replayed = 0;
  #eager = 0;
  #isOpen = false;

  /** `onReason` hears of each new reason for which a step runs eagerly. */
  constructor(
    readonly mode: CompileMode,
    private readonly onReason?: (reason: string) => void,
  ) {
    const { FULMEN_COMPILE_POISON, FULMEN_CUDA_GRAPHS } = process.env;
    const cuda = hasGpu() ? addon().graphs() : null;
    this.#session = native.newSession(
      mode === 'default',
      FULMEN_COMPILE_POISON === '1',
      cuda,
      FULMEN_CUDA_GRAPHS !== '0',
    );
  }

  get stats(): CompileStats {
    return {
      replayed: this.#replayed,
      eager: this.#eager,
      programs: native.countPrograms(this.#session),
      reasons: [...this.#reasons],
    };
  }

  /** Runs the synchronous `step`. Inside another compiled step, it is just a part of that. */
  run<T>(step: () => T): T {
    if (isCompiling()) return step();
    beginStep(this.#session);
    // A step that throws is not counted, so that no warning about it hides the error.
    let onEnd = (_reason: string | null): void => undefined;
    try {
      const result = step();
      onEnd = this.#count;
      return result;
    } finally {
      finishStep(this.#session, onEnd);
    }
  }

  /** Whether {@link open} has begun a step that has yet to end. */
  get isOpen(): boolean {
    return this.#isOpen;
  }

  /**
   * Begins a step that lasts until {@link close}, and gives whether it did. Neither acts under a hook, because the
   * addon's function that called the hook must find the step as it left it.
   */
  open(): boolean {
    if (isCompiling() || native.isInCallback()) return false;
    beginStep(this.#session);
    return (this.#isOpen = true);
  }

  close(): void {
    if (!this.#isOpen || native.isInCallback()) return;
    this.#isOpen = false;
    finishStep(this.#session, this.#count);
  }

  readonly #count = (reason: string | null): void => {
    if (reason === null) return void this.#replayed++;
    this.#eager++;
    if (reason === '' || this.#reasons.has(reason) || this.#reasons.size >= MAX_REASONS) return;
    this.#reasons.add(reason);
    this.onReason?.(reason);
  };
}
