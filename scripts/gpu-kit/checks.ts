// What the GPU kit runs, the most informative first.
import { readdirSync } from 'node:fs';
import type { Check } from './session';

/** The parts that can be chosen. */
export const stages = ['build', 'tests', 'mnist', 'bench'] as const;
export type Stage = (typeof stages)[number];

/** A failure in one of these explains failures in the rest. Other files of `test/gpu` follow the example. */
const FIRST_TESTS = ['cuda', 'training', 'compile', 'kernels'];
const MNIST_ACCURACY = 0.98;

const script = (file: string, ...args: string[]): string[] => ['--import', 'tsx', file, ...args];

const build: Check = {
  title: 'build',
  args: ['dist/cli/main.js', 'setup', '--cuda'],
  limit: Infinity,
  isRequired: true,
};

/** A device-side assert spoils its process for good, so each file has its own. */
function testFile(name: string): Check {
  const options = [
    '--selectProjects=unit',
    '--runInBand',
    '--verbose',
    '--no-watchman',
    '--testTimeout=60000',
  ];
  const file = `test/gpu/${name}.test.ts`;
  return {
    title: file,
    args: ['node_modules/jest/bin/jest.js', ...options, '--runTestsByPath', file],
    limit: 150,
  };
}

function mnist(precision: string): Check {
  return {
    title: `MNIST at ${precision}`,
    args: script('examples/mnist.ts', '--accelerator', 'cuda', '--precision', precision),
    limit: 60,
    showsOutput: true,
    judge(output) {
      const accuracy = Number(/test accuracy: (\S+)/.exec(output)?.[1]);
      return accuracy >= MNIST_ACCURACY ? undefined : `accuracy ${accuracy}, below ${MNIST_ACCURACY}`;
    },
  };
}

function benchmark(workload: string, peers: readonly string[]): Check {
  const args = script('bench/main.ts', '--rounds', '3', '--workloads', workload, '--peers', ...peers);
  return { title: `benchmark ${workload}`, args, limit: 90, showsOutput: true };
}

/** The names of the files in `test/gpu`. */
export function testNames(): string[] {
  return readdirSync('test/gpu').flatMap((file) => /^(.+)\.test\.ts$/.exec(file)?.[1] ?? []);
}

/** The checks of the `chosen` stages. Each kind comes once early, so that a short deadline still covers them all. */
export function checksOf(
  chosen: readonly Stage[],
  tests: readonly string[],
  peers: readonly string[],
): Check[] {
  const first = FIRST_TESTS.filter((name) => tests.includes(name));
  const order: [Stage, Check[]][] = [
    ['build', [build]],
    ['tests', first.map(testFile)],
    ['mnist', [mnist('32')]],
    ['bench', [benchmark('gpt2-cuda-mixed', peers)]],
    ['tests', tests.filter((name) => !first.includes(name)).map(testFile)],
    ['mnist', ['16-mixed', 'bf16-mixed'].map(mnist)],
    ['bench', ['gpt2-cuda', 'cnn-cuda'].map((workload) => benchmark(workload, peers))],
  ];
  return order.flatMap(([stage, checks]) => (chosen.includes(stage) ? checks : []));
}
