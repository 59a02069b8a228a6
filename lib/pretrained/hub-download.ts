// Downloads one file into the Hub's cache. What has arrived is kept, so a later attempt, call or process asks only
// for the rest. No lock is needed: each downloader owns its partial file, and takes one over by renaming it.
import { createHash } from 'node:crypto';
import { createReadStream, existsSync } from 'node:fs';
import { open, rename, rm } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import path from 'node:path';
import { writeDurably } from '../serialization/atomic-write';
import { makeFolder } from '../serialization/folders';
import { abandonedFiles, temporaryFile } from '../serialization/temporary-files';
import { statFile } from '../storage';
import { retrying } from '../storage/retry';
import { isWorthRetrying } from './hub-client';

/** A file of a repository. */
export interface RemoteFile {
  /** Its hash: Git's, or Git LFS's, which is longer. */
  id: string;
  size: number;
  /** Asks once for its bytes from `start` on. */
  request(start: number): Promise<IncomingMessage>;
}

const GIT_HASH_LENGTH = 40;

const lengthOf = async (file: string): Promise<number> => (await statFile(file))?.size ?? 0;

/** Gives the path of `remote` in the folder `blobs`, where it appears only once its hash has been checked. */
export async function downloadBlob(blobs: string, remote: RemoteFile): Promise<string> {
  const blob = path.join(blobs, remote.id);
  if (existsSync(blob)) return blob;
  makeFolder(blobs);
  const [partial, parked] = [temporaryFile(blobs, remote.id), `${blob}.partial`];
  const leftovers = [parked, ...(await abandonedFiles(blobs, remote.id))];
  for (const leftover of leftovers) await rename(leftover, partial).catch(() => undefined);
  // A power cut may have corrupted the partial file, so a resumed download with a wrong hash starts again from 0.
  for (let chances = existsSync(partial) ? 2 : 1; chances > 0; chances--) {
    try {
      await complete(partial, remote);
    } catch (error) {
      await rename(partial, parked).catch(() => undefined);
      throw error;
    }
    if (await hasHash(partial, remote)) return rename(partial, blob).then(() => blob);
    await rm(partial);
  }
  throw new Error('the download is incomplete or damaged. Try again.');
}

/** Adds to `partial` until the server has sent the end. An attempt that got further does not count as a failure. */
async function complete(partial: string, remote: RemoteFile): Promise<void> {
  let [furthest, failures] = [0, 0];
  const attempt = async (): Promise<void> => {
    const start = await lengthOf(partial);
    if (start > furthest) [furthest, failures] = [start, 0];
    if (start > 0 && start >= remote.size) return;
    const answer = await remote.request(start);
    try {
      await writeDurably(
        await open(partial, answer.statusCode === 206 ? 'a' : 'w'),
        bounded(answer, remote.size),
      );
    } finally {
      answer.destroy();
    }
  };
  await retrying(attempt, ({ error }) => isWorthRetrying({ error, failures: ++failures }));
}

/** A server that sends without end must not fill the disk. */
async function* bounded(body: AsyncIterable<Uint8Array>, limit: number): AsyncGenerator<Uint8Array> {
  for await (const chunk of body) {
    yield chunk;
    if ((limit -= chunk.length) < 0) return;
  }
}

async function hasHash(file: string, { id, size }: RemoteFile): Promise<boolean> {
  const hash =
    id.length === GIT_HASH_LENGTH ? createHash('sha1').update(`blob ${size}\0`) : createHash('sha256');
  for await (const chunk of createReadStream(file, { highWaterMark: 2 ** 20 })) hash.update(chunk as Buffer);
  return hash.digest('hex') === id;
}
