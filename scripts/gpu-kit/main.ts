// The program behind the GPU kit's `run.sh`, which has found PyTorch. It loads no addon, since it first builds them.
import { spawnSync } from 'node:child_process';
import { mkdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import path from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { requireLibtorch } from '#lib/runtime/libtorch';
import { packageRoot } from '#lib/runtime/paths';
import { simulatorEnvironment } from '../../test/cuda-simulator/build';
import { checksOf, stages, testNames, type Stage } from './checks';
import { runChecks } from './session';

const startFolder = process.cwd();
process.chdir(packageRoot);
// The checks would inherit the loader that runs this file.
process.execArgv = [];

function count(text: string): number {
  if (/^[1-9]\d{0,5}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 1 up.');
}

const someOf = (flags: string, description: string, names: readonly string[]): Option =>
  new Option(flags, description).choices(names).default(names, 'all');

const program = new Command('run.sh')
  .argument('[folder]', 'where report.md and output.log go (default: $OUT, or else beside run.sh)')
  .option('--deadline <seconds>', 'when to have stopped, whatever is left', count, 540)
  .addOption(someOf('--stages <names...>', 'what to run', stages))
  .addOption(someOf('--tests <names...>', 'the files of test/gpu to run', testNames()))
  .option('--simulate <gpus>', 'use the simulated runtime, on which checks of numbers fail', count)
  .parse();
const options = program.opts<{ deadline: number; stages: Stage[]; tests: string[]; simulate?: number }>();
const folder = path.resolve(startFolder, program.args[0] ?? (process.env.OUT || packageRoot));
mkdirSync(folder, { recursive: true });

function realGpus(): string[] {
  const query = ['--query-gpu=name,driver_version,memory.total', '--format=csv,noheader'];
  const { status, stdout } = spawnSync('nvidia-smi', query, { encoding: 'utf8', timeout: 20_000 });
  if (status === 0) return stdout.trim().split('\n');
  return program.error('nvidia-smi shows no GPU. To try the kit without one, pass --simulate 2.');
}

function hasLightning(): boolean {
  const probe = 'import importlib.util as u, sys; sys.exit(not u.find_spec("lightning"))';
  return spawnSync(process.env.FULMEN_PYTHON ?? 'python3', ['-c', probe]).status === 0;
}

const libtorch = requireLibtorch();
const { simulate } = options;
const gpus = simulate
  ? Array<string>(simulate).fill(
      'A simulated GPU. Its kernels compute nothing, so no number below is a result.',
    )
  : realGpus();
const heading = [
  `# Fulmen ${readFileSync('commit', 'utf8').trim()}, ${new Date().toISOString().slice(0, 10)}\n`,
  `- libtorch ${libtorch.version}, on ${availableParallelism()} cores, with a deadline of ${options.deadline} s`,
  ...gpus.map((gpu) => `- ${gpu}`),
].join('\n');
const env = {
  FULMEN_REQUIRE_GPUS: `${gpus.length}`,
  ...process.env,
  ...(simulate && simulatorEnvironment(libtorch.folder, simulate)),
};
const peers = ['fulmen', 'fulmen-compiled', hasLightning() ? 'lightning' : 'plain', 'plain-tuned'];

const checks = checksOf(options.stages, options.tests, peers);
const passed = await runChecks(checks, {
  heading,
  folder,
  env,
  deadline: 1000 * options.deadline,
  onProgress: console.log,
});
console.log(`The report is ${path.join(folder, 'report.md')}`);
process.exitCode = passed ? 0 : 1;
