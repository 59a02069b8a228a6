// Who frees a handle: the arena that was open when it was made, or else the garbage collector.
import { collectYoung } from './collection';
import { isLarge, native, type Handle } from './native';

/**
 * What one scope has made. A large tensor is listed by its handle alone, so that it can be collected before the
 * scope ends. An entry is stale once its `Owned` has moved on.
 */
export type Arena = (Owned | Handle)[];

const FREED = 0;

let openArena: Arena | null = null;

/** Makes `arena` the owner of new handles, and returns the one that was. `null` is the collector. */
export function switchArena(arena: Arena | null): Arena | null {
  const previous = openArena;
  openArena = arena;
  return previous;
}

let pendingChore: (() => void) | undefined;

/** Has `chore` run once, before a scope next frees anything. One that is still waiting runs now. */
export function beforeNextFree(chore: (() => void) | undefined): void {
  const waiting = pendingChore;
  pendingChore = chore;
  waiting?.();
}

/** The part of a tensor that decides how long it lives. */
export class Owned {
  /** @internal The tensor's place in the addon's table, or 0 once it is freed. */
  id: Handle;
  #arena: Arena | null = null;
  #onLoan = false;

  /** @internal Takes charge of a handle that the addon has just issued. */
  constructor(handle: Handle) {
    this.id = handle;
    this.#join(openArena);
  }

  #join(arena: Arena | null): void {
    this.#arena = arena;
    if (!arena) return native.releaseWith(this.id, this);
    const isWeak = isLarge(this.id);
    arena.push(isWeak ? this.id : this);
    if (isWeak && native.holdWeakly(this.id, this)) collectYoung();
  }

  /** @internal The handle to pass to the addon. */
  get handle(): Handle {
    if (this.id !== FREED) return this.id;
    throw new Error(
      'This tensor has been freed, by dispose() or at the end of the step or torch.scope that made it. ' +
        'To use a tensor later, return it from the scope or call keep() on it.',
    );
  }

  /** Whether the tensor has been freed. */
  get isDisposed(): boolean {
    return this.id === FREED;
  }

  /** Lets the tensor outlive every open scope. It is then freed by `dispose()` or when it is collected. */
  keep(): this {
    if (this.#arena) this.#join(null);
    this.#onLoan = false;
    return this;
  }

  /** Frees the tensor now. Its memory goes once no view, gradient or graph needs it. Safe to repeat. */
  dispose(): void {
    native.release(this.surrender());
  }

  /** Frees the tensor at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /** Marks the object as freed, and gives up its handle for the caller to release. */
  protected surrender(): Handle {
    const { id } = this;
    this.id = FREED;
    this.#arena = null;
    return id;
  }

  /** @internal If `from` owns `owned`, passes it to the open arena, or to the collector if none is open. */
  static passOut(owned: Owned, from: Arena): void {
    if (owned.#arena === from) owned.#join(openArena);
  }

  /** @internal Shelters `owned` from scopes, as `keep` does, until `endLoan`. */
  static lend(owned: Owned): void {
    if (!owned.#arena) return;
    owned.#join(null);
    owned.#onLoan = true;
  }

  /** @internal Hands `owned` to the open arena, unless it has been kept since `lend`. */
  static endLoan(owned: Owned): void {
    if (owned.#onLoan && openArena) owned.#join(openArena);
    owned.#onLoan = false;
  }

  /** @internal Frees all that `arena` still owns, in one native call. */
  static freeAll(arena: Arena): void {
    if (pendingChore) beforeNextFree(undefined);
    const handles: Handle[] = [];
    for (let entry; (entry = arena.pop());) {
      const owned = typeof entry === 'number' ? (native.ownerOf(entry) as Owned | undefined) : entry;
      if (owned && owned.#arena === arena) handles.push(owned.surrender());
    }
    if (handles.length > 0) native.releaseAll(handles);
  }
}

/** The number of tensor handles that are alive in this thread. A leak makes it grow. */
export function liveTensors(): number {
  return native.liveTensors();
}

/** Gives back the freed host memory that is kept for new tensors, which is at most 256 MiB. Each run ends with this. */
export function emptyHostCache(): void {
  native.emptyHostCache();
}
