// Who frees a handle: the scope that was open when it was made, or else the garbage collector.
import { stackFrames } from '../../common/errors';
import { dtypeOfCode } from '../dtype';
import { isLarge, native, type Handle } from '../native';

/**
 * What one scope has made. A large tensor is listed by its handle alone, so that it can be collected before the
 * scope ends. An entry is stale once its `Owned` has moved on.
 */
export type Arena = (Owned | Handle)[];

const FREED = 0;

let openArena: Arena | null = null;

/** Runs `body` with `arena` as the owner of new handles. `null` is the collector. */
export function inArena<T>(arena: Arena | null, body: () => T): T {
  const outer = openArena;
  openArena = arena;
  try {
    return body();
  } finally {
    openArena = outer;
  }
}

/** Functions to call once, before a scope or a full collection next frees anything. */
export const beforeFreeing: (() => void)[] = [];

/** Calls and forgets the functions in {@link beforeFreeing}. */
export function runBeforeFreeing(): void {
  while (beforeFreeing.length > 0) beforeFreeing.pop()!();
}

/** Where each tensor was made and freed, while `FULMEN_TRACE_TENSORS=1` asks for that. */
const traces = process.env.FULMEN_TRACE_TENSORS === '1' ? new WeakMap<Owned, string>() : undefined;

function trace(owned: Owned, event: string): void {
  const layer = __dirname.replace(/memory$/, '');
  const callers = stackFrames(40)
    .filter((frame) => !frame.includes(layer))
    .slice(0, 8);
  traces?.set(owned, [traces.get(owned) ?? '', `It was ${event}`, ...callers].join('\n'));
}

/** The part of a tensor that decides how long it lives. */
export class Owned {
  /** @internal The tensor's place in the addon's table, or 0 once it is freed. */
  id: Handle;
  #arena: Arena | null = null;
  /** Once the tensor is freed, its dtype's code and its shape, as in `6[2, 3]`. */
  #outline = '';

  /** @internal Takes charge of a handle that the addon has just issued. */
  constructor(handle: Handle) {
    this.id = handle;
    this.#join(openArena);
    if (traces) trace(this, 'made');
  }

  #join(arena: Arena | null): void {
    this.#arena = arena;
    const isWeak = !arena || isLarge(this.id);
    arena?.push(isWeak ? this.id : this);
    if (isWeak) native.holdWeakly(this.id, this);
  }

  /** @internal The handle to pass to the addon. */
  get handle(): Handle {
    if (this.id !== FREED) return this.id;
    const outline = this.#outline.replace(/^\d+/, (code) => dtypeOfCode(Number(code)));
    throw new Error(
      `This tensor, ${outline}, has been freed by dispose() or at the end of the torch.scope that made it. ` +
        'To use a tensor after its scope, return it from the scope or call keep() on it.' +
        (traces?.get(this) ?? ' Run with FULMEN_TRACE_TENSORS=1 to see where it was made and freed.'),
    );
  }

  /** Whether the tensor has been freed. */
  get isDisposed(): boolean {
    return this.id === FREED;
  }

  /** Lets the tensor outlive every open `torch.scope`. Outside one it changes nothing. */
  keep(): this {
    if (this.#arena) this.#join(null);
    return this;
  }

  /** Frees the tensor now. Its memory goes once no view, gradient or graph needs it. Safe to repeat. */
  dispose(): void {
    if (this.id === FREED) return;
    this.#outline = native.release(this.surrender());
    if (traces) trace(this, 'freed');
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

  /** @internal Frees all that `arena` still owns. */
  static freeAll(arena: Arena): void {
    runBeforeFreeing();
    for (let entry; (entry = arena.pop());) {
      const owned = typeof entry === 'number' ? (native.ownerOf(entry) as Owned | undefined) : entry;
      if (!owned) native.release(entry as Handle);
      else if (owned.#arena === arena) owned.dispose();
    }
  }
}
