// The Trainer on one simulated GPU.
import { execFile } from 'node:child_process';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { counters } from '../cuda-simulator';
import { useScratch } from '../support/scratch';
import { callback, MemoryLogger, quietTrainer } from '../support/training';
import { batches, Regressor } from './fixtures/regressor';

const scratch = useScratch();

describe.each(['32-true', '16-mixed', 'bf16-mixed'] as const)('at precision %s', (precision) => {
  test('the MNIST example runs to its end', async () => {
    const tsx = pathToFileURL(require.resolve('tsx')).href;
    const example = path.join(__dirname, '..', '..', 'examples', 'mnist.ts');
    const args = ['--import', tsx, example, '--accelerator', 'cuda', '--precision', precision];
    const env = { ...process.env, CUDA_VISIBLE_DEVICES: '0' };
    const { stdout } = await promisify(execFile)(process.execPath, args, { cwd: scratch(), env });
    expect(stdout).toMatch(/^test accuracy: /m);
  });

  test('only the steps that log wait for the GPU', async () => {
    const syncs: number[] = [];
    await quietTrainer({
      accelerator: 'cuda',
      devices: 1,
      precision,
      gradientClipVal: 1,
      logger: new MemoryLogger(),
      logEveryNSteps: 10,
      callbacks: callback({ onTrainBatchStart: () => void syncs.push(counters().syncs) }),
    }).fit(new Regressor(), batches(31));
    // The first step also makes the optimizer's state.
    const waiting = syncs.flatMap((count, step) => (step > 1 && count > syncs[step - 1] ? [step] : []));
    expect(waiting).toEqual([10, 20, 30]);
  });
});
