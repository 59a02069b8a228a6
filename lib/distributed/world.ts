// The default process group, which holds every rank of the job, and the subgroups made from it.
import { fileURLToPath } from 'node:url';
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { describe, isArray } from '../common/values';
import { backendOf } from '../tensor';
import { addressToward, isLoopback, LOOPBACK, spansMachines, warnOfLoopback } from './network';
import { ProcessGroup, type Backend, type GroupSettings } from './process-group';
import { FileStore, PrefixStore, Store, TCPStore } from './store';
import { checkTimeout, DEFAULT_TIMEOUT } from './waiting';

const BACKENDS = ['gloo', 'nccl'] as const;
const MAX_WORLD_SIZE = 2 ** 20;

/** A group of all ranks, and all that was made from it. */
export class World {
  readonly #subgroups: ProcessGroup[] = [];
  readonly #owned: { close(): void }[];
  #groupsMade = 0;
  #watcher: ((involvesAll: boolean) => void) | undefined;
  /** Whether its groups and stores can still be used. */
  isOpen = true;

  private constructor(
    readonly group: ProcessGroup,
    stores: Store[],
  ) {
    this.#owned = stores;
    this.#report(group);
  }

  /** Connects `size` ranks through `store`. `owned` are closed with the world. */
  static async connect(
    { size, store, ...settings }: Omit<GroupSettings, 'ranks'> & { size: number },
    owned: Store[] = [],
    signal?: AbortSignal,
  ): Promise<World> {
    const own = new PrefixStore('0/', store);
    const ranks = Array.from({ length: size }, (_, rank) => rank);
    try {
      return new World(await ProcessGroup.connect({ ...settings, store: own, ranks }, signal), [
        own,
        ...owned,
      ]);
    } catch (error) {
      for (const opened of [own, ...owned]) opened.close();
      throw error;
    }
  }

  /** Makes a group. Every rank calls it, in the same order. */
  async subgroup(changes: Partial<GroupSettings> = {}, signal?: AbortSignal): Promise<ProcessGroup> {
    const { settings } = this.group;
    this.#watcher?.(true);
    const store = new PrefixStore(`${++this.#groupsMade}/`, settings.store);
    try {
      const group = await ProcessGroup.connect({ ...settings, ...changes, store }, signal);
      this.#subgroups.push(group);
      this.#report(group);
      return group;
    } finally {
      store.close();
    }
  }

  /** Tells `watcher`, in place of any earlier one, of each operation that this rank starts in any of the groups. */
  watch(watcher: (involvesAll: boolean) => void): void {
    this.#watcher = watcher;
  }

  /** Has `resource` closed with the world. */
  own(resource: { close(): void }): void {
    this.#owned.unshift(resource);
  }

