// A tensor whose elements are on the devices must never reach a kernel, whatever else its thread does.
import { torch, type Tensor } from 'fulmen';
import { native } from '#lib/capture/native';
import { Devices } from '#lib/xla/index';
import { useCpuPlugin } from './fixtures/runs';
import { record } from './lowering/fixtures/run';

useCpuPlugin();

let devices: Devices;
/** It has no memory on the host. */
let threes: Tensor;

beforeEach(() => {
  devices = new Devices([0], undefined);
  threes = devices.trace(() => devices.adopt(torch.ones([2])).mul(3));
});
afterEach(() => devices.close());

test('it comes back after Fulmen’s kernels have been switched off', () => {
  native.useOwnKernels(false);
  expect(threes.add(1).tolist()).toEqual([4, 4]);
});

test('no program is recorded over it', () => {
  expect(() => record([], () => [threes.mul(2)])).toThrow('being recorded or traced already');
});

test('it comes back for an operator that reads it through a pointer', () => {
  const quantize = (input: Tensor) =>
    torch.ops.unchecked(() =>
      torch.ops.aten.choose_qparams_optimized<Tensor[]>(input, 2, 2, 0.5, 8)[0].item(),
    );
  expect(quantize(threes)).toBe(quantize(torch.full([2], 3, { dtype: 'float32' })));
});
