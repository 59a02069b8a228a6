// Ranks started by SLURM's `srun`.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { checkOptions } from '../../common/arguments';
import { MisconfigurationError } from '../../common/errors';
import { ClusterEnvironment, type ClusterEnvironmentOptions, type Variables } from './cluster-environment';

const FIRST_PORT = 15000;
const PORT_WITHOUT_JOB = 12910;

/** Options of {@link SLURMEnvironment}. */
export interface SLURMEnvironmentOptions extends ClusterEnvironmentOptions {
  /** On `requeueSignal`, save a checkpoint and put the job back in the queue. Default: true. */
  autoRequeue?: boolean;
  /** Default: `'SIGUSR1'`. */
  requeueSignal?: NodeJS.Signals;
}

/** A job whose tasks SLURM started, one for each rank. */
export class SLURMEnvironment extends ClusterEnvironment {
  /** See {@link SLURMEnvironmentOptions}. */
  readonly autoRequeue: boolean;
  /** See {@link SLURMEnvironmentOptions}. */
  readonly requeueSignal: NodeJS.Signals;

  constructor(options: SLURMEnvironmentOptions = {}) {
    checkOptions('new SLURMEnvironment', options, ['env', 'autoRequeue', 'requeueSignal']);
    super(options);
    this.autoRequeue = options.autoRequeue ?? true;
    this.requeueSignal = options.requeueSignal ?? 'SIGUSR1';
  }

  /** Whether SLURM manages the ranks. It does not in an interactive allocation. */
  static detect(env: Variables = process.env): boolean {
    return Boolean(env.SLURM_NTASKS) && env.SLURM_JOB_NAME !== 'bash' && env.SLURM_JOB_NAME !== 'interactive';
  }

  /** The first host of a SLURM node list: `abc[023-024, 40], def` gives `abc023`. */
  static resolveRootNodeAddress(nodes: string): string {
    const expanded = nodes.replace(/\[\s*([^,\][\s-]*)[^\][]*\]/g, '$1');
    return expanded.trim().split(/[\s,]/, 1)[0];
  }

  /** The job's id, without an array task's suffix. */
  get jobId(): number | undefined {
    return this.integer('SLURM_JOB_ID');
  }

  override get mainAddress(): string {
    const nodes = this.env.SLURM_NODELIST || '127.0.0.1';
    return this.env.MASTER_ADDR || SLURMEnvironment.resolveRootNodeAddress(nodes);
  }

  /** Jobs that share a machine get different ports, from the last four digits of their ids. */
  override get mainPort(): number {
    const { jobId } = this;
    return (
      this.integer('MASTER_PORT') ?? (jobId === undefined ? PORT_WITHOUT_JOB : FIRST_PORT + (jobId % 10000))
    );
  }

  override get isOnOneMachine(): boolean {
    return this.integer('SLURM_STEP_NUM_NODES', 'SLURM_NNODES') === 1;
  }

  /** @internal */
  override get spansMachines(): boolean {
    return (this.integer('SLURM_STEP_NUM_NODES', 'SLURM_NNODES') ?? 1) > 1;
  }

  /** @internal This task's index in a job array. */
  get arrayTaskId(): number | undefined {
    return this.integer('SLURM_ARRAY_TASK_ID');
  }

  /** @internal Whether the job has several tasks, and this process is in no step that would have started them. */
  get lacksSrun(): boolean {
    const isInStep = this.env.SLURM_STEP_ID ?? this.env.SLURM_STEPID ?? this.globalRank();
    return this.createsProcessesExternally && (this.worldSize() ?? 1) > 1 && !isInStep;
  }

  /** @internal What to say when {@link lacksSrun} holds. */
  get srunAdvice(): string {
    return `the SLURM job has ${this.worldSize()} tasks, but srun did not start this process, so the other ranks will not join. Put srun before the command.`;
  }

  /** @internal Whether {@link lacksSrun} is certain: sbatch marks its script, where a person may set the other variables by hand. */
  get isBatchScript(): boolean {
    return this.env.ENVIRONMENT === 'BATCH' && this.lacksSrun;
  }

  /** @internal */
  override checkLaunched(call: string): void {
    if (this.isBatchScript) throw new MisconfigurationError(`${call}: ${this.srunAdvice}`);
  }

  /** Whether the job has been requeued before. */
  get wasRestarted(): boolean {
    return Boolean(this.integer('SLURM_RESTART_COUNT'));
  }

  /** Asks SLURM to put the job back in the queue. SLURM then ends its tasks. */
  async requeue(): Promise<void> {
    const task = this.arrayTaskId;
    const job = task === undefined ? `${this.jobId}` : `${this.integer('SLURM_ARRAY_JOB_ID')}_${task}`;
    await promisify(execFile)('scontrol', ['requeue', job], { env: { ...process.env, ...this.env } });
  }

  worldSize(): number | undefined {
    return this.integer('SLURM_NTASKS');
  }

  globalRank(): number | undefined {
    return this.integer('SLURM_PROCID');
  }

  localRank(): number {
    return this.integer('SLURM_LOCALID') ?? 0;
  }

  nodeRank(): number {
    return this.integer('SLURM_NODEID') ?? 0;
  }
}
