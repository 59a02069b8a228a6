// Runs the faulty test files beside it under the project's own jest configuration.
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { isRunning } from '../processes';

interface FileResult {
  name: string;
  status: string;
  message: string;
  assertionResults: { title: string; status: string; failureMessages: string[] }[];
}

let files: FileResult[];
const fileNamed = (name: string): FileResult =>
  files.find((file) => file.name.endsWith(`${name}.faulty.ts`))!;
const outcomeOf = (title: string) =>
  fileNamed('leaks').assertionResults.find((each) => each.title === title)!;

/** What `pattern` matches in the report of a file, in which jest may repeat an error. */
const matchesIn = (name: string, pattern: RegExp): string[] => [
  ...new Set(fileNamed(name).message.match(pattern)),
];

beforeAll(() => {
  const root = path.dirname(require.resolve('fulmen/package.json'));
  const options = [
    '--selectProjects=unit',
    '--no-watchman',
    '--runInBand',
    '--json',
    '--testMatch=**/*.faulty.ts',
  ];
  const { stdout } = spawnSync(process.execPath, [require.resolve('jest/bin/jest'), ...options], {
    cwd: root,
    env: { ...process.env, FULMEN_TEST_LEAK_PATIENCE: '100' },
    encoding: 'utf8',
  });
  files = (JSON.parse(stdout) as { testResults: FileResult[] }).testResults;
});

test.each([
  ['child', /a child process, \d+: sleep 60/],
  ['orphan', /an orphan process, \d+: sleep 60/],
  ['group', /a member of a child's process group, \d+: sleep 60/],
  ['thread', /a worker thread/],
  ['distributed', /the process group of torch.distributed/],
  ['server', /a server that listens on 0100007F:/],
  ['unix', /a server that listens on .*fulmen-guard/],
  ['listener', /a listener for 'SIGUSR2' on process/],
  ['variable', /the environment variable LEAKED/],
  ['deletion', /the environment variable SET_AT_IMPORT/],
  ['no assertion', /at least one assertion/],
])('the faulty test "%s" fails', (title, message) => {
  expect(outcomeOf(title)).toMatchObject({
    status: 'failed',
    failureMessages: [expect.stringMatching(message)],
  });
});

test.each(['after leaks', 'with fixtures', 'beside a fixture that is never ended', 'assertClose alone'])(
  'the sound test "%s" passes',
  (title) => {
    expect(outcomeOf(title).status).toBe('passed');
  },
);

test('only the describe whose fixture outlives it is blamed', () => {
  expect(matchesIn('leaks', /The fixtures of .* left/g)).toEqual(["The fixtures of 'untidy' left"]);
});

test('leaked processes are ended', () => {
  const ids = matchesIn('leaks', /\d+(?=: sleep 60)/g).map(Number);
  expect(ids.map(isRunning)).toEqual([false, false, false, false]);
});

test.each(['hooks', 'skips'])(
  'the file "%s" fails with the lines of the assertions that never ran',
  (name) => {
    const { name: file, status } = fileNamed(name);
    const lines = readFileSync(file, 'utf8').split('\n');
    const marked = lines.flatMap((line, i) => (line.endsWith('// never') ? [`.faulty.ts:${i + 1}`] : []));
    expect([status, matchesIn(name, /\.faulty\.ts:\d+/g)]).toEqual(['failed', marked]);
  },
);
