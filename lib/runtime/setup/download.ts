// Downloads wheels with pip, so that the user's proxy, mirror and certificate settings apply.
import { readdir, writeFile } from 'node:fs/promises';
import { devNull } from 'node:os';
import path from 'node:path';
import { SetupError } from '../errors';
import { runtimePackage } from '../libtorch';
import { hostArch, machines } from '../platform';
import { findPip, ProgramError, run } from './programs';
import type { Distribution } from './wheels';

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
  if (/from versions: [^)]*\d\+\w/.test(output)) {
    return "pip's index has only PyTorch's variants, such as +cpu, and Fulmen pins PyPI's own build. Set PIP_INDEX_URL to PyPI or a mirror of it.";
  }
  if (output.includes('DO NOT MATCH THE HASHES')) {
    return 'A download does not have its pinned hash, and was discarded. Run `pip cache purge`, and check your mirror.';
  }
  return "Check the network and pip's settings (`pip config list`). pip must be 20.3 or later.";
}

/** Downloads a distribution's wheels into the empty `folder`, checks their hashes, and returns their paths. */
export async function downloadWheels(
  { name, wheels, arch = hostArch }: Pick<Distribution, 'name' | 'wheels' | 'arch'>,
  folder: string,
  signal: AbortSignal,
): Promise<string[]> {
  const pip = findPip();
  if (!pip) {
    const otherwise = `, install the package ${runtimePackage} beside Fulmen, or set LIBTORCH to an unpacked libtorch`;
    throw new SetupError(
      `Fetching ${name} takes pip, and none was found. Install it (\`apt install python3-pip\`)` +
        `${name === 'libtorch' ? otherwise : ''}.`,
    );
  }
  const requirements = path.join(folder, 'requirements.txt');
  // `==` would also match a variant such as 2.14.1+cpu, and prefer it.
  await writeFile(
    requirements,
    wheels.map((wheel) => `${wheel.requirement.replace('==', '===')} --hash=sha256:${wheel[arch]}\n`),
  );

  const args = [
    'download',
    '--no-deps',
    '--require-hashes',
    '--only-binary=:all:',
    '--disable-pip-version-check',
    '--python-version=3.11',
    ...platformTags.map((tag) => `--platform=${tag}_${machines[arch]}`),
    '--requirement',
    requirements,
    '--dest',
    folder,
  ];
  const env = {
    // pip downloads to TMPDIR first, which is often too small, and where a killed pip would leave its files.
    TMPDIR: folder,
    // These two protect a Python environment, and none is touched. NVIDIA's images constrain torch to their own build.
    PIP_REQUIRE_VIRTUALENV: '0',
    PIP_CONSTRAINT: devNull,
  };
  try {
    await run([...pip.command, ...args], { signal, env });
  } catch (error) {
    signal.throwIfAborted();
    if (!(error instanceof ProgramError)) throw error;
    throw new SetupError(`pip could not download ${name}. ${advice(error.output)}`, { cause: error });
  }
  return (await readdir(folder))
    .filter((file) => file.endsWith('.whl'))
    .map((file) => path.join(folder, file));
}
