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

/** The checks throw through `node:assert`, because they also run outside jest. */
async function expectToPass(check: (bench: Bench) => unknown): Promise<void> {
  await expect(Promise.resolve(check(bench())).then(() => 'passed')).resolves.toBe('passed');
}

runIf({ minGpus: 1 }).each(Object.entries(onOneDevice))('%s', (_, check) => expectToPass(check));
runIf({ minGpus: 2 }).each(Object.entries(onTwoDevices))('%s', (_, check) => expectToPass(check));
