// A short run of each example that is built on torch.distributions.
import { existsSync } from 'node:fs';
import { startExample } from '../support/examples';
import { useScratch } from '../support/scratch';

const scratch = useScratch();

async function figuresOf(name: string, options: string): Promise<number[]> {
  const { printed, ending } = startExample(name, ['--out', scratch('out'), ...options.split(' ')]);
  const [, ...figures] = await printed(/held-out \w+: (\S+) before, (\S+) after/);
  await ending;
  return figures.map(Number);
}

test('the VAE learns what digits look like', async () => {
  const [before, after] = await figuresOf('vae', '--images 4000 --epochs 2 --batch-size 64');
  // Untrained, each of 784 pixels costs log 2. Knowing only how often each is ink would give about -205.
  expect(before).toBeLessThan(-500);
  expect(after).toBeGreaterThan(-180);
  expect(existsSync(scratch('out/samples.png'))).toBe(true);
});

test('PPO learns to keep the pole up', async () => {
  const [before, after] = await figuresOf('ppo', '--epochs 80');
  // Random pushes last about 22 steps. Rounding changes the whole run, and seeds vary from 90 steps up.
  expect(before).toBeLessThan(35);
  expect(after).toBeGreaterThan(60);
});
