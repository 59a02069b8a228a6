// Several loaders as one, in one of Lightning's four modes.
import { types } from 'node:util';
import { bindArguments, checkChoice } from '../common/arguments';
import { run, runNow, wait, type Task } from '../common/task';
import * as tree from '../common/tree';
import { describe, isArray } from '../common/values';
import { Tensor } from '../tensor';
import { combinedLength, Lockstep, type CombinationMode, type LockstepMode } from './lockstep';

/** A source of batches: a `DataLoader`, an array of batches, or any iterable that can start again. */
export type Loader = Iterable<unknown> | AsyncIterable<unknown>;

/** A loader, or arrays and objects of them at any depth. */
export type LoaderTree = Loader | readonly LoaderTree[] | { readonly [name: string]: LoaderTree };

/** A batch of `Node`, in its shape. `Ended` is what stands for a loader that has no more. */
export type BatchTree<Node, Ended = never> = Node extends readonly (infer Item)[]
  ? [Item] extends [Loader]
    ? [Item] extends [readonly unknown[] | Tensor | string]
      ? Item | Ended
      : { -readonly [I in keyof Node]: BatchTree<Node[I], Ended> }
    : Item | Ended
  : Node extends Iterable<infer Batch> | AsyncIterable<infer Batch>
    ? Batch | Ended
    : { -readonly [Name in keyof Node]: BatchTree<Node[Name], Ended> };

/** The batch that a {@link CombinedLoader} of `Loaders` gives. */
export type CombinedBatch<Loaders, Mode extends CombinationMode> = Mode extends 'sequential'
  ? Loaders extends readonly unknown[]
    ? BatchTree<Loaders[number]>
    : BatchTree<Loaders extends Loader ? Loaders : Loaders[keyof Loaders]>
  : Loaders extends readonly unknown[]
    ? { -readonly [I in keyof Loaders]: BatchTree<Loaders[I], Mode extends 'max_size' ? null : never> }
    : BatchTree<Loaders, Mode extends 'max_size' ? null : never>;

/** What iterating a {@link CombinedLoader} gives. Only `'sequential'` has a `dataloaderIdx` other than 0. */
export type CombinedItem<Batch> = [batch: Batch, batchIdx: number, dataloaderIdx: number];

type AnyIterator = Iterator<unknown> | AsyncIterator<unknown>;

const CALL = 'CombinedLoader';
const MODES = ['min_size', 'max_size_cycle', 'max_size', 'sequential'] as const;

/** Whether `value` can be iterated for batches. Tensors, Maps and typed arrays are data instead. */
export function isLoader(value: unknown): value is Loader {
  if (typeof value !== 'object' || value === null) return false;
  if (value instanceof Tensor || types.isMap(value) || ArrayBuffer.isView(value)) return false;
  return Symbol.iterator in value || Symbol.asyncIterator in value;
}

/** An array is several loaders if its items are loaders other than arrays, and otherwise a list of batches. */
export function isListOfLoaders(value: unknown): value is readonly Loader[] {
  return isArray(value) && value.length > 0 && value.every((item) => isLoader(item) && !isArray(item));
}

/**
 * Combines loaders. A Trainer gives its steps the batches alone, divides each loader among the ranks, and resumes
 * each at its place. Iterating by hand gives `[batch, batchIdx, dataloaderIdx]`.
 *
 * @example
 * await trainer.fit(model, new CombinedLoader({ labelled, unlabelled }, 'min_size'));
 */
export class CombinedLoader<
  const Loaders extends LoaderTree = LoaderTree,
  Mode extends CombinationMode = 'min_size',
