// From one process to a job: open the store, start the other ranks if nobody else has, and wait for them all.
import { MisconfigurationError } from '../../common/errors';
import { describe } from '../../common/values';
import * as dist from '../../distributed';
import { TorchError } from '../../tensor';
import type { ParallelStrategy } from '../parallel';
import { Children, isOrphan, wasLaunched, type Command } from './children';
import { coresInUse, shareCores } from './cores';
import { Job } from './job';

/** Starting takes longer than a collective, however short the timeout. In milliseconds. */
const MIN_JOIN_TIMEOUT = 120_000;
const WATCH_INTERVAL = 50;

/** Tells a rank that Fulmen started which of the jobs that used its store it belongs to. */
const ROUND = 'FULMEN_ROUND';
/** Set for a spawned rank, which leaves its job when the run ends. */
const SPAWNED = 'FULMEN_SPAWNED';

/** What a strategy asks of its job. */
export interface JoinOptions {
  /** The call that opens error messages. */
  call: string;
  backend: dist.Backend;
  timeout: number;
  /** Says how to start this machine's other ranks. It is asked only if this process must. */
  command(): Promise<Command>;
}

/** The job of a process whose script runs on every rank. */
let standing: Job | undefined;

/** The stores that other machines use. They stay open, or a quick machine could join the last job again. */
const meetingPlaces = new Map<string, { stores: dist.Store[]; rounds: number }>();

/** Resolves once all of the strategy's ranks are connected. */
export async function joinJob(strategy: ParallelStrategy, options: JoinOptions): Promise<Job> {
  const { worldSize, globalRank } = strategy;
  if (worldSize === 1) return jobOfOne(options);
  if (globalRank >= worldSize) {
    throw new MisconfigurationError(
      `${options.call}: this process is rank ${globalRank}, but the job has ${worldSize}. Set devices and numNodes to what was started.`,
    );
  }
  if (standing) return resume(standing, worldSize, options.call);
  const job = await new Rendezvous(strategy, options).complete();
  if (job.isStanding) standing = job;
  return job;
}

function resume(job: Job, worldSize: number, call: string): Job {
  const size = job.world.group.size();
  if (!job.hasFailed && size === worldSize) return job;
  const problem = job.hasFailed ? 'ended with an earlier failure' : `has ${size} ranks, not ${worldSize}`;
  throw new MisconfigurationError(
    `${call}: this script's job ${problem}. Start the script anew, or use only 'ddp_spawn', whose runs are independent.`,
  );
}

async function jobOfOne({ backend, timeout }: JoinOptions): Promise<Job> {
  const store = new dist.HashStore();
  const world = await dist.World.connect(
    { backend, store, size: 1, globalRank: 0, timeout, address: dist.LOOPBACK },
    [store],
  );
  dist.offerWorld(world);
  return new Job({
    world,
    control: backend === 'gloo' ? world.group : await world.subgroup({ backend: 'gloo' }),
    isStanding: false,
  });
}

/** One attempt to gather the ranks. It gives up as soon as any of them is known to have ended. */
class Rendezvous {
  readonly #abandon = new AbortController();
  readonly #joinTimeout: number;
  readonly #launches: boolean;
  readonly #isOnOneMachine: boolean;
  /** The stores that close with the job. */
  readonly #owned: dist.Store[] = [];
  #children: Children | undefined;
  #watchdog: dist.Watchdog | undefined;
  #world: dist.World | undefined;

  constructor(
    private readonly strategy: ParallelStrategy,
    private readonly options: JoinOptions,
  ) {
    const { clusterEnvironment: cluster, numNodes } = strategy;
    this.#joinTimeout = Math.max(options.timeout, MIN_JOIN_TIMEOUT);
    this.#launches = !cluster.createsProcessesExternally && !wasLaunched();
    this.#isOnOneMachine = cluster.isOnOneMachine || (numNodes === 1 && (this.#launches || wasLaunched()));
  }

  async complete(): Promise<Job> {
    const watch = setInterval(() => {
      const failure = this.#knownFailure();
      if (failure) this.#abandon.abort(failure);
    }, WATCH_INTERVAL);
    try {
      return await this.#connect();
    } catch (thrown) {
      const error = this.#knownFailure() ?? thrown;
      if (error instanceof dist.RankError) this.#watchdog?.report(error);
      else
        this.#watchdog?.report({
          rank: this.strategy.globalRank,
          account: `could not join: ${String(error)}`,
        });
      this.#watchdog?.close();
      this.#world?.abort();
      await this.#children?.finish(0);
      for (const store of this.#owned) store.close();
      throw error;
    } finally {
      clearInterval(watch);
    }
  }

  #knownFailure(): dist.RankError | undefined {
    const { globalRank, localRank } = this.strategy;
    if (isOrphan()) return new dist.RankError(globalRank - localRank, 'ended before all ranks had joined.');
    return this.#children?.firstExit ?? this.#watchdog?.failure();
  }

  async #connect(): Promise<Job> {
    const { globalRank, worldSize, numProcesses, nodeRank, clusterEnvironment } = this.strategy;
    const { backend, timeout } = this.options;
    const { signal } = this.#abandon;
    const command = this.#launches && numProcesses > 1 ? await this.options.command() : undefined;
    const isCaller = command?.input !== undefined;
    const isStanding = !isCaller && process.env[SPAWNED] === undefined;

    const { mainAddress } = clusterEnvironment;
    const address = this.#isOnOneMachine ? dist.LOOPBACK : await dist.addressToward(mainAddress);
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
      { backend, store, size: worldSize, globalRank, timeout, address },
      this.#owned,
      signal,
    ));
    const control = await world.subgroup({ backend: 'gloo' }, signal);
    const cores = await dist.exchangeObjects(this.options.call, control, coresInUse());
    const job = new Job({ world, control, watchdog, children, isStanding });
    job.onLeave = shareCores(cores.filter((other) => other === cores[globalRank]).length);
    dist.offerWorld(world);
    return job;
  }

  /** Gives keys that no other job has used. */
  async #openStore(host: string): Promise<{ store: dist.Store; port: number; round: number }> {
    const { globalRank: rank, worldSize, clusterEnvironment } = this.strategy;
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
    const { globalRank, worldSize } = this.strategy;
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
