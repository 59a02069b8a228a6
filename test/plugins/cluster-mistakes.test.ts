import dns from 'node:dns/promises';
import { readdirSync, renameSync } from 'node:fs';
import { SLURMEnvironment, torch, type TrainerOptions } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { addressToward } from '#lib/distributed/network';
import { freePort } from '../support/ports';
import { start } from '../support/ranks';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

type Variables = Record<string, string>;

const scratch = useScratch();
const warnings = useWarnings();
const setVariables = (variables: Variables) =>
  jest.replaceProperty(process, 'env', { ...process.env, ...variables });
afterEach(() => jest.restoreAllMocks());

const batch = (tasks: number): Variables => ({
  SLURM_NTASKS: `${tasks}`,
  SLURM_PROCID: '0',
  SLURM_NNODES: '1',
  ENVIRONMENT: 'BATCH',
});
const step = (tasks: number): Variables => ({ ...batch(tasks), SLURM_STEP_ID: '0' });
const pods = { RANK: '0', WORLD_SIZE: '2' };

test.each<[string, Variables, TrainerOptions, string]>([
  ['one task and two devices', step(1), { devices: 2 }, 'started 1 rank,'],
  ['more tasks than devices', step(4), { devices: 2 }, 'started 4 ranks'],
  ['one node where two are asked for', step(2), { numNodes: 2 }, 'ask for numNodes: 2'],
  ['two pods with two devices each', pods, { devices: 2, numNodes: 2 }, '2 on each of numNodes: 2'],
  ['two tasks and no srun', batch(2), { devices: 2 }, 'Put srun before'],
  ['two tasks, no srun and no options', batch(2), {}, 'it trains alone'],
  ['two tasks and no options', step(2), {}, 'each trains a model of its own'],
])('%s cost a warning', (_, variables, options, message) => {
  setVariables(variables);
  quietTrainer(options);
  expect(warnings).toEqual([expect.stringContaining(message)]);
});

test.each<[string, Variables, TrainerOptions]>([
  ['a task for each device', step(2), { devices: 2 }],
  ['tasks that are not counted', step(2), { strategy: 'ddp' }],
  ['a sweep', step(2), { strategy: 'single_device' }],
  ['one task', batch(1), {}],
  ['a pod for each machine under ddp2', pods, { strategy: 'ddp2', devices: 2, numNodes: 2 }],
  ['a rank above 0', { ...pods, RANK: '1' }, { devices: 3 }],
])('%s costs no warning', (_, variables, options) => {
  setVariables(variables);
  quietTrainer(options);
  expect(warnings).toEqual([]);
});

test('a batch script without srun does not wait for ranks', async () => {
  setVariables(batch(2));
  await expect(quietTrainer({ devices: 2 }).fit(new BoringModel())).rejects.toThrow('Put srun before');
});

test('a loopback address in a job on two machines is warned of', async () => {
  setVariables({
    ...pods,
    MASTER_ADDR: 'localhost',
    MASTER_PORT: `${await freePort()}`,
    LOCAL_WORLD_SIZE: '1',
  });
  await torch.distributed.initProcessGroup({ timeout: 200 }).catch(() => undefined);
  expect(warnings).toEqual([expect.stringContaining("meet at 'localhost'")]);
});

describe("the master's name", () => {
  const unknown = Object.assign(new Error('getaddrinfo ENOTFOUND'), { code: 'ENOTFOUND' });

  test('is waited for', async () => {
    const lookup = jest.spyOn(dns, 'lookup').mockResolvedValue({ address: '127.0.0.1', family: 4 });
    lookup.mockRejectedValueOnce(unknown).mockRejectedValueOnce(unknown);
    await addressToward('master.invalid', 60_000);
    expect([lookup.mock.calls.length, warnings]).toEqual([3, [expect.stringContaining('waits for it')]]);
  });

  test('is given up at the timeout', async () => {
    jest.spyOn(dns, 'lookup').mockRejectedValue(unknown);
    const joining = torch.distributed.initProcessGroup('gloo', 'tcp://master.invalid:1', 150, 2, 1);
    await expect(joining).rejects.toThrow(/'master.invalid'.* does not resolve \(ENOTFOUND\) after 150 ms/);
  });
});

describe('a task of a job array', () => {
  /** Trains for `maxSteps` in the shared folder, saves as before a requeue, and gives the file that it resumed. */
  async function run(task: number, maxSteps: number, variables: Variables = {}): Promise<string | undefined> {
    const plugins = new SLURMEnvironment({
      env: { ...step(1), SLURM_ARRAY_TASK_ID: `${task}`, ...variables },
    });
    const trainer = quietTrainer({ plugins, maxSteps, limitValBatches: 0, defaultRootDir: scratch() });
    await trainer.fit(new BoringModel());
    await trainer.hpcSave();
    return trainer.ckptPath;
  }
  afterAll(() => process.removeAllListeners('SIGUSR1'));
  beforeAll(async () => {
    // The listener for the requeue signal stays for the life of the process.
    const plugins = new SLURMEnvironment({ env: step(1) });
    await quietTrainer({ plugins, maxSteps: 0, defaultRootDir: 'none' }).fit(new BoringModel());
  });

  test('resumes only its own checkpoint', async () => {
    const resumed = [await run(0, 2), await run(1, 1), await run(0, 3)];
    expect(resumed).toEqual([undefined, undefined, scratch('hpc_ckpt_task0_1.ckpt')]);
    expect(readdirSync(scratch())).toHaveLength(3);
  });

  test('takes a checkpoint that names no task only after a restart', async () => {
    await run(0, 1);
    renameSync(scratch('hpc_ckpt_task0_1.ckpt'), scratch('hpc_ckpt_1.ckpt'));
    const resumed = [await run(1, 2), await run(2, 2, { SLURM_RESTART_COUNT: '1' })];
    expect(resumed).toEqual([undefined, scratch('hpc_ckpt_1.ckpt')]);
  });
});

test('a Trainer that meets at a loopback address on two machines says so before it waits', async () => {
  const program = `const { Trainer } = require(${JSON.stringify(require.resolve('fulmen'))});
    const { BoringModel } = require(${JSON.stringify(require.resolve('fulmen/testing'))});
    process.on('warning', ({ message }) => (console.log(message), process.kill(process.pid, 'SIGKILL')));
    new Trainer({ numNodes: 2, logger: false, enableCheckpointing: false }).fit(new BoringModel());`;
  const variables = { ...pods, MASTER_ADDR: 'localhost', MASTER_PORT: await freePort() };
  const { stdout } = await start([process.execPath, '-e', program], variables).ending;
  expect(stdout).toContain("Trainer.fit: the ranks meet at 'localhost'");
});