> {
  /** The loaders, as they were given. */
  readonly iterables: Loaders;
  /**
   * `'min_size'`, the default, ends with the shortest loader. `'max_size_cycle'` ends with the longest, and starts the
   * others again; `'max_size'` gives `null` for them instead. `'sequential'` goes through one loader after another.
   */
  readonly mode: Mode;
  /** The loaders, in one list. */
  readonly flattened: readonly Loader[];
  /** The shape of `iterables`. */
  private readonly structure: unknown;

  constructor(iterables: Loaders, mode?: Mode | { mode?: Mode }) {
    const options = bindArguments<{ mode: unknown }>(CALL, [mode], { mode: 'min_size' });
    const loaders: Loader[] = [];
    this.iterables = iterables;
    this.mode = checkChoice(CALL, 'mode', options.mode, MODES) as Mode;
    this.flattened = loaders;
    this.structure = tree.map(
      iterables,
      (leaf) => void loaders.push(checkLoader(leaf)),
      (node, path) => (isArray(node) ? path.length > 0 && !isListOfLoaders(node) : isLoader(node)),
    );
    if (loaders.length === 0) throw new TypeError(`${CALL}: it needs at least one loader.`);
  }

  /** The number of batches, where every loader that matters knows its own. */
  get length(): number | undefined {
    const lengths = this.flattened.map((loader) => (loader as { length?: number }).length ?? Infinity);
    return lengths.includes(Infinity) ? undefined : combinedLength(this.mode, lengths);
  }

  /** @internal Gives one batch of each loader the shape in which the loaders came. */
  combine(batches: readonly unknown[]): unknown {
    return tree.unflatten(this.structure, batches);
  }

  *[Symbol.iterator](): Generator<CombinedItem<CombinedBatch<Loaders, Mode>>, void, undefined> {
    const refusal = (): TypeError =>
      new TypeError(`${CALL}: a loader is asynchronous. Iterate with 'for await'.`);
    const pass = new PassByHand(this, (loader) => {
      if (Symbol.iterator in loader) return loader[Symbol.iterator]();
      throw refusal();
    });
    try {
      for (let item; (item = runNow(pass.next(), refusal));) yield item as never;
    } finally {
      runNow(pass.close(), refusal);
    }
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<
    CombinedItem<CombinedBatch<Loaders, Mode>>,
    void,
    undefined
  > {
    const pass = new PassByHand(this, (loader) =>
      Symbol.asyncIterator in loader ? loader[Symbol.asyncIterator]() : loader[Symbol.iterator](),
    );
    try {
      for (let item; (item = await run(pass.next()));) yield item as never;
    } finally {
      await run(pass.close());
    }
  }
}

/** Returns `value` if it can be one of several loaders. */
function checkLoader(value: unknown): Loader {
  if (value instanceof CombinedLoader)
    throw new TypeError(`${CALL}: it cannot be one of several loaders. Give all of them to one ${CALL}.`);
  if (isLoader(value)) return value;
  throw new TypeError(
    `${CALL}: expected loaders, or arrays and objects of them, received ${describe(value)}.`,
  );
}

/** One pass through the loaders' own iterators, which are opened as they are needed. */
class PassByHand {
  readonly #iterators: (AnyIterator | undefined)[] = [];
  readonly #lockstep: Lockstep<{ value: unknown }> | undefined;
  #batchIdx = 0;
  #dataloaderIdx = 0;

  constructor(
    private readonly loader: Pick<
      CombinedLoader<LoaderTree, CombinationMode>,
      'mode' | 'flattened' | 'combine'
    >,
    private readonly open: (loader: Loader) => AnyIterator,
  ) {
    if (loader.mode === 'sequential') return;
    const read = (index: number): Task<{ value: unknown } | null> => this.#read(index);
    const mode: LockstepMode = loader.mode;
    this.#lockstep = new Lockstep(mode, {
      count: loader.flattened.length,
      next: read,
      restart: (index) => ((this.#iterators[index] = undefined), read(index)),
    });
  }

  *next(): Task<CombinedItem<unknown> | undefined> {
    if (this.#lockstep) {
      const batches = yield* this.#lockstep.next();
      return (
        batches && [this.loader.combine(batches.map((batch) => batch && batch.value)), this.#batchIdx++, 0]
      );
    }
    for (; this.#dataloaderIdx < this.loader.flattened.length; this.#dataloaderIdx++, this.#batchIdx = 0) {
      const batch = yield* this.#read(this.#dataloaderIdx);
      if (batch) return [batch.value, this.#batchIdx++, this.#dataloaderIdx];
    }
    return undefined;
  }

  *close(): Task {
    for (const iterator of this.#iterators) yield* wait<unknown>(iterator?.return?.());
  }

  *#read(index: number): Task<{ value: unknown } | null> {
    const result = yield* wait((this.#iterators[index] ??= this.open(this.loader.flattened[index])).next());
    return result.done ? null : result;
  }
}
