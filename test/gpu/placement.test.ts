// Where tensors are put, on real GPUs. `test/placement` runs the same checks on a stand-in.
import { runIf } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { onOneDevice, onTwoDevices, type Bench } from './fixtures/placement';

const scratch = useScratch();

const bench = (): Bench => ({
  device: 'cuda:0',
  other: 'cuda:1',
  on: (devices) => ({ accelerator: 'cuda', devices }),
  folder: scratch(),
});

runIf({ minGpus: 1 }).each(Object.entries(onOneDevice))('%s', async (_, check) => check(bench()));
runIf({ minGpus: 2 }).each(Object.entries(onTwoDevices))('%s', async (_, check) => check(bench()));
