import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { assertClose } from 'fulmen/testing';
import { clusterRun, type Plan, type Report } from '../strategies/fixtures/cluster-run';
import { eventually } from '../support/eventually';
import { useMachines } from '../support/namespaces';
import { freePort } from '../support/ports';
import { python } from '../support/python';
import { nodeCommand, reportsOf, start } from '../support/ranks';
import { useScratch } from '../support/scratch';
import { Slurm } from '../support/slurm';

const inScratch = useScratch();
const createMachine = useMachines();

function script(plan: Omit<Plan, 'folder'>): string[] {
  const file = path.join(__dirname, '..', 'strategies', 'fixtures', 'cluster-script.ts');
  return nodeCommand(file, JSON.stringify({ ...plan, folder: inScratch() }));
}

/** Checks that each of `ranks` has reported, and has the weights of one process that never stopped. */
async function expectOneProcessResult(
  reports: Report[],
  ranks: number[],
  ofRankZero: Partial<Report>,
): Promise<void> {
  const alone = await clusterRun({ folder: inScratch('alone') });
  expect(reports.map(({ rank }) => rank).sort()).toEqual(ranks);
  expect(reports.find(({ rank }) => rank === 0)).toMatchObject({ status: 'finished', ...ofRankZero });
  for (const { weights } of reports) assertClose(weights, alone.weights, { rtol: 0, atol: 1e-9 });
}

describe('under SLURM', () => {
  let slurm: Slurm;
  beforeAll(async () => void (slurm = await Slurm.start()));
  afterAll(() => slurm.stop());

  test('srun -n2 trains, fails when a rank is killed, and goes on from the last checkpoint', async () => {
    const command = script({ options: { strategy: 'ddp', devices: 2 }, event: 'crash' });
    const crashed = await slurm.srun(command);
    expect(crashed.code).not.toBe(0);
    expect(crashed.stderr).toContain('rank 1 ended without a word');
    const reports = reportsOf<Report>(await slurm.srun(command));
    await expectOneProcessResult(reports, [0, 1], { environment: 'SLURMEnvironment', firstStep: 4 });
  });

  test('a batch job of two tasks that forgets srun fails at once, and says so', async () => {
    const quoted = script({ options: { strategy: 'ddp', devices: 2 } }).map((word) => `'${word}'`);
    const options = ['--wait', '-n2', `--chdir=${inScratch()}`, '--output=output'];
    await expect(slurm.run('sbatch', ...options, `--wrap=${quoted.join(' ')}`)).rejects.toThrow();
    expect(readFileSync(inScratch('output'), 'utf8')).toMatch(/Error: Trainer.fit: .*Put srun before/);
  });

  test('a batch job that gets SIGUSR1 saves, is requeued, and goes on from that step', async () => {
    const quoted = script({ options: { strategy: 'ddp', devices: 2 }, event: 'signal' }).map(
      (word) => `'${word}'`,
    );
    writeFileSync(inScratch('job.sh'), `#!/bin/sh\nsrun ${quoted.join(' ')}\n`);
    const options = ['--parsable', '-n2', `--chdir=${inScratch()}`, '--output=output', '--open-mode=append'];
    const job = (await slurm.run('sbatch', ...options, inScratch('job.sh'))).trim();
    const isIn = async (state: string): Promise<boolean> =>
      (await slurm.run('scontrol', 'show', 'job', job)).includes(state);

    await eventually('training is under way', () => existsSync(inScratch('happened')));
    await slurm.run('scancel', '--signal=USR1', job);
    await eventually(
      'the job has run again',
      async () => (await isIn('JobState=COMPLETED')) && isIn('Restarts=1'),
    );

    const reports = reportsOf<Report>({
      code: 0,
      stdout: readFileSync(inScratch('output'), 'utf8'),
      stderr: '',
      endedAt: 0,
    });
    expect(existsSync(inScratch('hpc_ckpt_1.ckpt'))).toBe(true);
    await expectOneProcessResult(
      reports.filter(({ status }) => status === 'finished'),
      [0, 1],
      { firstStep: 7 },
    );
  });
});

test('torchrun restarts a job whose rank was killed, and it goes on from the last checkpoint', async () => {
  const machine = await createMachine();
  const options = '--no-python --nproc-per-node=2 --max-restarts=1 --master-addr=127.0.0.1'.split(' ');
  const torchrun = [python(), '-m', 'torch.distributed.run', ...options, ...script({ event: 'crash' })];
  const reports = reportsOf<Report>(await start(machine.command(torchrun)).ending);
  await expectOneProcessResult(reports, [0, 1], { environment: 'TorchElasticEnvironment', firstStep: 4 });
});

test("ranks with Open MPI's variables find each other", async () => {
  const job = { OMPI_COMM_WORLD_SIZE: 2, OMPI_COMM_WORLD_LOCAL_SIZE: 2, MASTER_PORT: await freePort() };
  const endings = [0, 1].map(
    (rank) =>
      start(script({}), { ...job, OMPI_COMM_WORLD_RANK: rank, OMPI_COMM_WORLD_LOCAL_RANK: rank }).ending,
  );
  await expectOneProcessResult(reportsOf(...(await Promise.all(endings))), [0, 1], {
    environment: 'MPIEnvironment',
  });
});

test.each([
  ['ddp', [0, 1, 2, 3], 4],
  ['ddp_spawn', [0, 2], 4],
  ['ddp2', [0, 1], 2],
])(
  '%s trains on two machines of two devices, each in a network namespace',
  async (strategy, reporters, worldSize) => {
    const first = await createMachine();
    const second = await createMachine(first);
    await first.link('10.0.0.1', second, '10.0.0.2');
    const command = script({ options: { strategy, devices: 2, numNodes: 2 } });
    const endings = [first, second].map(
      (machine, node) =>
        start(machine.command(command), { MASTER_ADDR: '10.0.0.1', MASTER_PORT: 29500, NODE_RANK: node })
          .ending,
    );
    await expectOneProcessResult(reportsOf(...(await Promise.all(endings))), reporters, { worldSize });
  },
);
