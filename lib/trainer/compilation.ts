// Decides whether a Trainer's steps are compiled, and keeps their programs from one run to the next.
import { StepCompiler, unlessTurnedOff, type CompileMode, type CompileStats } from '../capture';
import { warn } from '../common/warn';
import type { Module } from '../nn';
import { markedMode } from '../nn/compile';
import type { CurrentOptions } from './options/options';

/** One Trainer's `compile` option at work. */
export class Compilation {
  #compilers: { training: StepCompiler; evaluation: StepCompiler } | undefined;
  #isOn = false;
  #hasWarned = false;

  constructor(private readonly option: CurrentOptions['compile']) {}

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
    const mode = this.#modeFor(module);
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

  #modeFor(module: Module): CompileMode | undefined {
    if (this.option === undefined) return markedMode(module);
    return this.option ? unlessTurnedOff(this.option === true ? 'default' : this.option) : undefined;
  }

  readonly #warn = (reason: string): void => {
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    warn(`compile: a step ran eagerly, because ${reason}. trainer.compileStats lists every such reason.`);
  };
}
