// `save` and `load`: ordinary files with whole state dicts, under any strategy. Every rank takes part.
import { bindArguments, checkFunction, checkOptions } from '../common/arguments';
import { messageOf, MisconfigurationError } from '../common/errors';
import * as tree from '../common/tree';
import { describe, isPlainObject } from '../common/values';
import type { Awaitable, Checkpoint, State } from '../core';
import { RankError } from '../distributed';
import { Module, type StateDict } from '../nn';
import { Optimizer } from '../optim';
import { checkPath } from '../serialization/input-file';
import { hollow, hollowParameters } from '../strategies/sharding/gathering';
import type { Placements } from './placements';
import { unwrap } from './wrappers';

/** For some keys of the state, which entries of that object's state dict to save. */
export type SaveFilter = Readonly<Record<string, (key: string, value: unknown) => boolean>>;

/** Options of `load` and `loadRaw`. */
export interface FabricLoadOptions {
  /** Whether a key that the file lacks, or a module's that differs, is an error. Default: true. */
  strict?: boolean;
  /** It takes any value, because loading never runs code. */
  weightsOnly?: boolean | null;
}

const LOAD_DEFAULTS = { strict: true, weightsOnly: null };

/** A module, an optimizer, a scheduler, or anything else with their two methods. */
interface Stateful {
  stateDict(): unknown;
  loadStateDict(state: never): unknown;
}

function isStateful(value: unknown): value is Stateful {
  const { stateDict, loadStateDict } = Object(value) as Partial<Stateful>;
  return typeof stateDict === 'function' && typeof loadStateDict === 'function';
}

const isOptimizer = (value: unknown): value is Optimizer => value instanceof Optimizer;

/** The objects with a state dict in `state`, which may be one itself, and the way to each. */
function statefulIn(state: unknown): { owner: Stateful; path: tree.Path }[] {
  const found: ReturnType<typeof statefulIn> = [];
  tree.map(
    state,
    (leaf, path) => isStateful(leaf) && found.push({ owner: unwrap(leaf), path: [...path] }),
    isStateful,
  );
  return found;
}

const at = (root: unknown, path: tree.Path): unknown => path.reduce(tree.childOf, root);

/** `own` with its plain values replaced by those in `saved`. Objects with a state dict stay, as they are restored in place. */
function withSavedValues(own: unknown, saved: unknown): unknown {
  if (saved === undefined || isStateful(own)) return own;
  if (!tree.isContainer(own) || statefulIn(own).length === 0) return saved;
  return tree.mapChildren(own, (child, key) => withSavedValues(child, tree.childOf(saved, key)));
}

function checkState(call: string, state: unknown): void {
  if (isPlainObject(state)) return;
  throw new TypeError(
    `${call}: expected an object such as { model, optimizer }, received ${describe(state)}.`,
  );
}

/** The filter in the last argument of `save`, which is `{ filter }` or the filter itself. */
function readFilter(call: string, options: unknown, state: State): SaveFilter {
  const isNamed = isPlainObject(options) && 'filter' in options && typeof options.filter !== 'function';
  const given = bindArguments(call, [isNamed ? options : { filter: options }], { filter: null }).filter;
  const filter: SaveFilter = given ?? {};
  checkOptions(`${call}: filter`, filter, Object.keys(state));
  for (const [key, keeps] of Object.entries(filter)) checkFunction(call, `filter.${key}`, keeps);
  return filter;
}

/** One call of `save`, `load` or `loadRaw`. */
export class Checkpoints {
  constructor(
    private readonly call: string,
    private readonly placements: Placements,
  ) {}

