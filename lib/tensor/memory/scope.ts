// Scopes free the tensors made inside them, at a known moment and whether or not they can be reached.
import { forEachTensor } from '../nested';
import { runSynchronously } from '../synchronous';
import { inArena, Owned, type Arena } from './ownership';

/** A scope that can be entered many times before it ends, for work that awaits in between. */
export class Scope {
  readonly #arena: Arena = [];

  /** Runs `body`, and takes charge of the tensors that it makes before it returns. */
  run<T>(body: () => T): T {
    return inArena(this.#arena, body);
  }

  /** Frees the scope's tensors, except that those in `result` pass to the scope that is open now, if any. */
  close<T = void>(result?: T): T {
    const arena = this.#arena;
    try {
      forEachTensor(result, (tensor) => Owned.passOut(tensor, arena));
    } finally {
      Owned.freeAll(arena);
    }
    return result as T;
  }
}

/**
 * Runs the synchronous `body` and frees the tensors that it made, except those that it returns (however
 * nested), parameters, buffers, gradients, optimizer state, and those marked with `keep()`.
 *
 * @example
 * const loss = torch.scope(() => F.mseLoss(model.forward(x), y).item());
 */
export function scope<T>(body: () => T): T {
  const inner = new Scope();
  let result: T | undefined;
  try {
    return (result = inner.run(() => runSynchronously('torch.scope', body)));
  } finally {
    inner.close(result);
  }
}

/** Runs `body` outside every open scope, so that only the collector frees what it makes. */
export function unscoped<T>(body: () => T): T {
  return inArena(null, body);
}
