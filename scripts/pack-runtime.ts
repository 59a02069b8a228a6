// `npm run pack:runtime [folder]`: packs the CPU libtorch, with its headers and licences, as an npm tarball.
// Installed beside Fulmen, it takes the place of `fulmen setup` where there is no Python or no network.
import { writeFileSync } from 'node:fs';
import path from 'node:path';
import { cacheFolder, pinnedVersion, runtimePackage } from '#lib/runtime/libtorch';
import { fetchLibtorch } from '#lib/runtime/setup/fetch';
import { run } from '#lib/runtime/setup/programs';
import { distributions } from '#lib/runtime/setup/wheels';
import { temporaryFolder } from './support/temporary';

const manifest = {
  name: runtimePackage,
  version: pinnedVersion,
  description: `libtorch ${pinnedVersion} for Fulmen on the CPU, as PyTorch and NVIDIA built it`,
  license: 'SEE LICENSE IN LICENSES.md',
  os: ['linux'],
  cpu: [process.arch],
  libc: ['glibc'],
};

const licences = `These files come unchanged from the wheels of PyTorch (BSD-3-Clause, with third-party parts) and of
NVIDIA's CUDA runtime and CUPTI (NVIDIA's own terms). Each wheel's licences are in its \`.dist-info\` folder.
`;

const libtorch = cacheFolder('cpu');
await fetchLibtorch(distributions.cpu, libtorch);

const extras = temporaryFolder();
writeFileSync(path.join(extras, 'package.json'), JSON.stringify(manifest, null, 2));
writeFileSync(path.join(extras, 'LICENSES.md'), licences);

// `npm pack` would need a copy of half a gigabyte first, and takes minutes to compress it.
const tarball = path.resolve(process.argv[2] ?? '.', `${runtimePackage}-${pinnedVersion}.tgz`);
const naming = ['--transform=s,^\\.,package,', '--owner=0', '--group=0'];
await run([
  'tar',
  '-czf',
  tarball,
  ...naming,
  '-C',
  extras,
  './package.json',
  './LICENSES.md',
  '-C',
  libtorch,
  '.',
]);
console.log(tarball);
