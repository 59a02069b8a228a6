// Who started this process, and where it stands among the job's ranks.
import { MisconfigurationError } from '../../common/errors';

/** Environment variables, as in `process.env`. */
export type Variables = Readonly<Record<string, string | undefined>>;

/** Options of every cluster environment. */
export interface ClusterEnvironmentOptions {
  /** The variables to read. Default: those of the process that uses it. */
  env?: Variables;
}

/** Base class of cluster environments. */
export abstract class ClusterEnvironment {
  private readonly given: Variables | undefined;

  /** Whether something else has started every rank, so that the strategy must start none. */
  createsProcessesExternally = true;

  constructor({ env }: ClusterEnvironmentOptions = {}) {
    this.given = env === process.env ? undefined : env;
  }

  /** The host on which rank 0 listens. */
  get mainAddress(): string {
    return this.env.MASTER_ADDR || '127.0.0.1';
  }

  /** The port on which rank 0 listens; 0 asks for any free one. */
  get mainPort(): number {
    return this.integer('MASTER_PORT') ?? 29500;
  }

  /** Whether the launcher says that all ranks are on this machine. They then listen on loopback only. */
  get isOnOneMachine(): boolean {
    return false;
  }

  /** @internal Whether the launcher says that the ranks are on several machines. */
  get spansMachines(): boolean {
    return false;
  }

  /** @internal Throws if it is certain that nothing has started the other ranks. `call` opens the error. */
  checkLaunched(_call: string): void {}

  /** The number of ranks, or `undefined` where the Trainer's options decide it. */
  abstract worldSize(): number | undefined;

  /** This process's rank among all, or `undefined` where it follows from the node and local ranks. */
  abstract globalRank(): number | undefined;

  /** This process's rank on its machine. */
  abstract localRank(): number;

  /** This machine's rank. */
  abstract nodeRank(): number;

  protected get env(): Variables {
    return this.given ?? process.env;
  }

  /** The value of the first of these variables that is set. */
  protected integer(...names: string[]): number | undefined {
    const name = names.find((candidate) => this.env[candidate]);
    if (name === undefined) return undefined;
    const text = this.env[name] ?? '';
    if (/^\s*\d{1,9}\s*$/.test(text)) return Number(text);
    throw new MisconfigurationError(
      `${this.constructor.name}: the environment variable ${name} must be a whole number, but is '${text}'.`,
    );
  }
}