  /** Disconnects every group. */
  async close(): Promise<void> {
    await Promise.all(this.#leave().map((group) => group.close()));
  }

  /** Disconnects every group after a failure. */
  abort(): void {
    for (const group of this.#leave()) group.abort();
  }

  /** Lets go of NCCL as the process exits. After a success it first waits for the GPU, whose peers may need it. */
  closeAtExit(isSuccess: boolean): void {
    try {
      if (isSuccess && this.isOpen) this.synchronize();
    } finally {
      for (const group of this.#groups) group.closeAtExit();
    }
  }

  /** Blocks until this rank's GPU has done its work, and throws if any of it failed. Gives whether there is a GPU. */
  synchronize(): boolean {
    const { device = 'cpu' } = this.group.settings;
    const backend = backendOf(device);
    backend.synchronize(device);
    for (const group of this.#groups) group.throwIfFailed();
    return backend.hasStreams;
  }

  get #groups(): ProcessGroup[] {
    return [this.group, ...this.#subgroups];
  }

  #report(group: ProcessGroup): void {
    group.onStart = (isPointToPoint) =>
      this.#watcher?.(!isPointToPoint && group.size() === this.group.size());
  }

  #leave(): ProcessGroup[] {
    this.isOpen = false;
    this.#watcher = undefined;
    if (current === this) current = undefined;
    for (const resource of this.#owned) resource.close();
    return this.#groups;
  }
}

let current: World | undefined;
let initializations = 0;

/** The world that `torch.distributed` uses, if there is one. */
export function currentWorld(): World | undefined {
  return current;
}

/** Makes `world` the one that `torch.distributed` uses, unless there is one already. */
export function offerWorld(world: World): void {
  current ??= world;
}

function requireWorld(call: string): World {
  if (current) return current;
  throw new MisconfigurationError(
    `${call}: there is no process group. Await torch.distributed.initProcessGroup() first. ` +
      'Under a Trainer, one exists from setup() on, but not yet in onFitStart. Under Fabric, it exists after launch().',
  );
}

/** `group`, or the default group if it is `null`. */
export function resolveGroup(call: string, group: unknown): ProcessGroup {
  if (group == null) return requireWorld(call).group;
  if (group instanceof ProcessGroup) return group;
  throw new TypeError(`${call}: expected a process group, received ${describe(group)}. Await newGroup().`);
}

/** Whether torchrun's agent serves the job's store, in place of rank 0. */
export function agentServesStore(): boolean {
  return process.env.TORCHELASTIC_USE_AGENT_STORE === 'True';
}

/** Opens the TCP store of a job. Use the last of the stores given, and close them all. */
export async function openStores(
  { host, port, rank, timeout }: { host: string; port: number; rank: number; timeout: number },
  signal?: AbortSignal,
): Promise<Store[]> {
  const store =
    rank === 0 && !agentServesStore()
      ? new TCPStore(host, port, { isMaster: true, timeout, listenEverywhere: !isLoopback(host) })
      : await TCPStore.connect(host, port, timeout, signal);
  // The agent keeps the keys of earlier attempts.
  const restarts = Number(process.env.TORCHELASTIC_RESTART_COUNT ?? 0);
  return restarts > 0 ? [store, new PrefixStore(`attempt_${restarts}`, store)] : [store];
}

/** Arguments of {@link initProcessGroup}. */
export interface InitProcessGroupOptions {
  /** Default: `'gloo'`. */
  backend?: Backend | null;
  /** `'env://'` (the default: `MASTER_ADDR` and `MASTER_PORT`), `'tcp://host:port'` or `'file:///path'`. */
  initMethod?: string | null;
  /** How long to wait for the other ranks, now and in every collective, in milliseconds. Default: 30 minutes. */
  timeout?: number;
  /** Default: `WORLD_SIZE`. */
  worldSize?: number;
  /** Default: `RANK`. */
  rank?: number;
  /** A store of your own, in place of `initMethod`. */
  store?: Store | null;
}

/** Joins the job, and resolves once every rank has. */
export async function initProcessGroup(
  ...args: Arguments<
    InitProcessGroupOptions,
    ['backend', 'initMethod', 'timeout', 'worldSize', 'rank', 'store']
  >
): Promise<void> {
  const call = 'initProcessGroup';
  const { env } = process;
  const options = bindArguments<InitProcessGroupOptions>(call, args, {
    backend: null,
    initMethod: null,
    timeout: DEFAULT_TIMEOUT,
    worldSize: Number(env.WORLD_SIZE),
    rank: Number(env.RANK),
    store: null,
  });
  const { rank, worldSize: size, initMethod } = options;
  const backend = checkChoice(call, 'backend', options.backend ?? 'gloo', BACKENDS);
  const timeout = checkTimeout(call, options.timeout);
  if (current)
    throw new MisconfigurationError(`${call}: there is a process group already. Destroy it first.`);
  if (!Number.isInteger(size) || size > MAX_WORLD_SIZE || !isRank(rank, size)) {
    throw new MisconfigurationError(
      `${call}: rank ${describe(rank)} of ${describe(size)} is no place in a job. Pass rank and worldSize, or set RANK and WORLD_SIZE.`,
    );
  }

  if (options.store && !(options.store instanceof Store))
    throw new TypeError(`${call}: expected a store, received ${describe(options.store)}.`);

  const point =
    options.store || initMethod?.startsWith('file:') ? undefined : meetingPoint(initMethod ?? 'env://');
  const host =
    options.store instanceof TCPStore ? options.store.host : (point?.host ?? (env.MASTER_ADDR || LOOPBACK));
  if (isLoopback(host) && spansMachines(env, size)) warnOfLoopback(call, host);
  const address = await addressToward(host, timeout);
  let owned: Store[] = [];
  if (point) owned = await openStores({ ...point, rank, timeout });
  else if (!options.store) owned = [new FileStore(fileURLToPath(initMethod!), size)];
  // A store that outlives a group, as torchrun's does, still holds that group's keys.
  const lasts = options.store !== null || agentServesStore();
  const round = lasts ? initializations++ : 0;
  const store = new PrefixStore(`default_pg${round || ''}`, options.store ?? owned[owned.length - 1]);
  current = await World.connect({ backend, store, size, globalRank: rank, timeout, address }, [
    store,
    ...owned,
  ]);
}

function meetingPoint(initMethod: string): { host: string; port: number } {
  const { MASTER_ADDR, MASTER_PORT } = process.env;
  const tcp = /^tcp:\/\/\[?(.+?)\]?:(\d+)$/.exec(initMethod);
  const [host, port] = initMethod === 'env://' ? [MASTER_ADDR, MASTER_PORT] : [tcp?.[1], tcp?.[2]];
  if (host && port) return { host, port: Number(port) };
  throw new MisconfigurationError(
    `initProcessGroup: ${describe(initMethod)} gives no host and port. Set MASTER_ADDR and MASTER_PORT, or pass initMethod: 'tcp://host:port'.`,
  );
}

function isRank(rank: unknown, size: number): rank is number {
  return Number.isInteger(rank) && (rank as number) >= 0 && (rank as number) < size;
}

/** Arguments of {@link newGroup}. Each defaults to what the default group has. */
export interface NewGroupOptions {
  ranks?: readonly number[] | null;
  timeout?: number | null;
  backend?: Backend | null;
}

/** Makes a group of some ranks. Every rank must call it, member or not, and in the same order. */
export async function newGroup(
  ...args: Arguments<NewGroupOptions, ['ranks', 'timeout', 'backend']>
): Promise<ProcessGroup> {
  const call = 'newGroup';
  const options = bindArguments<NewGroupOptions>(call, args, { ranks: null, timeout: null, backend: null });
  const world = requireWorld(call);
  const { settings } = world.group;
  const ranks: unknown = options.ranks ?? settings.ranks;
  const size = world.group.size();
  if (!isArray(ranks) || !ranks.every((rank) => isRank(rank, size)) || new Set(ranks).size < ranks.length) {
    throw new RangeError(`${call}: expected different ranks below ${size}, received ${describe(ranks)}.`);
  }
  return world.subgroup({
    ranks: ranks.toSorted((a, b) => a - b),
    timeout: checkTimeout(call, options.timeout ?? settings.timeout),
    backend: checkChoice(call, 'backend', options.backend ?? settings.backend, BACKENDS),
  });
}

/** Disconnects a subgroup, or by default every group. */
export async function destroyProcessGroup(group: ProcessGroup | null = null): Promise<void> {
  const call = 'destroyProcessGroup';
  await (group && group !== current?.group ? resolveGroup(call, group) : requireWorld(call)).close();
}

/** Whether there is a default process group. */
export function isInitialized(): boolean {
  return current !== undefined;
}

/** This process's rank in `group`, or -1 if it is not a member. */
export function getRank(group: ProcessGroup | null = null): number {
  return resolveGroup('getRank', group).rank();
}

/** The number of ranks in `group`, or -1 if this process is not one of them. */
export function getWorldSize(group: ProcessGroup | null = null): number {
  const resolved = resolveGroup('getWorldSize', group);
  return resolved.rank() < 0 ? -1 : resolved.size();
}

/** The library that carries the tensors of `group`. */
export function getBackend(group: ProcessGroup | null = null): Backend {
  return resolveGroup('getBackend', group).settings.backend;
}

/** The members of `group`, by their ranks in the whole job. */
export function getProcessGroupRanks(group: ProcessGroup | null = null): number[] {
  return [...resolveGroup('getProcessGroupRanks', group).settings.ranks];
}

/** The place in `group` of the job's rank `globalRank`. */
export function getGroupRank(group: ProcessGroup | null, globalRank: number): number {
  const { ranks } = resolveGroup('getGroupRank', group).settings;
  if (ranks.includes(globalRank)) return ranks.indexOf(globalRank);
  throw new RangeError(
    `torch.distributed: rank ${describe(globalRank)} is not in the group of ${describe(ranks)}.`,
  );
}
