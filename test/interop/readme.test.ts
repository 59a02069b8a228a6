// The README's sample that fine-tunes a text classifier and serves it, as a reader would copy and run it.
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { startProgram } from '../support/examples';
import { freePort } from '../support/ports';
import { useScratch } from '../support/scratch';

const root = path.join(__dirname, '..', '..');
const scratch = useScratch();
const [, sample] = /## Fine-tune a pretrained model\n[^]*?```ts\n([^]*?)\n```/.exec(
  readFileSync(path.join(root, 'README.md'), 'utf8'),
)!;

test('the sample has at most 30 lines', () => expect(sample.split('\n').length).toBeLessThanOrEqual(30));

test('the sample serves the labels of texts that it has not seen', async () => {
  mkdirSync(scratch('node_modules'));
  symlinkSync(root, scratch('node_modules', 'fulmen'));
  // The first line makes the run repeatable, and keeps its logs in the scratch folder.
  const prelude =
    "(await import('fulmen')).seedEverything(0); process.chdir(new URL('.', import.meta.url).pathname);";
  writeFileSync(scratch('sample.mts'), `${prelude}\n${sample}`);
  const PORT = await freePort();
  const { child, ending, printed } = startProgram(scratch('sample.mts'), [], { PORT });
  try {
    await printed(/Serving/);
    const ask = async (text: string) => (await fetch(`http://127.0.0.1:${PORT}/?text=${text}`)).text();
    expect(await Promise.all(['Great+quality', 'Awful,+it+fell+apart'].map(ask))).toEqual(['good', 'bad']);
  } finally {
    child.kill();
    await ending;
  }
});
