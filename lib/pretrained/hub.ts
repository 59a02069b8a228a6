// A repository on the Hugging Face Hub, through the cache that Python's clients also use.
//
// `@huggingface/hub` makes the requests. Its own cache writer is not used: that needs a POST, which read-only
// mirrors refuse, and two ranks would write to its one temporary file.
import { existsSync } from 'node:fs';
import { mkdir, readdir, readFile, symlink } from 'node:fs/promises';
import path from 'node:path';
import type * as Hub from '@huggingface/hub' with { 'resolution-mode': 'require' };
import { messageOf } from '../common/errors';
import { describe } from '../common/values';
import { warn } from '../common/warn';
import { writeAtomically } from '../serialization';
import { requirePeer } from './peers';

/** How to reach a repository. `HF_ENDPOINT`, `HF_HUB_OFFLINE` and `HF_HUB_DISABLE_XET` apply too. */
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
const REVISION = /^\w[\w.-]*(\/\w[\w.-]*)*$/;
const FILE_NAME = /^\w[^/\\]*$/;

const isOn = (variable: string): boolean => /^(1|true|yes|on)$/i.test(process.env[variable] ?? '');

async function cachedListing(folder: string, revision: string): Promise<Listing | undefined> {
  const ref = await readFile(path.join(folder, 'refs', revision), 'utf8').catch(() => revision);
  const snapshot = path.join(folder, 'snapshots', ref.trim());
  if (!COMMIT.test(ref.trim()) || !existsSync(snapshot)) return undefined;
  return { names: await readdir(snapshot), fetch: (name) => Promise.resolve(path.join(snapshot, name)) };
}

/** The contents of `blob`. It throws at the end if the server sent less than it announced. */
async function* whole(blob: Blob, size: number): AsyncGenerator<Uint8Array> {
  let received = 0;
  for await (const chunk of blob.stream() as AsyncIterable<Uint8Array>) {
    received += chunk.length;
    yield chunk;
  }
  if (received !== size) throw new Error(`the download ended after ${received} of ${size} bytes`);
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
    hubUrl: process.env.HF_ENDPOINT?.replace(/\/+$/, '') || undefined,
    accessToken: (options.token ?? process.env.HF_TOKEN) || undefined,
  };

  let info: { sha: string; filePaths: string[] };
  try {
    if (isOn('HF_HUB_OFFLINE')) throw new Error('HF_HUB_OFFLINE is set');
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
    if (!isOn('HF_HUB_OFFLINE'))
      warn(`${call}: using the cached '${repo}', as the Hub failed: ${messageOf(error)}`);
    return cached;
  }

  const commit = info.sha;
  async function download(name: string, link: string): Promise<void> {
    const request = { ...access, repo, path: name, revision: commit };
    const downloadInfo = await hub.fileDownloadInfo(request);
    if (!downloadInfo) throw new Error('the Hub lists it but does not serve it');
    const blob = path.join(folder, 'blobs', downloadInfo.etag.replace(/^W\/|\W/g, ''));
    if (!existsSync(blob)) {
      const contents = await hub.downloadFile({ ...request, downloadInfo, xet: !isOn('HF_HUB_DISABLE_XET') });
      await writeAtomically(call, blob, whole(contents!, downloadInfo.size));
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
