// The default strategy for several devices, in a process that listens on a port.
import path from 'node:path';
import { nodeCommand, start } from '../support/ranks';

async function run(...args: string[]) {
  const { code, stdout, stderr } = await start(
    nodeCommand(path.join(__dirname, 'fixtures', 'service-script.ts'), ...args),
  ).ending;
  return { code, starts: stdout.match(/The service starts/g)?.length, stderr };
}

test('a fit for a request does not start the service a second time', async () => {
  expect(await run()).toMatchObject({ code: 0, starts: 1 });
});

test('a script that only listens, and whose model cannot travel, is run again with a warning', async () => {
  const stderr: unknown = expect.stringMatching(/cannot travel.* So each further rank runs .* again/);
  expect(await run('idle')).toEqual({ code: 0, starts: 2, stderr });
});
