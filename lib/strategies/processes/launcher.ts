// From one process to a group of ranks: open the store, start the other ranks if nobody else has, and wait for them.
import { MisconfigurationError } from '../../common/errors';
import { describe } from '../../common/values';
import * as dist from '../../distributed';
import type { ClusterEnvironment } from '../../plugins';
import type { Command } from '../../process';
import { TorchError, type Device } from '../../tensor';
import { Children, isOrphan, wasLaunched } from './children';
import { coresInUse, shareCores } from './cores';
import { RankGroup } from './rank-group';

/** Starting takes longer than a collective, however short the timeout. In milliseconds. */
const MIN_JOIN_TIMEOUT = 120_000;
const WATCH_INTERVAL = 50;
/** How long ranks that may all be on this machine wait at a loopback address before they warn of it. */
const LOOPBACK_PATIENCE = 20_000;

/** Tells a rank that Fulmen started which of the jobs that used its store it belongs to. */
const ROUND = 'FULMEN_ROUND';
/** Set for a spawned rank, which leaves its job when the run ends. */
const SPAWNED = 'FULMEN_SPAWNED';

/** Where this process stands among the ranks. */
export interface Topology {
  readonly worldSize: number;
  readonly globalRank: number;
  readonly localRank: number;
  readonly nodeRank: number;
  readonly numNodes: number;
  /** The number of processes on each machine. */
  readonly numProcesses: number;
  readonly clusterEnvironment: ClusterEnvironment;
}

/** How the ranks start and communicate. */
export interface LaunchOptions {
  /** The call that opens error messages. */
  call: string;
  backend: dist.Backend;
  timeout: number;
  /** This rank's device. Default: the CPU. */
  device?: Device;
  /** Whether NCCL must add in a fixed order. */
  deterministic?: boolean;
  /** Says how to start this machine's other ranks. It is asked only if this process must. */
  command(): Promise<Command>;
}

/** The group of a process whose script runs on every rank. Each of the script's runs uses it. */
let scriptGroup: RankGroup | undefined;

/** The stores that other machines use. They stay open, or a quick machine could join the last job again. */
const meetingPlaces = new Map<string, { stores: dist.Store[]; rounds: number }>();

/** Starts this machine's other ranks if they are not running yet, and resolves once all ranks are connected. */
export async function launch(topology: Topology, options: LaunchOptions): Promise<RankGroup> {
  const { worldSize, globalRank } = topology;
  if (worldSize === 1) return groupOfOne(options);
  if (globalRank >= worldSize) {
    throw new MisconfigurationError(
      `${options.call}: this process is rank ${globalRank}, but the job has ${worldSize}. Set devices and numNodes to what was started.`,
    );
  }
  topology.clusterEnvironment.checkLaunched(options.call);
  if (scriptGroup) return resume(scriptGroup, worldSize, options.call);
  const group = await new Rendezvous(topology, options).complete();
  if (group.outlivesRun) scriptGroup = group;
  return group;
}

function resume(group: RankGroup, worldSize: number, call: string): RankGroup {
  const size = group.world.group.size();
  if (!group.hasFailed && size === worldSize) return group;
  const problem = group.hasFailed ? 'ended with an earlier failure' : `has ${size} ranks, not ${worldSize}`;
  throw new MisconfigurationError(
    `${call}: this script's job ${problem}. Start the script anew, or use only 'ddp_spawn', whose runs are independent.`,
  );
}

async function groupOfOne({ backend, timeout, device }: LaunchOptions): Promise<RankGroup> {
  const store = new dist.HashStore();
  const world = await dist.World.connect(
    { backend, store, size: 1, globalRank: 0, timeout, address: dist.LOOPBACK, device },
    [store],
  );
  dist.offerWorld(world);
  return new RankGroup({
    world,
    control: backend === 'gloo' ? world.group : await world.subgroup({ backend: 'gloo' }),
    outlivesRun: false,
  });
}

/** One attempt to gather the ranks. It gives up as soon as any of them is known to have ended. */
class Rendezvous {
  readonly #abandon = new AbortController();
  readonly #joinTimeout: number;
  readonly #launches: boolean;
  readonly #isOnOneMachine: boolean;
  /** The stores that close with the group. */
  readonly #owned: dist.Store[] = [];
  #children: Children | undefined;
  #watchdog: dist.Watchdog | undefined;
  #world: dist.World | undefined;

  constructor(
    private readonly topology: Topology,
    private readonly options: LaunchOptions,
  ) {
    const { clusterEnvironment: cluster, numNodes } = topology;
    this.#joinTimeout = Math.max(options.timeout, MIN_JOIN_TIMEOUT);
    this.#launches = !cluster.createsProcessesExternally && !wasLaunched();
    this.#isOnOneMachine = cluster.isOnOneMachine || (numNodes === 1 && (this.#launches || wasLaunched()));
  }

