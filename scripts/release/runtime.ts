// The runtime packages: the CPU libtorch of one processor, with its headers and licences, as an npm tarball.
import { createHash } from 'node:crypto';
import { copyFileSync, existsSync, readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { cacheRoot } from '#lib/runtime/index';
import { pinnedVersion, runtimePackageFor } from '#lib/runtime/libtorch';
import type { Arch } from '#lib/runtime/platform';
import { cachedLibtorch } from '#lib/runtime/setup/fetch';
import { withLock } from '#lib/runtime/setup/lock';
import { run } from '#lib/runtime/setup/programs';
import { temporaryFolder } from '../support/temporary';

/** npm's registry states no limit, but is known to refuse tarballs from about this size. */
const maxBytes = 200e6;

const licences = `These files come unchanged from the wheels of PyTorch (BSD-3-Clause, with third-party parts) and of
NVIDIA's CUDA runtime and CUPTI (NVIDIA's own terms). Each wheel's licences are in its \`.dist-info\` folder.
`;

const manifest = (arch: Arch) => ({
  name: runtimePackageFor(arch),
  version: pinnedVersion,
  description: `libtorch ${pinnedVersion} for Fulmen on the CPU, as PyTorch and NVIDIA built it`,
  license: 'SEE LICENSE IN LICENSES.md',
  os: ['linux'],
  cpu: [arch],
  libc: ['glibc'],
  // Yarn would keep the package in a zip, from which no library can be loaded.
  preferUnplugged: true,
});

/** `npm pack` would need a copy of half a gigabyte first, and takes minutes to compress it. */
async function compress(arch: Arch, tarball: string, signal: AbortSignal): Promise<void> {
  const extras = temporaryFolder();
  writeFileSync(path.join(extras, 'package.json'), JSON.stringify(manifest(arch), null, 2));
  writeFileSync(path.join(extras, 'LICENSES.md'), licences);
  const wheels = path.dirname((await cachedLibtorch('cpu', arch, signal)).folder);

  const partial = `${tarball}.partial`;
  const naming = ['--transform=s,^\\.,package,', '--owner=0', '--group=0'];
  const contents = ['-C', extras, './package.json', './LICENSES.md', '-C', wheels, '.'];
  await run(['tar', '-czf', partial, ...naming, ...contents], { signal });
  if (statSync(partial).size > maxBytes) throw new Error(`${partial} is too large to publish.`);
  renameSync(partial, tarball);
}

/** Writes the runtime package for `arch` into `folder`, and returns its path. It is compressed once, in the cache. */
export async function packRuntime(arch: Arch, folder: string): Promise<string> {
  const name = `${runtimePackageFor(arch)}-${pinnedVersion}.tgz`;
  const recipe = createHash('sha256')
    .update(readFileSync(import.meta.filename))
    .digest('hex')
    .slice(0, 8);
  const cached = path.join(cacheRoot(), 'tarballs', `${recipe}-${name}`);
  await withLock(cached, undefined, async (signal) => {
    if (!existsSync(cached)) await compress(arch, cached, signal);
  });
  copyFileSync(cached, path.join(folder, name));
  return path.join(folder, name);
}
