// `npm run test:interop`: runs the tests that need Python, passing its arguments on to jest.
// With `--python` it only prints the path of the interpreter.
import { spawnSync } from 'node:child_process';
import { referencePython } from './support/python';

const args = process.argv.slice(2);
const python = await referencePython();

if (args[0] === '--python') {
  console.log(python);
} else {
  const { status } = spawnSync('jest', ['--selectProjects', 'interop', '--no-watchman', ...args], {
    stdio: 'inherit',
    env: { ...process.env, FULMEN_PYTHON: python },
  });
  process.exitCode = status ?? 1;
}
