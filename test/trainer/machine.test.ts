import { Trainer } from 'fulmen';
import { withDeviceCount } from 'fulmen/testing';
import { useWarnings } from '../support/warnings';

// A machine that has a driver, and a libtorch without CUDA.
jest.mock('#lib/runtime/index', () => ({
  ...jest.requireActual<object>('#lib/runtime/index'),
  hasNvidiaDriver: () => true,
  cudaObstacle: () => 'Run `npx fulmen setup --cuda`.',
}));

const warnings = useWarnings();

function construct(accelerator: 'auto' | 'cpu', FULMEN_CUDA: string): void {
  const replaced = jest.replaceProperty(process, 'env', { ...process.env, FULMEN_CUDA });
  withDeviceCount(0, () => new Trainer({ accelerator }));
  replaced.restore();
}

test('a driver with no CUDA runtime is reported once, unless the CPU was chosen', () => {
  construct('cpu', '');
  construct('auto', '0');
  expect(warnings).toEqual([]);
  construct('auto', '');
  construct('auto', '');
  expect(warnings).toEqual([
    expect.stringMatching(/NVIDIA driver, but .* CPU. Run `npx fulmen setup --cuda`/),
  ]);
});
