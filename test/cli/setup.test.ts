// The commands, in a package whose addon is one line of C++, so that compiling it takes a moment.
import { readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { requireLibtorch } from '#lib/runtime/index';
import { packageRoot } from '#lib/runtime/paths';
import { folderWith, libtorchFiles, packageWith, start, writeFiles } from '../runtime/fixtures';

const addon =
  'extern "C" [[gnu::visibility("default")]] void* napi_register_module_v1(void*, void* e) { return e; }\n';

function smallPackage(): string {
  const cmake = readFileSync(path.join(packageRoot, 'CMakeLists.txt'), 'utf8');
  // The cuda addon's part of the project needs sources that this package lacks.
  return packageWith({
    'CMakeLists.txt': cmake.split('# The cuda addon')[0],
    'native/core/addon.cpp': addon,
  });
}

function fulmen(root: string, args: string[], env: NodeJS.ProcessEnv = {}) {
  const main = path.join(root, 'dist/cli/main.js');
  return start(process.execPath, [main, ...args], { LIBTORCH: requireLibtorch().folder, ...env });
}

const setup = (root: string, env?: NodeJS.ProcessEnv) => fulmen(root, ['setup', '--no-cuda'], env).result;
const printing = (status: number, text: RegExp) => ({
  status,
  output: expect.stringMatching(text) as string,
});

test('setup compiles only when the sources have changed, and doctor then passes', async () => {
  const root = smallPackage();
  const noTools = { PATH: folderWith() };
  expect(await fulmen(root, ['doctor'], noTools).result).toEqual(
    printing(1, /FAILED +core addon.*fulmen setup/),
  );

  expect(await setup(root)).toEqual(printing(0, /Compiling the core addon[^]*Fulmen is ready/));
  expect(await setup(root, noTools)).toEqual(printing(0, /^Fulmen is ready/));
  expect(await fulmen(root, ['doctor'], noTools).result).toEqual(
    printing(0, /ok +core addon[^]*absent +CMake/),
  );

  writeFiles(root, { 'native/core/addon.cpp': `${addon}#error a slip\n` });
  expect(await setup(root)).toEqual(printing(1, /a slip[^]*Could not compile the core addon/));
});

test('with no build tools, setup names each one and writes nothing', async () => {
  const root = smallPackage();
  expect(await setup(root, { PATH: folderWith() })).toEqual(
    printing(1, /a C\+\+20 compiler, CMake, ninja or make\. Install/),
  );
  expect(readdirSync(root)).not.toContain('build');
});

test('a libtorch older than 2.11 is refused before anything is compiled', async () => {
  const LIBTORCH = folderWith(libtorchFiles('2.9.1'));
  expect(await setup(smallPackage(), { LIBTORCH })).toEqual(printing(1, /2\.11 or later.*2\.9\.1/));
});

test('--cuda does not settle for a LIBTORCH without CUDA', async () => {
  const LIBTORCH = folderWith(libtorchFiles('2.14.1'));
  expect(await fulmen(smallPackage(), ['setup', '--cuda'], { LIBTORCH }).result).toEqual(
    printing(1, /no CUDA libraries\. Unset LIBTORCH/),
  );
});

test('a setup that waits for another can be interrupted', async () => {
  const root = smallPackage();
  writeFiles(root, { 'build/Release.lock/held': '' });
  const waiting = fulmen(root, ['setup', '--no-cuda']);
  await waiting.printed('Waiting for another process');
  waiting.child.kill('SIGINT');
  expect(await waiting.result).toEqual(printing(130, /interrupted/));
});

test('the install script succeeds even when setup cannot', async () => {
  const root = smallPackage();
  const { scripts } = JSON.parse(readFileSync(path.join(root, 'package.json'), 'utf8')) as {
    scripts: { install: string };
  };
  const install = start('sh', ['-c', `cd "$0"; ${scripts.install}`, root], { LIBTORCH: folderWith() });
  expect(await install.result).toEqual(printing(0, /LIBTORCH is/));
});
