// It names no test runner, and is run by vitest, mocha and node:test.
import * as fulmen from 'fulmen';
import { assertClose, runIf } from 'fulmen/testing';
import fit from './fit.cjs';

runIf({ libtorch: true })('learns the slope', async () => {
  assertClose(await fit(fulmen), 3, { atol: 0.01 });
});

runIf({ minGpus: 99 })('fills a rack', () => {
  throw new Error('This test should have been skipped.');
});
