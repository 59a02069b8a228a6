import {
  KubeflowEnvironment,
  LightningEnvironment,
  MPIEnvironment,
  SLURMEnvironment,
  TorchElasticEnvironment,
  Trainer,
} from 'fulmen';
import { withDeviceCount } from 'fulmen/testing';
import { choose } from '#lib/strategies/connector';

const slurm = {
  SLURM_NTASKS: '4',
  SLURM_PROCID: '3',
  SLURM_LOCALID: '1',
  SLURM_NODEID: '1',
  SLURM_JOB_ID: '1230042',
};
const ranked = { WORLD_SIZE: '4', RANK: '3', LOCAL_RANK: '1', GROUP_RANK: '1' };
const mpi = {
  OMPI_COMM_WORLD_SIZE: '4',
  OMPI_COMM_WORLD_RANK: '3',
  OMPI_COMM_WORLD_LOCAL_RANK: '1',
  OMPI_COMM_WORLD_LOCAL_SIZE: '2',
};

test.each([
  ['srun', slurm, SLURMEnvironment],
  [
    'torchrun inside SLURM',
    { ...slurm, ...ranked, SLURM_PROCID: '0', TORCHELASTIC_RUN_ID: 'a' },
    TorchElasticEnvironment,
  ],
  ['mpirun', mpi, MPIEnvironment],
  ['mpirun inside SLURM', { ...slurm, ...mpi, SLURM_PROCID: '0' }, MPIEnvironment],
  [
    'a batch script that sets RANK',
    { ...slurm, ...ranked, SLURM_PROCID: '0', ENVIRONMENT: 'BATCH' },
    KubeflowEnvironment,
  ],
  ['RANK and WORLD_SIZE', ranked, KubeflowEnvironment],
  ['a launch by hand', { LOCAL_RANK: '1', NODE_RANK: '1' }, LightningEnvironment],
])('the ranks come from %s', (_, env, expected) => {
  const { strategy, setup } = withDeviceCount(2, () => choose({ devices: 2, numNodes: 2 }, env));
  strategy.configure(setup);

  expect(strategy.clusterEnvironment.constructor).toBe(expected);
  expect(strategy.clusterEnvironment.createsProcessesExternally).toBe(true);
  expect(strategy).toMatchObject({
    worldSize: 4,
    globalRank: 3,
    localRank: 1,
    nodeRank: 1,
    rootDevice: 'cuda:1',
  });
});

test.each([
  ['abc', 'abc'],
  ['abc[23]', 'abc23'],
  ['abc[23-24]', 'abc23'],
  ['abc[23-24, 45-40, 40]', 'abc23'],
  ['node1[23]', 'node123'],
  ['1.2.3.[089, 100-110]', '1.2.3.089'],
  ['alpha[3,1], beta', 'alpha3'],
  ['rack[1-2]-gpu[07-09],other', 'rack1-gpu07'],
])('the root of the node list %s is %s', (nodes, root) => {
  expect(SLURMEnvironment.resolveRootNodeAddress(nodes)).toBe(root);
  expect(new Trainer().resolveRootNodeAddress(nodes)).toBe(root);
});

test("SLURM's address and port follow from the job, unless they are set", () => {
  const env = { ...slurm, SLURM_NODELIST: 'n[02-03]' };
  expect(new SLURMEnvironment({ env })).toMatchObject({ mainAddress: 'n02', mainPort: 15042 });
  const overridden = new SLURMEnvironment({ env: { ...env, MASTER_ADDR: 'head', MASTER_PORT: '7' } });
  expect(overridden).toMatchObject({ mainAddress: 'head', mainPort: 7 });
});

test('the ranks of mpirun inside SLURM meet where those of srun would', () => {
  const env = { ...slurm, ...mpi, SLURM_NODELIST: 'n[02-03]' };
  expect(new MPIEnvironment({ env })).toMatchObject({ mainAddress: 'n02', mainPort: 15042 });
});

test.each(['bash', 'interactive'])('SLURM does not manage a job named %s', (name) => {
  expect(SLURMEnvironment.detect({ ...slurm, SLURM_JOB_NAME: name })).toBe(false);
});

test('isSlurmManagingTasks can be set', () => {
  const trainer = new Trainer({ strategy: 'ddp' });
  trainer.isSlurmManagingTasks = true;
  expect(trainer.strategy.clusterEnvironment).toBeInstanceOf(SLURMEnvironment);
});

test('a variable that is not a number is named', () => {
  expect(() => new KubeflowEnvironment({ env: { RANK: 'two' } }).globalRank()).toThrow(
    /RANK must be a whole number/,
  );
});
