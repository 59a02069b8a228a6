const { expect, test } = require('@jest/globals');
const { runIf } = require('fulmen/testing');
const fit = require('./fit.cjs');

test('learns the slope', async () => {
  expect(await fit(require('fulmen'))).toBeCloseTo(3);
}, 60_000);

runIf({ minGpus: 1 })('sees the GPU', () => {
  expect(require('fulmen').torch.cuda.isAvailable()).toBe(true);
});
