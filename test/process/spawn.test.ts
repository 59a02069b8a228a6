import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { NodeProcess } from '#lib/process/index';
import { eventually } from '../support/eventually';
import { isRunning } from '../support/processes';

const evaluating = (source: string): string[] => ['-e', source];

/** Starts a process that never ends, and prints its id. */
const startEndless = `const endless = require('node:child_process')
  .spawn(process.execPath, ['-e', 'setInterval(() => {}, 1000)'], { stdio: 'ignore' });
  console.log(String(endless.pid));`;

async function printedId({ child }: NodeProcess): Promise<number> {
  return Number(String((await once(child.stdout!, 'data'))[0]));
}

describe('a Node process', () => {
  test('gets its input and its variables', async () => {
    const args = evaluating("console.log(process.env.GIVEN, require('node:fs').readFileSync(0, 'utf8'))");
    const node = new NodeProcess({ args, input: Buffer.from('input') }, { env: { GIVEN: 'variable' } });
    const [output] = await Promise.all([text(node.child.stdout!), node.ended]);
    expect(output).toBe('variable input\n');
  });

  test.each([
    ['process.exit(7)', 'exited with code 7.'],
    ["process.kill(process.pid, 'SIGKILL')", 'was killed by SIGKILL.'],
  ])('tells how it ended after %s', async (source, account) => {
    expect(await new NodeProcess({ args: evaluating(source) }, { stdio: 'ignore' }).ended).toBe(account);
  });

  test('is killed with what it started', async () => {
    const node = new NodeProcess({ args: evaluating(startEndless) }, {});
    const grandchild = await printedId(node);
    expect(isRunning(grandchild)).toBe(true);
    node.kill();
    await node.ended;
    await eventually('the grandchild has ended', () => !isRunning(grandchild), 30_000);
  });

  test('that leads a group leaves no orphan when it exits', async () => {
    const node = new NodeProcess({ args: evaluating(`${startEndless} endless.unref()`) }, { detached: true });
    const orphan = await printedId(node);
    expect(await node.ended).toBe('exited with code 0.');
    await eventually('the orphan has ended', () => !isRunning(orphan), 30_000);
  });
});
