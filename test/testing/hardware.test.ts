import { setImmediate } from 'node:timers/promises';
import { torch } from 'fulmen';
import { runIf, withDeviceCount } from 'fulmen/testing';

test('withDeviceCount spans awaits, nests, and ends on a rejection', async () => {
  const real = torch.cuda.deviceCount();
  const faked = withDeviceCount(3, async () => {
    await setImmediate();
    expect(withDeviceCount(5, () => torch.cuda.deviceCount())).toBe(5);
    throw new Error(`${torch.cuda.deviceCount()} GPUs`);
  });
  await expect(faked).rejects.toThrow('3 GPUs');
  expect(torch.cuda.deviceCount()).toBe(real);
});

test('runIf gives the test function, or a skip with the reason in its name', () => {
  expect(withDeviceCount(2, () => runIf({ minGpus: 2 }))).toBe(test);
  const skip = jest.spyOn(test, 'skip').mockImplementation(() => undefined);
  withDeviceCount(1, () => runIf({ minGpus: 2 })('trains', () => undefined));
  expect(skip).toHaveBeenCalledWith('trains (needs 2 GPUs, found 1)', expect.any(Function));
  skip.mockRestore();
});

test('runIf takes a describe in the place of the test function', () => {
  const suite = Object.assign(jest.fn(), { skip: jest.fn() });
  withDeviceCount(0, () => runIf({ minGpus: 1 }, suite))('a suite');
  expect(suite.skip).toHaveBeenCalledWith('a suite (needs 1 GPU, found 0)');
});

test('runIf refuses a second argument that cannot skip', () => {
  expect(() => runIf({}, 'trains' as never)).toThrow("expected a test runner's `test`");
});

test('FULMEN_REQUIRE_GPUS turns a skip into a failure, up to its count', () => {
  const env = jest.replaceProperty(process, 'env', { ...process.env, FULMEN_REQUIRE_GPUS: '1' });
  try {
    withDeviceCount(0, () => {
      expect(() => runIf({ minGpus: 1 })).toThrow('FULMEN_REQUIRE_GPUS is 1');
      expect(runIf({ minGpus: 2 })).not.toBe(test);
    });
  } finally {
    env.restore();
  }
});

test('runIf refuses a count of GPUs that would skip nothing', () => {
  expect(() => runIf({ minGpus: NaN })).toThrow('runIf: minGpus must be a whole number');
});
