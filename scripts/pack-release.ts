// `npm run pack:release -- <folder>`: writes every tarball of a release.
import path from 'node:path';
import { program } from 'commander';
import { hostArch } from '#lib/runtime/platform';
import { packRelease } from './release/index';
import { ensureCorePrebuild, prebuilds } from './support/prebuilds';

const { complete } = program
  .argument('<folder>', 'where to write the tarballs')
  .option('--complete', 'fail unless every addon is prebuilt for each of its processors')
  .parse()
  .opts<{ complete?: boolean }>();

const lacking = () => prebuilds().filter(({ state }) => state !== 'current');

if (!complete) await ensureCorePrebuild(hostArch);
for (const { name, arch, state } of lacking()) {
  console.error(`The ${name} addon for ${arch} is ${state}, so its users would need a compiler.`);
}
if (complete && lacking().length > 0) program.error('Run `npm run prebuild` on each processor.');

for (const tarball of await packRelease(path.resolve(program.args[0]))) console.log(tarball);
