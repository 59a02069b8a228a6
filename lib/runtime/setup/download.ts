// Downloads wheels with pip, so that the user's proxy, mirror and certificate settings apply.
import { readdir, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { SetupError } from '../errors';
import { runtimePackage } from '../libtorch';
import { findPip, ProgramError, run } from './programs';
import type { Wheel } from './wheels';

/** pip takes a platform tag literally, so each one that a pinned wheel carries is named. */
const platformTags = [
  'manylinux_2_28',
  'manylinux_2_27',
  'manylinux_2_25',
  'manylinux_2_18',
  'manylinux2014',
];

function advice(output: string): string {
  if (/No space left on device|Disk quota exceeded/.test(output)) {
    return "The disk is full. Free some space, or set FULMEN_CACHE (and pip's PIP_CACHE_DIR) to a folder on another disk.";
  }
  if (output.includes('DO NOT MATCH THE HASHES')) {
    return 'A download does not have its pinned hash, and was discarded. Run `pip cache purge`, and check your mirror.';
  }
  return "Check the network and pip's settings (`pip config list`). pip must be 20.3 or later.";
}

/** Downloads `wheels` into the empty `folder`, checks their hashes, and returns their paths. */
export async function downloadWheels(
  wheels: Wheel[],
  folder: string,
  signal: AbortSignal,
): Promise<string[]> {
  const pip = findPip();
  if (!pip) {
    throw new SetupError(
      'Fetching libtorch takes pip, and none was found. Install it (`apt install python3-pip`), ' +
        `install the package ${runtimePackage} beside Fulmen, or set LIBTORCH to an unpacked libtorch.`,
    );
  }
  const [arch, machine] =
    process.arch === 'arm64' ? (['arm64', 'aarch64'] as const) : (['x64', 'x86_64'] as const);
  const requirements = path.join(folder, 'requirements.txt');
  await writeFile(
    requirements,
    wheels.map((wheel) => `${wheel.requirement} --hash=sha256:${wheel[arch]}\n`),
  );

  const args = [
    'download',
    '--no-deps',
    '--require-hashes',
    '--only-binary=:all:',
    '--disable-pip-version-check',
    '--python-version=3.11',
    ...platformTags.map((tag) => `--platform=${tag}_${machine}`),
    '--requirement',
    requirements,
    '--dest',
    folder,
  ];
  try {
    // pip downloads to TMPDIR first, which is often too small, and where a killed pip would leave its files.
    await run([...pip.command, ...args], { signal, env: { TMPDIR: folder, PIP_REQUIRE_VIRTUALENV: '0' } });
  } catch (error) {
    signal.throwIfAborted();
    if (!(error instanceof ProgramError)) throw error;
    throw new SetupError(`pip could not download libtorch. ${advice(error.output)}`, { cause: error });
  }
  return (await readdir(folder))
    .filter((file) => file.endsWith('.whl'))
    .map((file) => path.join(folder, file));
}