  async save(file: unknown, state: State, options: unknown): Promise<void> {
    const { call } = this;
    const { strategy } = this.placements;
    const path = checkPath(call, file);
    checkState(call, state);
    const filter = readFilter(call, options, state);
    this.placements.serveOthers();
    const states = new Map<unknown, unknown>();
    for (const { owner } of statefulIn(state)) states.set(owner, await this.#stateOf(owner));
    const replace = (leaf: unknown): unknown => (isStateful(leaf) ? states.get(unwrap(leaf)) : leaf);
    const checkpoint = tree.map(state, replace, isStateful) as State;
    for (const [key, keeps] of Object.entries(filter)) {
      const whole = checkpoint[key];
      if (!isPlainObject(whole))
        throw new TypeError(`${call}: filter.${key} has nothing to choose from in ${describe(whole)}.`);
      checkpoint[key] = Object.fromEntries(Object.entries(whole).filter((entry) => keeps(...entry)));
    }
    await strategy.waitForDevices();
    await this.#onRankZero(async () => {
      await strategy.saveCheckpoint(checkpoint as Checkpoint, path);
      await strategy.flushCheckpoints();
    });
  }

  /** Restores `state` in place, and gives the entries of the file that it has no key for. */
  async load(file: unknown, state: State, args: readonly unknown[]): Promise<State> {
    const { call } = this;
    const { strict } = bindArguments(call, args, LOAD_DEFAULTS);
    const path = checkPath(call, file);
    checkState(call, state);
    const checkpoint = await this.#read(path, state);
    if (!isPlainObject(checkpoint))
      throw new MisconfigurationError(`${call}: '${path}' holds ${describe(checkpoint)}, which has no keys.`);
    const places = [...Object.keys(state).map((key) => [key]), ...statefulIn(state).map(({ path }) => path)];
    const missing = places.find((place) => at(checkpoint, place) === undefined);
    if (strict && missing) {
      throw new MisconfigurationError(
        `${call}: '${path}' has no '${missing.join('.')}', only ${describe(Object.keys(checkpoint))}. ` +
          'Pass { strict: false } to load what it has, or use loadRaw for a bare state dict.',
      );
    }
    await this.#restore(state, checkpoint, strict);
    for (const [key, own] of Object.entries(state))
      if (Object.hasOwn(checkpoint, key)) state[key] = withSavedValues(own, checkpoint[key]);
    return Object.fromEntries(Object.entries(checkpoint).filter(([key]) => !Object.hasOwn(state, key)));
  }

  /** Restores one object from a file that holds only its state dict. */
  async loadRaw(file: unknown, target: unknown, args: readonly unknown[]): Promise<void> {
    const { call } = this;
    const { strict } = bindArguments(call, args, LOAD_DEFAULTS);
    if (!isStateful(target))
      throw new TypeError(`${call}: expected a module or an optimizer, received ${describe(target)}.`);
    await this.#restore(target, await this.#read(checkPath(call, file), target), strict);
  }

  #stateOf(owner: Stateful): Awaitable<unknown> {
    const { sharded } = this.placements;
    if (owner instanceof Module && sharded) return sharded.modelState(owner);
    return isOptimizer(owner) ? this.placements.of(owner).optimizerState(owner) : owner.stateDict();
  }

  async #restore(state: unknown, checkpoint: unknown, strict: boolean): Promise<void> {
    const { placements } = this;
    for (const { owner, path } of statefulIn(state)) {
      const saved = at(checkpoint, path);
      if (saved === undefined) continue;
      if (isOptimizer(owner)) placements.of(owner).loadOptimizerState(owner, { ...(saved as State) });
      else if (!(owner instanceof Module)) await owner.loadStateDict(saved as never);
      else if (placements.sharded) placements.sharded.loadModelState(saved as StateDict, strict, owner);
      else owner.loadStateDict(saved as StateDict, { strict });
    }
    await placements.strategy.barrier('load');
  }

  /** Under sharding only rank 0 reads. The others get placeholders for the tensors of which they will receive a part. */
  async #read(path: string, state: unknown): Promise<unknown> {
    const { strategy, sharded } = this.placements;
    this.placements.serveOthers();
    if (!sharded) return strategy.loadCheckpoint(path);

    const shards = sharded.shardedWeights?.shards();
    const owners = new Map(statefulIn(state).map(({ owner, path }) => [JSON.stringify(path), owner]));
    const ownerAt = (place: tree.Path): Stateful | undefined => owners.get(JSON.stringify(place));
    const outline = (saved: unknown, place: tree.Path): unknown => {
      const owner = ownerAt(place);
      if (isOptimizer(owner)) return this.placements.of(owner) === sharded ? hollow(saved) : saved;
      const isSharded = owner instanceof Module && owner.parameters().every((each) => shards?.has(each));
      return isSharded ? hollowParameters(saved, owner) : saved;
    };
    const whole = await this.#onRankZero(() => strategy.loadCheckpoint(path));
    const shared = await strategy.broadcast(
      tree.map(whole, outline, (_, place) => ownerAt(place) !== undefined),
    );
    return strategy.isGlobalZero ? whole : shared;
  }

  /** Runs `work` on rank 0 while the others wait. If it fails, every rank throws, and the job can go on. */
  async #onRankZero<T>(work: () => Awaitable<T>): Promise<T | undefined> {
    const { strategy } = this.placements;
    if (!strategy.isGlobalZero) {
      const problem = await strategy.broadcast<string | null>(null);
      if (problem === null) return undefined;
      throw new RankError(0, `threw an error:\n${problem}`);
    }
    let problem: string | null = null;
    try {
      return await work();
    } catch (error) {
      problem = messageOf(error);
      throw error;
    } finally {
      await strategy.broadcast(problem);
    }
  }
}
