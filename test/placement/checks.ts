// What runs on the stand-in device: the checks that GPUs get too, and those that rely on its 16 MiB.
import assert from 'node:assert/strict';
import { torch } from 'fulmen';
import { onOneDevice, onTwoDevices } from '../gpu/fixtures/placement';

const SIX_MIB = [6 * 2 ** 18];

export const checks: typeof onOneDevice = {
  ...onOneDevice,
  ...onTwoDevices,

  'memory that only unreachable tensors hold is not reported as lacking'({ device }) {
    for (let i = 0; i < 5; i++) assert.equal(torch.ones(SIX_MIB, { device }).max().item(), 1);
    assert.equal(globalThis.gc, undefined);
  },

  'memory that is in use is, and work goes on once it is freed'({ device }) {
    const held = [torch.ones(SIX_MIB, { device }), torch.ones(SIX_MIB, { device })];
    assert.throws(() => held[0].add(1), torch.OutOfMemoryError);
    held[1].dispose();
    assert.equal(held[0].add(1).max().item(), 2);
  },
};