  async complete(): Promise<RankGroup> {
    const watch = setInterval(() => {
      const failure = this.#knownFailure();
      if (failure) this.#abandon.abort(failure);
    }, WATCH_INTERVAL);
    const loopbackWarning = this.#warnOfLoopback();
    try {
      return await this.#connect();
    } catch (thrown) {
      const error = this.#knownFailure() ?? thrown;
      if (error instanceof dist.RankError) this.#watchdog?.report(error);
      else
        this.#watchdog?.report({
          rank: this.topology.globalRank,
          account: `could not join: ${String(error)}`,
        });
      this.#watchdog?.close();
      this.#world?.abort();
      await this.#children?.finish(0);
      for (const store of this.#owned) store.close();
      throw error;
    } finally {
      clearInterval(watch);
      clearTimeout(loopbackWarning);
    }
  }

  #warnOfLoopback(): NodeJS.Timeout | undefined {
    const { clusterEnvironment: cluster, numNodes } = this.topology;
    if (this.#isOnOneMachine || wasLaunched() || !dist.isLoopback(cluster.mainAddress)) return undefined;
    const delay = numNodes > 1 || cluster.spansMachines ? 0 : LOOPBACK_PATIENCE;
    return setTimeout(() => dist.warnOfLoopback(this.options.call, cluster.mainAddress), delay);
  }

  #knownFailure(): dist.RankError | undefined {
    const { globalRank, localRank } = this.topology;
    if (isOrphan()) return new dist.RankError(globalRank - localRank, 'ended before all ranks had joined.');
    return this.#children?.firstExit ?? this.#watchdog?.failure();
  }

  async #connect(): Promise<RankGroup> {
    const { globalRank, worldSize, numProcesses, nodeRank, clusterEnvironment } = this.topology;
    const { backend, timeout, device, deterministic } = this.options;
    const { signal } = this.#abandon;
    const command = this.#launches && numProcesses > 1 ? await this.options.command() : undefined;
    const isCaller = command?.input !== undefined;
    const outlivesRun = !isCaller && process.env[SPAWNED] === undefined;

    const { mainAddress } = clusterEnvironment;
    const address = this.#isOnOneMachine
      ? dist.LOOPBACK
      : await dist.addressToward(mainAddress, this.#joinTimeout, signal);
    const host = this.#isOnOneMachine && !dist.agentServesStore() ? address : mainAddress;
    const { store, port, round } = await this.#openStore(host);
    if (command) {
      const variables = {
        MASTER_ADDR: host,
        MASTER_PORT: `${port}`,
        NODE_RANK: `${nodeRank}`,
        [ROUND]: `${round}`,
      };
      this.#children = new Children(
        command,
        numProcesses,
        globalRank,
        isCaller ? { ...variables, [SPAWNED]: '1' } : variables,
      );
    }
    const children = this.#children;
    const settings = { rank: globalRank, address, timeout, children: children?.ids ?? [], spared: isCaller };
    const watchdog = (this.#watchdog = await dist.Watchdog.start(store, settings, signal));
    await this.#checkIn(store);

    const world = (this.#world = await dist.World.connect(
      { backend, store, size: worldSize, globalRank, timeout, address, device, deterministic, watchdog },
      this.#owned,
      signal,
    ));
    const control = await world.subgroup({ backend: 'gloo' }, signal);
    const cores = await dist.exchangeObjects(this.options.call, control, coresInUse());
    const group = new RankGroup({ world, control, watchdog, children, outlivesRun });
    group.onLeave = shareCores(cores.filter((other) => other === cores[globalRank]).length);
    dist.offerWorld(world);
    return group;
  }

  /** Gives keys that no other job has used. */
  async #openStore(host: string): Promise<{ store: dist.Store; port: number; round: number }> {
    const { globalRank: rank, worldSize, clusterEnvironment } = this.topology;
    let port = clusterEnvironment.mainPort;
    const own = dist.currentWorld()?.group;
    let place = meetingPlaces.get(`${host}:${port}`);
    // A script that has called initProcessGroup itself holds the port already.
    if (!this.#launches && own?.size() === worldSize) place ??= { stores: [own.settings.store], rounds: 0 };
    if (!place) {
      if (port === 0 && !(this.#launches && this.#isOnOneMachine)) {
        throw new MisconfigurationError(
          `${this.options.call}: ranks that are started separately need a place to meet. Give them all the same MASTER_ADDR and MASTER_PORT.`,
        );
      }
      const stores = await dist.openStores(
        { host, port, rank, timeout: this.#joinTimeout },
        this.#abandon.signal,
      );
      place = { stores, rounds: Number(process.env[ROUND] ?? 0) };
      if (this.#isOnOneMachine) this.#owned.push(...stores);
      else meetingPlaces.set(`${host}:${port}`, place);
      if (stores[0] instanceof dist.TCPStore) port = stores[0].port;
    }
    const round = place.rounds++;
    const store = new dist.PrefixStore(`fulmen/${round}`, place.stores[place.stores.length - 1]);
    this.#owned.push(store);
    return { store, port, round };
  }

  /** Gloo would wait for the others too, but could neither be interrupted nor say who is missing. */
  async #checkIn(store: dist.Store): Promise<void> {
    const { globalRank, worldSize } = this.topology;
    store.set(`joined/${globalRank}`, '');
    store.add('joined', 1);
    if (await dist.until(() => store.add('joined', 0) >= worldSize, this.#joinTimeout, this.#abandon.signal))
      return;
    const missing = Array.from({ length: worldSize }, (_, rank) => rank).filter(
      (rank) => !store.check([`joined/${rank}`]),
    );
    throw new TorchError(
      `${this.options.call}: of ${worldSize} ranks, ${describe(missing)} did not join within ${this.#joinTimeout} ms. ` +
        'Check that all were started (under SLURM, with srun) and reach this call.',
    );
  }
}
