import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import fc from 'fast-check';
import { torch, type Checkpoint } from 'fulmen';
import { useScratch } from '../support/scratch';
import { startNoisy } from '../trainer/fixtures/launch';

const inScratch = useScratch();

test('after kill -9 at 50 random moments, the newest checkpoint always loads and is resumed', async () => {
  let step = 0;
  for (const delay of fc.sample(fc.integer({ min: 0, max: 40 }), { numRuns: 50, seed: 1 })) {
    const child = startNoisy('forever', inScratch());
    const exited = once(child, 'exit');
    const [line] = (await Promise.race([once(child.stdout, 'data'), exited])) as unknown[];
    await setTimeout(delay);
    child.kill('SIGKILL');
    await exited;

    expect(child.signalCode).toBe('SIGKILL');
    expect(parseInt(String(line))).toBeGreaterThanOrEqual(step);
    step = (await torch.load<Checkpoint>(inScratch('checkpoints', 'latest.ckpt'))).global_step;
  }
  expect(step).toBeGreaterThan(20);
});
