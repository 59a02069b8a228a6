// The environments that differ only in the names of their variables.
import { spansMachines } from '../../distributed/network';
import { ClusterEnvironment, type ClusterEnvironmentOptions, type Variables } from './cluster-environment';
import { SLURMEnvironment } from './slurm';

/** No outside launcher: the strategy starts this machine's ranks, and tells each its `LOCAL_RANK`. */
export class LightningEnvironment extends ClusterEnvironment {
  constructor(options?: ClusterEnvironmentOptions) {
    super(options);
    this.createsProcessesExternally = Boolean(this.env.LOCAL_RANK);
  }

  override get mainPort(): number {
    return this.integer('MASTER_PORT') ?? 0;
  }

  worldSize(): undefined {
    return undefined;
  }

  globalRank(): undefined {
    return undefined;
  }

  localRank(): number {
    return this.integer('LOCAL_RANK') ?? 0;
  }

  nodeRank(): number {
    return this.integer('NODE_RANK', 'GROUP_RANK') ?? 0;
  }
}

/** Ranks that were each given `RANK` and `WORLD_SIZE`, as Kubernetes training operators do. */
export class KubeflowEnvironment extends ClusterEnvironment {
  /** Whether these variables describe such a job. */
  static detect(env: Variables = process.env): boolean {
    return Boolean(env.RANK && env.WORLD_SIZE);
  }

  override get isOnOneMachine(): boolean {
    return this.integer('LOCAL_WORLD_SIZE') === this.worldSize();
  }

  /** @internal */
  override get spansMachines(): boolean {
    return spansMachines(this.env, this.worldSize());
  }

  worldSize(): number {
    return this.integer('WORLD_SIZE') ?? 1;
  }

  globalRank(): number {
    return this.integer('RANK') ?? 0;
  }

  localRank(): number {
    return this.integer('LOCAL_RANK') ?? 0;
  }

  nodeRank(): number {
    return this.integer('GROUP_RANK', 'NODE_RANK') ?? (this.env.LOCAL_RANK ? 0 : this.globalRank());
  }
}

/** Ranks started by `torchrun --no-python`. */
export class TorchElasticEnvironment extends KubeflowEnvironment {
  /** Whether these variables describe such a job. */
  static override detect(env: Variables = process.env): boolean {
    return env.TORCHELASTIC_RUN_ID !== undefined;
  }
}

/** Ranks started by Open MPI's `mpirun`. Across machines outside SLURM, also give them `MASTER_ADDR`. */
export class MPIEnvironment extends ClusterEnvironment {
  /** Whether these variables describe such a job. */
  static detect(env: Variables = process.env): boolean {
    return Number(env.OMPI_COMM_WORLD_SIZE) > 1;
  }

  override get isOnOneMachine(): boolean {
    return this.integer('OMPI_COMM_WORLD_LOCAL_SIZE') === this.worldSize();
  }

  /** @internal */
  override get spansMachines(): boolean {
    return (this.integer('OMPI_COMM_WORLD_LOCAL_SIZE') ?? Infinity) < this.worldSize();
  }

  /** @internal Inside a SLURM job, the ranks meet where `srun` would have them meet. */
  override get mainAddress(): string {
    return new SLURMEnvironment({ env: this.env }).mainAddress;
  }

  /** @internal */
  override get mainPort(): number {
    return this.env.SLURM_JOB_ID ? new SLURMEnvironment({ env: this.env }).mainPort : super.mainPort;
  }

  worldSize(): number {
    return this.integer('OMPI_COMM_WORLD_SIZE') ?? 1;
  }

  globalRank(): number {
    return this.integer('OMPI_COMM_WORLD_RANK') ?? 0;
  }

  localRank(): number {
    return this.integer('OMPI_COMM_WORLD_LOCAL_RANK') ?? 0;
  }

  nodeRank(): number {
    return Math.floor(this.globalRank() / (this.integer('OMPI_COMM_WORLD_LOCAL_SIZE') || this.worldSize()));
  }
}
