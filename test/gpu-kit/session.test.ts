import { mkdirSync, readFileSync } from 'node:fs';
import { checksOf } from '../../scripts/gpu-kit/checks';
import { runChecks, type Check } from '../../scripts/gpu-kit/session';
import { useScratch } from '../support/scratch';

const scratch = useScratch();
const HANG = 'setInterval(() => {}, 1000)';
const check = (title: string, source: string, more?: Partial<Check>): Check => ({
  title,
  args: ['-e', source],
  limit: 600,
  ...more,
});

async function run(checks: (folder: string) => Check[], seconds = 600) {
  const folder = scratch(expect.getState().currentTestName!.replace(/\W/g, '-'));
  mkdirSync(folder);
  const deadline = performance.now() + 1000 * seconds;
  const passed = await runChecks(checks(folder), { heading: '# Kit', folder, deadline });
  const report = readFileSync(`${folder}/report.md`, 'utf8');
  const verdicts = Array.from(report.matchAll(/^\| .+ \| (.+) \| \d* \|$/gm), ([, verdict]) => verdict);
  return { passed, report, verdicts };
}

test('a check that crashes does not cost the next', async () => {
  expect(await run(() => [check('a', 'process.kill(process.pid, "SIGKILL")'), check('b', '')])).toMatchObject(
    {
      passed: false,
      verdicts: ['failed: was killed by SIGKILL.', 'passed'],
    },
  );
});

test('a check that hangs is stopped at its own limit', async () => {
  const { verdicts } = await run(() => [check('a', HANG, { limit: 0.2 }), check('b', '')]);
  expect(verdicts).toEqual(['stopped: out of time', 'passed']);
});

test('the deadline stops the check that is running, and the rest are reported as not run', async () => {
  const { verdicts } = await run(() => [check('a', HANG), check('b', '')], 5);
  expect(verdicts).toEqual(['stopped: out of time', 'not run']);
});

test('nothing follows a required check that failed', async () => {
  const { verdicts } = await run(() => [check('a', 'process.exit(3)', { isRequired: true }), check('b', '')]);
  expect(verdicts).toEqual(['failed: exited with code 3.', 'not run']);
});

test('the report is there while a check runs', async () => {
  const read = (folder: string) =>
    `console.log(fs.readFileSync('${folder}/report.md', 'utf8').includes('| b | started'))`;
  const { report } = await run((folder) => [check('a', ''), check('b', read(folder), { showsOutput: true })]);
  expect(report).toContain('~~~\ntrue\n~~~');
});

test('MNIST fails below its accuracy, although the example ended well', async () => {
  const [mnist] = checksOf(['mnist'], [], []);
  const printing = (accuracy: number) => ({ ...mnist, args: ['-p', `'test accuracy: ${accuracy}'`] });
  const { verdicts } = await run(() => [printing(0.97), printing(0.98)]);
  expect(verdicts).toEqual(['failed: accuracy 0.97, below 0.98', 'passed']);
});

test('only the chosen stages run, the most informative tests first', () => {
  expect(checksOf(['tests'], ['distributed', 'cuda'], []).map(({ title }) => title)).toEqual([
    'test/gpu/cuda.test.ts',
    'test/gpu/distributed.test.ts',
  ]);
});
