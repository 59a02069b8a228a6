// Puts off the initialisers of new parameters. Those that a checkpoint then fills are never drawn, and their memory
// is first touched by the load.
import { Parameter, runSynchronously, type Tensor } from '../tensor';

/** For each parameter, the last initialiser that it was given. Each overwrites all of it. */
export type Initializers = Map<Tensor, () => void>;

let deferred: Initializers | undefined;

/** Runs `initialize`, which overwrites `tensor`, now or when the caller of {@link deferInit} decides to. */
export function initOrDefer(tensor: Tensor, initialize: () => void): void {
  if (deferred && tensor instanceof Parameter) deferred.set(tensor, initialize);
  else initialize();
}

/** Runs `build`, and gives its result with the initialisers that did not run. */
export function deferInit<T>(build: () => T): [T, Initializers] {
  const outer = deferred;
  const initializers: Initializers = new Map();
  deferred = initializers;
  try {
    return [runSynchronously('deferInit', build), initializers];
  } finally {
    deferred = outer;
  }
}
