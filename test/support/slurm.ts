// A SLURM cluster of one node: Debian's daemons, in a network namespace and a folder of their own.
import { randomBytes } from 'node:crypto';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { hostname, tmpdir } from 'node:os';
import path from 'node:path';
import { eventually } from './eventually';
import { Machine } from './namespaces';
import { start, type Ending } from './ranks';

function configuration(folder: string): string {
  const host = hostname().split('.')[0];
  return `ClusterName=fulmen
SlurmctldHost=${host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket=${folder}/munge.socket,cred_expire=5
StateSaveLocation=${folder}/state
SlurmdSpoolDir=${folder}/spool
SlurmctldPidFile=${folder}/slurmctld.pid
SlurmdPidFile=${folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=${host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
`;
}

/** The running daemons. */
export class Slurm {
  readonly #daemons: ReturnType<typeof start>[] = [];

  private constructor(
    private readonly machine: Machine,
    private readonly folder: string,
  ) {}

  /** Resolves once the node takes jobs. */
  static async start(): Promise<Slurm> {
    const folder = mkdtempSync(path.join(tmpdir(), 'fulmen-slurm-'));
    const slurm = new Slurm(await Machine.create(), folder);
    // SLURM's resolver finds no IPv4 address at all on a machine that has only 127.0.0.1.
    await slurm.run('ip', 'address', 'add', '127.0.0.2/8', 'dev', 'lo');
    for (const name of ['state', 'spool']) mkdirSync(path.join(folder, name));
    writeFileSync(path.join(folder, 'munge.key'), randomBytes(64), { mode: 0o600 });
    writeFileSync(path.join(folder, 'slurm.conf'), configuration(folder));
    const files = ['key', 'pid', 'seed'].map((kind) => `--${kind}-file=${folder}/munge.${kind}`);
    const socket = `--socket=${folder}/munge.socket`;
    slurm.#daemons.push(slurm.#start(['munged', '--foreground', '--force', socket, ...files]));
    await eventually('munge answers', async () => Boolean(await slurm.run('munge', '--no-input', socket)));
    slurm.#daemons.push(slurm.#start(['slurmctld', '-D']), slurm.#start(['slurmd', '-D']));
    await eventually(
      'the node is idle',
      async () => (await slurm.run('sinfo', '-h', '-o', '%t')).trim() === 'idle',
    );
    return slurm;
  }

  /** Runs a short command, and gives its output. */
  run(...command: string[]): Promise<string> {
    return this.machine.run(command, this.#variables);
  }

  /** Runs `command` as two tasks. */
  srun(command: readonly string[]): Promise<Ending> {
    return this.#start(['srun', '-n2', ...command]).ending;
  }

  /** Cancels what is left, and stops the daemons. */
  async stop(): Promise<void> {
    try {
      await this.run('scancel', '--partition=main');
      await eventually('the queue is empty', async () => (await this.run('squeue', '-h')) === '');
    } finally {
      for (const { child } of this.#daemons) child.kill('SIGKILL');
      await Promise.all(this.#daemons.map(({ ending }) => ending));
      await this.machine.close();
      rmSync(this.folder, { recursive: true });
    }
  }

  get #variables(): Record<string, string> {
    return { SLURM_CONF: path.join(this.folder, 'slurm.conf'), PATH: `${process.env.PATH}:/usr/sbin` };
  }

  #start(command: readonly string[]): ReturnType<typeof start> {
    return start(this.machine.command(command), this.#variables);
  }
}
