// `fulmen/testing` in a process of its own, under node:test. `npm run check:install` tries vitest and mocha.
import { folderWith, start } from '../runtime/fixtures';

const noLibtorch = { LIBTORCH: '', FULMEN_CACHE: folderWith(), FULMEN_REQUIRE_GPUS: '' };

async function tap(body: string, env?: NodeJS.ProcessEnv): Promise<string> {
  const source = `import { assertClose, BoringModel, runIf } from 'fulmen/testing'; ${body}`;
  const args = ['--test-reporter=tap', '--input-type=module', '-e', source];
  return (await start(process.execPath, args, env).result).output;
}

test('runIf runs and skips under node:test', async () => {
  const output = await tap(`
    runIf({ libtorch: true })('runs', () => assertClose(1, 1));
    runIf({ minGpus: 99 })('trains', () => assertClose(1, 2));`);
  expect(output).toMatch(/^ok 1 - runs$[^]*^ok 2 - trains \(needs 99 GPUs, found 0\) # SKIP$/m);
});

test('runIf hands node:test its timeout', async () => {
  const output = await tap(
    "runIf({})('hangs', (t) => new Promise(() => { const alive = setInterval(() => t.signal.aborted && clearInterval(alive), 5); }), 10);",
  );
  expect(output).toContain('test timed out after 10ms');
});

describe('without libtorch', () => {
  test('a file that extends BoringModel loads, and skips', async () => {
    const output = await tap(
      "class Mine extends BoringModel {} runIf({ libtorch: true })('trains', () => new Mine());",
      noLibtorch,
    );
    expect(output).toMatch(/^ok 1 - trains \(needs libtorch, .*\) # SKIP$/m);
  });

  test.each(['new BoringModel()', 'assertClose(1, 1)'])('%s says how to get it', async (use) => {
    expect(await tap(`${use};`, noLibtorch)).toMatch(/SetupError: Fulmen needs libtorch/);
  });
});
