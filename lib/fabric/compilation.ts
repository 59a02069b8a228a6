// Compiles a Fabric's passes once `torch.compile` has marked one of its modules. The loop is the user's, so a
// training step is what lies between a forward pass and the next backward pass.
import type { CompileStats } from '../capture';
import type { Module } from '../nn';
import { countMarks } from '../nn/compile';
import { isGradEnabled } from '../tensor';
import { Compilation } from '../utilities/compilation';

/** Finds the steps in a loop that uses one Fabric. */
export class FabricCompilation {
  readonly #compilation = new Compilation('fabric');
  /** The modules that have been set up, held weakly so that one Fabric can train many in turn. */
  #modules: WeakRef<Module>[] = [];
  /** The count of marks when the modules were last searched for one. */
  #marksSeen: number | undefined;
  #isEndQueued = false;
  /** What a step threw when nobody was there to hear it. */
  #failure: { error: unknown } | undefined;

  get stats(): CompileStats {
    return this.#compilation.stats;
  }

  add(module: Module): void {
    this.#modules = [...this.#modules.filter((each) => each.deref()), new WeakRef(module)];
    this.#marksSeen = undefined;
  }

  /** Runs a forward pass. With gradients it begins a training step, or is a part of the one that is open. */
  forward<T>(pass: () => T): T {
    this.#throwFailure();
    if (this.#marksSeen !== countMarks() && !this.#compilation.isOpen) {
      this.#marksSeen = countMarks();
      this.#compilation.include(this.#modules.flatMap((each) => each.deref() ?? []));
    }
    if (!isGradEnabled()) return this.#compilation.run('evaluation', pass);
    if (this.#compilation.open() && !this.#isEndQueued) {
      this.#isEndQueued = true;
      queueMicrotask(this.#endAtAwait);
    }
    return pass();
  }

  /** Ends the training step, if one is open. */
  endStep(): void {
    this.#compilation.close();
    this.#throwFailure();
  }

  /** Other code may run while the loop waits, and must not become a part of its step. */
  readonly #endAtAwait = (): void => {
    this.#isEndQueued = false;
    try {
      this.#compilation.close();
    } catch (error) {
      this.#failure = { error };
    }
  };

  #throwFailure(): void {
    const failure = this.#failure;
    this.#failure = undefined;
    if (failure) throw failure.error;
  }
}
