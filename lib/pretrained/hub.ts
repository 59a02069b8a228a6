// A repository on the Hugging Face Hub, through the cache that Python's clients also use.
//
// `@huggingface/hub` makes the requests. Its own cache writer is not used: that needs a POST and headers
// that read-only mirrors lack, checks no hash, and has one temporary file that two ranks would both write to.
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readdir, readFile, symlink } from 'node:fs/promises';
import path from 'node:path';
import type * as Hub from '@huggingface/hub' with { 'resolution-mode': 'require' };
import { messageOf } from '../common/errors';
import { describe } from '../common/values';
import { warn } from '../common/warn';
import { writeAtomically } from '../serialization';
import { requirePeer } from '../common/peers';

/** How to reach a repository. `HF_ENDPOINT` and `HF_HUB_OFFLINE` apply too. */
export interface HubOptions {
  /** A branch, a tag or a commit. Default `'main'`. */
  revision?: string;
  /** By default the standard cache, which `HF_HUB_CACHE` or `HF_HOME` moves. */
  cacheDir?: string | null;
  /** For a private or gated model. By default `HF_TOKEN`. */
  token?: string | null;
}

/** The files at the top of a folder or repository, and the way to get the path of one. */
export interface Listing {
  names: string[];
  fetch(name: string): Promise<string>;
}

/** Each of these becomes part of a path in the cache. */
const COMMIT = /^[0-9a-f]{40}$/;
const HASH = /^[0-9a-f]{40,64}$/;
const REVISION = /^\w[\w.-]*(\/\w[\w.-]*)*$/;
const FILE_NAME = /^\w[^/\\]*$/;

const isOffline = (): boolean => /^(1|true|yes|on)$/i.test(process.env.HF_HUB_OFFLINE ?? '');

async function cachedListing(folder: string, revision: string): Promise<Listing | undefined> {
  const ref = await readFile(path.join(folder, 'refs', revision), 'utf8').catch(() => revision);
  const snapshot = path.join(folder, 'snapshots', ref.trim());
  if (!COMMIT.test(ref.trim()) || !existsSync(snapshot)) return undefined;
  return { names: await readdir(snapshot), fetch: (name) => Promise.resolve(path.join(snapshot, name)) };
}

/** The contents of `blob`. It throws at the end unless they have the hash `id`, which is Git's or Git LFS's. */
async function* verified(blob: Blob, id: string): AsyncGenerator<Uint8Array> {
  const hash = COMMIT.test(id) ? createHash('sha1').update(`blob ${blob.size}\0`) : createHash('sha256');
  for await (const chunk of blob.stream() as AsyncIterable<Uint8Array>) {
    hash.update(chunk);
    yield chunk;
  }
  if (hash.digest('hex') !== id) throw new Error('the download is incomplete or damaged. Try again.');
}

/** Lists the repository `repo` at one commit. When the Hub cannot be reached, what is cached is used. */
export async function openRepository(
  call: string,
  repo: string,
  options: Required<HubOptions>,
): Promise<Listing> {
  const { revision } = options;
  if (!REVISION.test(revision)) throw new TypeError(`${call}: ${describe(revision)} is not a revision.`);
  const hub = requirePeer<typeof Hub>(call, '@huggingface/hub');
  const folder = path.join(
    options.cacheDir ?? hub.getHFHubCachePath(),
    hub.getRepoFolderName({ name: repo, type: 'model' }),
  );
  const access = {
    hubUrl: process.env.HF_ENDPOINT?.replace(/\/+$/, '') || hub.HUB_URL,
    accessToken: (options.token ?? process.env.HF_TOKEN) || undefined,
  };

  let info: { sha: string; filePaths: string[] };
  try {
    if (isOffline()) throw new Error('HF_HUB_OFFLINE is set');
    info = await hub.modelInfo({ ...access, name: repo, revision, additionalFields: ['sha', 'filePaths'] });
    if (!COMMIT.test(info.sha)) throw new Error(`it names the commit ${describe(info.sha)}`);
  } catch (error) {
    const cached = await cachedListing(folder, revision);
    if (!cached) {
      throw new Error(
        `${call}: there is no folder '${repo}', and no such model in the cache or from the Hub (${messageOf(error)}). Check the name, and set HF_TOKEN for a private or gated model.`,
        { cause: error },
      );
    }
    if (!isOffline()) warn(`${call}: using the cached '${repo}', as the Hub failed: ${messageOf(error)}`);
    return cached;
  }

  const commit = info.sha;
  async function download(name: string, link: string): Promise<void> {
    const request = { ...access, repo, revision: commit };
    let entry: Hub.ListFileEntry | undefined;
    for await (const listed of hub.listFiles(request)) if (listed.path === name) entry = listed;
    const id = entry?.lfs?.oid ?? entry?.oid ?? '';
    if (!entry || !HASH.test(id))
      throw new Error('the Hub gives no hash for it. A gated model needs HF_TOKEN.');
    const blob = path.join(folder, 'blobs', id);
    if (!existsSync(blob)) {
      const url = `${access.hubUrl}/${repo}/resolve/${commit}/${encodeURIComponent(name)}`;
      const downloadInfo = { url, etag: id, size: entry.size };
      const contents = await hub.downloadFile({ ...request, path: name, downloadInfo });
      await writeAtomically(call, blob, verified(contents!, id));
    }
    await mkdir(path.dirname(link), { recursive: true });
    await symlink(path.relative(path.dirname(link), blob), link).catch((error: unknown) => {
      if (!existsSync(link)) throw error;
    });
    if (revision !== commit) await writeAtomically(call, path.join(folder, 'refs', revision), commit);
  }
  return {
    names: info.filePaths.filter((name) => FILE_NAME.test(name)),
    async fetch(name) {
      const link = path.join(folder, 'snapshots', commit, name);
      if (existsSync(link)) return link;
      await download(name, link).catch((error: unknown) => {
        throw new Error(`${call}: cannot download '${name}' of '${repo}': ${messageOf(error)}`, {
          cause: error,
        });
      });
      return link;
    },
  };
}
