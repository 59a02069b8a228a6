// `npm run test:sanitize`: builds the addons with AddressSanitizer and UBSan in a folder of their own, and runs the
// tests that exercise them. Arguments go to jest, in place of those tests.
import { execFileSync, spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import path from 'node:path';
import { requireLibtorch } from '#lib/runtime/libtorch';
import { packageRoot } from '#lib/runtime/paths';
import { buildAddon } from '#lib/runtime/setup/compile';
import { simulatorEnvironment } from '../test/cuda-simulator/build';

/** By jest's project. */
const TESTS = {
  unit: [
    'test/tensor/',
    'test/capture/',
    'test/kernels/',
    'test/profilers/operators',
    'test/distributed/',
    'test/data/workers',
    'test/strategies/ddp.test',
    'test/strategies/sharding/strategies',
  ],
  xla: ['pjrt', 'lazy-mode', 'trainer', 'replicas', 'resume'].map((name) => `test/xla/${name}`),
  'simulated-gpu': ['graphs', 'steps-over-nccl', 'faults'].map((name) => `test/simulated-gpu/${name}`),
};

/** These tests count on Fulmen's allocator to weigh tensors, and AddressSanitizer takes its place. */
const SKIPPED = 'a loop that uses no scope and never yields|the large tensors of a scope go before';

const folder = path.join(packageRoot, 'build', 'sanitize');
const reports = path.join(folder, 'reports');

const compilerLibrary = (name: string): string =>
  execFileSync(process.env.CXX ?? 'g++', [`-print-file-name=${name}`], { encoding: 'utf8' }).trim();

/** Reports go to files, so that one from a rank or a worker counts even where a test expects it to fail. */
function passes(project: keyof typeof TESTS, variables: Record<string, string> = {}): boolean {
  const log = `log_path=${path.join(reports, 'report')}`;
  const env = {
    ...process.env,
    ...variables,
    FULMEN_BUILD: folder,
    // Node is not instrumented. The runtime must be first in it, and must find C++'s `throw` as it starts.
    LD_PRELOAD: [...['libasan.so', 'libstdc++.so'].map(compilerLibrary), variables.LD_PRELOAD].join(' '),
    // Node and libtorch free little at exit. Tests ask for impossible sizes, and expect an error.
    ASAN_OPTIONS: `${log}:detect_leaks=0:allocator_may_return_null=1:malloc_context_size=10:handle_abort=1`,
    // Beside ASan, g++'s UBSan writes only to stderr. So it aborts, which ASan then reports.
    UBSAN_OPTIONS: `${log}:print_stacktrace=1:halt_on_error=1:abort_on_error=1`,
  };
  const given = process.argv.slice(2);
  const tests =
    given.length > 0 ? ['--passWithNoTests', ...given] : ['-t', `^(?!${SKIPPED})`, ...TESTS[project]];
  const args = ['--selectProjects', project, '--no-watchman', '--runInBand', ...tests];
  return spawnSync('jest', args, { stdio: 'inherit', env }).status === 0;
}

// A folder that is compiled as one file takes more memory than setup allows for a job.
process.env.CMAKE_BUILD_PARALLEL_LEVEL ??= '1';
const libtorch = requireLibtorch();
const hasCuda = libtorch.flavour === 'cuda';
for (const addon of ['core', 'xla', ...(hasCuda ? ['cuda' as const] : [])] as const)
  await buildAddon(addon, libtorch, { folder, variables: { FULMEN_SANITIZE: 'ON' } });
rmSync(reports, { recursive: true, force: true });
mkdirSync(reports);
const results = [passes('unit'), passes('xla')];
if (hasCuda) results.push(passes('simulated-gpu', simulatorEnvironment(libtorch.folder)));
const findings = readdirSync(reports)
  .map((name) => readFileSync(path.join(reports, name), 'utf8'))
  .filter((report) => report.includes('ERROR: '));
for (const report of findings) console.error(report);
console.log(`The sanitizers reported on ${findings.length} processes.`);
process.exitCode = results.every(Boolean) && findings.length === 0 ? 0 : 1;
