// Fills a folder of the cache with libtorch or XLA's CPU plugin. The folder appears whole, by one rename, or not at all.
import { mkdir, mkdtemp, readdir, rename, rm, statfs } from 'node:fs/promises';
import path from 'node:path';
import { codeOf, messageOf } from '../../common/errors';
import { SetupError } from '../errors';
import { cacheFolder, inspectLibtorch, pinnedVersion, type Flavour, type Libtorch } from '../libtorch';
import { cpuPluginPaths } from '../pjrt-plugins';
import { hostArch, type Arch } from '../platform';
import { downloadWheels } from './download';
import { withLock } from './lock';
import { unpackWheel } from './unpack';
import { cpuPlugin, distributions, type Distribution } from './wheels';

const diskErrors = new Set(['ENOSPC', 'EDQUOT', 'EFBIG', 'EACCES', 'EPERM', 'EROFS', 'ENOTDIR', 'EEXIST']);

const remove = (folder: string) => rm(folder, { recursive: true, force: true, maxRetries: 3 });
const gigabytes = (bytes: number) => `${(bytes / 1e9).toFixed(1)} GB`;
const stagingPrefix = (folder: string) => `${folder}.partial-`;

/** What a killed setup left behind. Only the holder of the lock may call this. */
async function removeLeftovers(folder: string): Promise<void> {
  const cache = path.dirname(folder);
  const siblings = (await readdir(cache)).map((name) => path.join(cache, name));
  await Promise.all(siblings.filter((sibling) => sibling.startsWith(stagingPrefix(folder))).map(remove));
}

async function checkSpace(cache: string, { name, peakBytes }: Distribution): Promise<void> {
  const { bavail, bsize, blocks } = await statfs(cache);
  const free = bavail * bsize;
  // Some network file systems report no size at all.
  if (blocks === 0 || free >= peakBytes) return;
  throw new SetupError(
    `Fetching ${name} takes ${gigabytes(peakBytes)}, and ${cache} has ${gigabytes(free)} free. ` +
      'Free some space, or set FULMEN_CACHE to a folder on another disk.',
  );
}

async function fill(folder: string, distribution: Distribution, signal: AbortSignal) {
  await removeLeftovers(folder);
  await checkSpace(path.dirname(folder), distribution);
  const staging = await mkdtemp(stagingPrefix(folder));
  try {
    const [downloads, unpacked] = [path.join(staging, 'wheels'), path.join(staging, 'unpacked')];
    await mkdir(downloads);
    for (const wheel of await downloadWheels(distribution, downloads, signal)) {
      await unpackWheel(wheel, unpacked, distribution.keeps, signal);
      await rm(wheel);
    }
    await remove(folder);
    await rename(unpacked, folder);
  } finally {
    await remove(staging);
  }
}

/** Downloads and unpacks `distribution` as `folder`, unless another process does so meanwhile. */
export async function fetchDistribution(
  distribution: Distribution,
  folder: string,
  signal?: AbortSignal,
): Promise<void> {
  try {
    await withLock(folder, signal, async (signal) => {
      if (!distribution.isIn(folder)) await fill(folder, distribution, signal);
    });
  } catch (error) {
    if (!diskErrors.has(codeOf(error) ?? '')) throw error;
    throw new SetupError(
      `Could not write ${distribution.name} to ${path.dirname(folder)} (${messageOf(error)}). ` +
        'Make room there and check its permissions, or set FULMEN_CACHE to another folder.',
      { cause: error },
    );
  }
}

/** The pinned libtorch in the user's cache, fetched if need be. */
export async function cachedLibtorch(
  flavour: Flavour,
  arch: Arch = hostArch,
  signal?: AbortSignal,
): Promise<Libtorch> {
  const folder = cacheFolder(flavour, arch);
  const inCache = () => inspectLibtorch(path.join(folder, 'torch'), 'cache');
  if (!inCache()) {
    console.log(`Fetching libtorch ${pinnedVersion} (${flavour.toUpperCase()}) into ${folder}`);
    await fetchDistribution({ ...distributions[flavour], arch }, folder, signal);
  }
  return inCache()!;
}

/** Puts XLA's CPU plugin in the user's cache, unless it is there. */
export async function cacheCpuPlugin(signal?: AbortSignal): Promise<void> {
  const { folder } = cpuPluginPaths();
  if (cpuPlugin.isIn(folder)) return;
  if (hostArch !== 'x64')
    throw new SetupError(`${cpuPlugin.name} is built only for x64, and not ${hostArch}.`);
  console.log(`Fetching ${cpuPlugin.name} into ${folder}`);
  await fetchDistribution(cpuPlugin, folder, signal);
}
