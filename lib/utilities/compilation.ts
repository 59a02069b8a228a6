// Decides whether a Trainer's or a Fabric's steps are compiled, and keeps their programs from one run to the next.
import { StepCompiler, unlessTurnedOff, type CompileMode, type CompileStats } from '../capture';
import { warn } from '../common/warn';
import type { Module } from '../nn';
import { markedMode, strictestOf } from '../nn/compile';

/** One Trainer's `compile` option, or the marks on one Fabric's modules, at work. */
export class Compilation {
  #compilers: { training: StepCompiler; evaluation: StepCompiler } | undefined;
  #isOn = false;
  #hasWarned = false;

  constructor(
    private readonly owner: 'trainer' | 'fabric',
    private readonly option?: boolean | 'exact',
  ) {}

  get stats(): CompileStats {
    if (!this.#compilers) return { replayed: 0, eager: 0, programs: 0, reasons: [] };
    const [training, evaluation] = [this.#compilers.training.stats, this.#compilers.evaluation.stats];
    return {
      ...training,
      programs: training.programs + evaluation.programs,
      reasons: [...new Set([...training.reasons, ...evaluation.reasons])],
    };
  }

  /** Settles how the steps of `module` run, once it has all its layers. */
  prepare(module: Module): void {
    this.#use(this.#modeFor(module));
  }

  /** Adds `modules` to those whose steps it runs. A mark on any one holds for all. */
  include(modules: readonly Module[]): void {
    this.#use(strictestOf([this.#compilers?.training.mode, ...modules.map(markedMode)]));
  }

  #use(mode: CompileMode | undefined): void {
    this.#isOn = mode !== undefined;
    if (!mode || this.#compilers?.training.mode === mode) return;
    this.#compilers = {
      training: new StepCompiler(mode, this.#warn),
      evaluation: new StepCompiler(mode, this.#warn),
    };
  }

  /** Runs one step: for training, all from the forward pass to the update. */
  run<T>(kind: 'training' | 'evaluation', step: () => T): T {
    return this.#isOn ? this.#compilers![kind].run(step) : step();
  }

  /** Whether a training step that {@link open} began has yet to end. */
  get isOpen(): boolean {
    return this.#compilers?.training.isOpen ?? false;
  }

  /** Begins a training step that lasts until {@link close}, and gives whether it did. */
  open(): boolean {
    return this.#isOn && this.#compilers!.training.open();
  }

  close(): void {
    this.#compilers?.training.close();
  }

  #modeFor(module: Module): CompileMode | undefined {
    if (this.option === undefined) return markedMode(module);
    return this.option ? unlessTurnedOff(this.option === true ? 'default' : this.option) : undefined;
  }

  readonly #warn = (reason: string): void => {
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    warn(
      `compile: a step ran eagerly, because ${reason}. ${this.owner}.compileStats lists every such reason.`,
    );
  };
}
