// The contrastive example, as its command runs it.
import { startExample } from '../support/examples';
import { useScratch } from '../support/scratch';

const scratch = useScratch();

test('two ranks learn to match the halves of digits, from one in a hundred', async () => {
  const { code, stdout, stderr } = await startExample('contrastive', [
    '--images',
    '2000',
    '--epochs',
    '3',
    '--out',
    scratch(),
  ]).ending;
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  const [before, after] = /accuracy: (\S+) before, (\S+) after/.exec(stdout)!.slice(1).map(Number);
  expect([before < 0.03, after > 0.25]).toEqual([true, true]);
}, 300_000);
