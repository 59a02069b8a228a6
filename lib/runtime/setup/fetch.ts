// Fills a folder of the cache with libtorch. The folder appears whole, by one rename, or not at all.
import { mkdir, mkdtemp, readdir, rename, rm, statfs } from 'node:fs/promises';
import path from 'node:path';
import { messageOf } from '../../common/errors';
import { errorCode, SetupError } from '../errors';
import { cacheFolder, inspectLibtorch, pinnedVersion, type Flavour, type Libtorch } from '../libtorch';
import { hostArch, type Arch } from '../platform';
import { downloadWheels } from './download';
import { withLock } from './lock';
import { unpackWheel } from './unpack';
import { distributions, type Distribution } from './wheels';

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

async function checkSpace(cache: string, needed: number): Promise<void> {
  const { bavail, bsize, blocks } = await statfs(cache);
  const free = bavail * bsize;
  // Some network file systems report no size at all.
  if (blocks === 0 || free >= needed) return;
  throw new SetupError(
    `Fetching libtorch takes ${gigabytes(needed)}, and ${cache} has ${gigabytes(free)} free. ` +
      'Free some space, or set FULMEN_CACHE to a folder on another disk.',
  );
}

async function fill(folder: string, { wheels, arch, keeps, peakBytes }: Distribution, signal: AbortSignal) {
  await removeLeftovers(folder);
  await checkSpace(path.dirname(folder), peakBytes);
  const staging = await mkdtemp(stagingPrefix(folder));
  try {
    const [downloads, unpacked] = [path.join(staging, 'wheels'), path.join(staging, 'unpacked')];
    await mkdir(downloads);
    for (const wheel of await downloadWheels(wheels, downloads, signal, arch)) {
      await unpackWheel(wheel, unpacked, keeps, signal);
      await rm(wheel);
    }
    await remove(folder);
    await rename(unpacked, folder);
  } finally {
    await remove(staging);
  }
}

/** Downloads and unpacks `distribution` as `folder`, unless another process does so meanwhile. */
export async function fetchLibtorch(
  distribution: Distribution,
  folder: string,
  signal?: AbortSignal,
): Promise<void> {
  try {
    await withLock(folder, signal, async (signal) => {
      if (!inspectLibtorch(path.join(folder, 'torch'), 'cache')) await fill(folder, distribution, signal);
    });
  } catch (error) {
    if (!diskErrors.has(errorCode(error) ?? '')) throw error;
    throw new SetupError(
      `Could not write libtorch to ${path.dirname(folder)} (${messageOf(error)}). ` +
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
    await fetchLibtorch({ ...distributions[flavour], arch }, folder, signal);
  }
  return inCache()!;
}
